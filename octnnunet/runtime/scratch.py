"""A place for compiled kernels when neither the installation nor the home folder can be written."""

import atexit
import os
import shutil
import stat
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

PRIVATE = 0o700


@cache
def scratch_folder() -> Path:
    """Return a temporary folder that only this user can write, and that later processes find again.

    Kernels are code, so a folder that someone else has put under that name is never used. One that lasts only as long
    as this process takes its place.
    """
    if os.name == "posix":
        folder = Path(tempfile.gettempdir(), f"octnnunet-{os.getuid()}")
        with suppress(OSError):
            folder.mkdir(PRIVATE, exist_ok=True)
            status = folder.lstat()
            if stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and status.st_mode & 0o777 == PRIVATE:
                return folder
    folder = Path(tempfile.mkdtemp(prefix="octnnunet-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def is_writable(folder: Path) -> bool:
    """Tell whether files can be made in a folder, which is created if it is missing."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True
