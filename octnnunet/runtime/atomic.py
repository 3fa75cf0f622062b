"""Files that appear whole or not at all."""

import os
import platform
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PARTIAL = ".partial-"
"""How the name of an unfinished file starts. `<host>-<process>-<random><ending>` follows."""


def host_id() -> int:
    """Return a number that tells this machine's unfinished files from those of others that share the folder."""
    return zlib.crc32(platform.node().encode())


@contextmanager
def naming_failures(path: Path) -> Iterator[None]:
    """Make the system's errors in the block name `path`.

    A full disk's error names no file, and any other would name a hidden one.
    """
    try:
        yield
    except OSError as error:
        if not error.errno:
            raise error from None
        raise OSError(error.errno, error.strerror, str(path)) from None


@contextmanager
def atomic_path(path: Path, ending: str | None = None, *, durable: bool = False) -> Iterator[Path]:
    """Yield a hidden sibling of `path` to write to, which becomes `path` if the block succeeds.

    Args:
        path: The file to create or replace. Missing folders are created.
        ending: The sibling's ending, by which writers choose the format. By default, the last suffix of `path`.
        durable: Wait for the disk, so that the file also outlasts a power cut.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    unique = f"{host_id()}-{os.getpid()}-{uuid.uuid4().hex[:8]}"
    partial = path.with_name(f"{PARTIAL}{unique}{ending or path.suffix}")
    try:
        with naming_failures(path):
            yield partial
            if durable:
                with partial.open("rb+") as file:
                    os.fsync(file.fileno())
            partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    """Write a text file atomically, as UTF-8."""
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")
