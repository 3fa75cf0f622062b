"""Telling a command's earlier output from the files that a user keeps beside it.

A hidden record lists what the command wrote, by content. So a file that the user has edited or replaced is theirs.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from octnnunet.errors import InputError, raise_all
from octnnunet.runtime.atomic import atomic_path
from octnnunet.runtime.digests import file_digest
from octnnunet.textfiles.documents import Document, read_json, write_json


class _Record(Document):
    format_version: Literal[1] = 1
    files: dict[str, list[str]]
    """Each file's digest, by its name. While a file is being replaced it has two."""


def header_of(table: Path) -> str:
    """Return the first line of a CSV file, or nothing if there is no such file."""
    if not table.is_file():
        return ""
    with table.open(encoding="utf-8", errors="replace") as file:
        return file.readline().strip()


class OwnFiles:
    """The files of a folder that one command wrote, and that nobody has changed since.

    Args:
        folder: Where they lie.
        record: The hidden file that lists them.
        unrecorded: Names the files that an earlier release wrote. It is asked only if there is no record.

    Attributes:
        folder: Where they lie.
    """

    def __init__(self, folder: Path, record: Path, unrecorded: Callable[[], Iterable[str]]) -> None:
        self.folder = folder
        self._record = record
        try:
            listed = read_json(record, _Record).files
        except InputError:
            listed = {name: [file_digest(folder / name)] for name in unrecorded() if (folder / name).is_file()}
        # Only plain names count, so that no entry leads out of the folder.
        self._digests = {name: digests for name, digests in listed.items() if Path(name).name == name}

    def __contains__(self, name: str) -> bool:
        path = self.folder / name
        return name in self._digests and path.is_file() and file_digest(path) in self._digests[name]

    def is_users(self, name: str) -> bool:
        """Tell whether the name is taken by something that is not ours."""
        return (self.folder / name).exists(follow_symlinks=False) and name not in self

    def check(self, names: Iterable[str], overwrite: bool) -> None:
        """Refuse names that a user's files have taken, unless they may be overwritten. A folder never may."""
        problems = []
        for name in sorted(names):
            path = self.folder / name
            if path.is_dir():
                problems.append(f"{path} is a folder. Move it, or choose another output.")
            elif not overwrite and self.is_users(name):
                reason = "has been changed since it was written" if name in self._digests else "is not this command's"
                problems.append(f"{path} would be replaced, and it {reason}. Move it, or give --overwrite.")
        raise_all(problems)

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yield a hidden file to write, which gets the name if the block succeeds. Call `check` first."""
        with atomic_path(self.folder / name) as staged:
            yield staged
            written = file_digest(staged)
            self._digests[name] = [*self._digests.get(name, []), written]
            self._save()  # first, so that an interruption leaves no file that passes for the user's
        self._digests[name] = [written]

    def keep_only(self, names: Collection[str]) -> None:
        """Remove our other files, which would pass for part of the new output."""
        if not self._digests:
            return
        for name in self._digests.keys() - names:
            if name in self:
                (self.folder / name).unlink()
            del self._digests[name]
        self._save()

    def _save(self) -> None:
        write_json(self._record, _Record(files=self._digests))
