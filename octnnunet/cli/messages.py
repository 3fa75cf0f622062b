"""What a running command tells its user: the package's log, and failures as a message and an exit code."""

import errno
import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import override

from octnnunet.errors import InputError, is_out_of_memory

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
NOT_PERMITTED = (errno.EACCES, errno.EPERM, errno.EROFS)
SIGNAL_EXIT_CODE = 128  # plus the signal's number, as shells report it


class _PrintHandler(logging.Handler):
    @override
    def emit(self, record: logging.LogRecord) -> None:
        # A StreamHandler would keep the stream, and a progress bar redirects `sys.stdout` while it is shown.
        print(self.format(record), flush=True)


def _exit_on_signal(number: int, _frame: object) -> None:
    sys.exit(SIGNAL_EXIT_CODE + number)  # unlike the default, this lets unfinished files be removed


def _explain_system_error(error: OSError) -> str:
    if error.errno in NO_ROOM:
        advice = "Make room, and run the command again (training with --c)."
    elif error.errno in NOT_PERMITTED:
        advice = "Change its permissions, or choose another folder."
    else:
        return str(error)
    cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"{cause}. {advice}"


def _explain(error: Exception) -> str | None:
    """Return the message for a failure that a user can mend, or None for a bug, which keeps its traceback."""
    if is_out_of_memory(error):
        cause = str(error).strip().partition("\n")[0] or "MemoryError"
        return f"Out of memory ({cause}). Free some, lower -np, or plan again with a lower -gpu_memory_target."
    if isinstance(error, OSError):
        return _explain_system_error(error)
    if isinstance(error, InputError):
        return str(error)
    return None


@contextmanager
def reporting() -> Iterator[None]:
    """Print the package's log during the block, and turn failures that a user can mend into a message and an exit code.

    The code is 1 for such a failure, 130 after Ctrl-C and 143 after SIGTERM.
    """
    handler = _PrintHandler()
    logger = logging.getLogger("octnnunet")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    previous_on_sigterm = signal.signal(signal.SIGTERM, _exit_on_signal)
    try:
        yield
    except Exception as error:
        message = _explain(error)
        if message is None:
            raise
        print(f"error: {message}", file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(SIGNAL_EXIT_CODE + signal.SIGINT)
    finally:
        signal.signal(signal.SIGTERM, previous_on_sigterm)
        logger.removeHandler(handler)
