"""Checking and clearing a folder before results are written to it."""

import tempfile
from pathlib import Path

from filelock import FileLock, Timeout
lazy import psutil

from octnnunet.runtime.atomic import PARTIAL, host_id, naming_failures


def prepare_folder(folder: Path) -> None:
    """Check before long work that a folder can be written, and remove what killed processes of this host left in it.

    The folder need not exist, and is not created.

    Raises:
        OSError: Nothing can be written there.
    """
    absolute = folder.absolute()
    nearest_existing = next(path for path in (absolute, *absolute.parents) if path.exists())
    with naming_failures(folder):
        tempfile.TemporaryFile(dir=nearest_existing).close()
    prefix = f"{PARTIAL}{host_id()}-"
    for path in list(folder.glob(f"{prefix}*")):
        process_id = int(path.name.removeprefix(prefix).partition("-")[0])
        if not psutil.pid_exists(process_id):
            path.unlink(missing_ok=True)


def remove_partials(folder: Path) -> None:
    """Remove the unfinished files of every host. The caller must hold the folder's lock."""
    for path in list(folder.glob(f"{PARTIAL}*")):
        path.unlink()


def is_locked(lock: Path) -> bool:
    """Tell whether a process holds this lock file."""
    try:
        with FileLock(lock).acquire(blocking=False):
            return False
    except Timeout:
        return True
    except OSError:  # the folder is read-only
        return False
