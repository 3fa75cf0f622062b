"""A fold's `training_log.txt`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        raise  # a full disk is the command's error, not a traceback for each line


@contextmanager
def logging_to(folder: Path) -> Iterator[None]:
    """Append what training logs during the block to the fold's log file."""
    folder.mkdir(exist_ok=True)
    handler = _LogFile(folder / "training_log.txt", encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    logger = logging.getLogger("octnnunet.training")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        with suppress(OSError):  # the line that did not fit is tried again
            handler.close()
