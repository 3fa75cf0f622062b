"""A fold's folder: the lock on it, the checkpoint in it, and clearing it up."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from torch import Tensor

from octnnunet.errors import InputError
from octnnunet.evaluation.summary import SUMMARY
from octnnunet.inference.models.checkpoint import FINAL, KEY, LATEST
from octnnunet.inference.models.tensor_file import read_document, read_tensors, write_tensors
from octnnunet.runtime.output_folders import is_locked, remove_partials
from octnnunet.schema.run import Run

START = ".start.safetensors"
CLAIM_SECONDS = 0.5  # longer than `is_claimed` holds the lock


def _beside(folder: Path, ending: str) -> Path:
    return folder.with_name(f".{folder.name}.{ending}")


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Keep other processes from training this fold during the block.

    Raises:
        InputError: If one is training it already.
    """
    try:
        lock = FileLock(_beside(folder, "lock")).acquire(CLAIM_SECONDS)
    except Timeout:
        raise InputError(f"Another process is training {folder}.") from None
    with lock:
        yield


def is_claimed(folder: Path) -> bool:
    """Tell whether a process is training this fold."""
    return is_locked(_beside(folder, "lock"))


def taking_turns(folder: Path) -> FileLock:
    """Return a lock for a fold that several runs need. It makes them wait for each other, where `claim` refuses."""
    return FileLock(_beside(folder, "shared.lock"))


def latest_checkpoint(folder: Path) -> Path | None:
    """Find the fold's final checkpoint or, failing that, the one to continue from."""
    for name in (FINAL, LATEST):
        if (folder / name).exists():
            return folder / name
    return None


def tidy(folder: Path, discard: bool) -> None:
    """Remove what a killed process left half written and, with `discard`, the whole run."""
    trash = _beside(folder, "discarded")
    shutil.rmtree(trash, ignore_errors=True)
    if discard and folder.exists():
        folder.rename(trash)  # first, because half of a run could pass for a whole
        shutil.rmtree(trash)
    remove_partials(folder)
    remove_partials((folder / SUMMARY).parent)


def save_start(folder: Path, run: Run, initial: Mapping[str, Tensor]) -> None:
    """Record how a run begins, so that `--c` can repeat that if it stops before its first checkpoint."""
    write_tensors(folder / START, KEY, run, initial)


def read_start(folder: Path) -> tuple[Run, dict[str, Tensor]] | None:
    """Read what `save_start` recorded: the run, and the weights that it starts with."""
    path = folder / START
    if not path.exists():
        return None
    return read_document(path, KEY, Run), read_tensors(path, KEY)
