"""The names of a folder's tables and page, and when a file of such a name may be replaced."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from filelock import FileLock

from octnnunet.errors import InputError
from octnnunet.evaluation.function import QUANTITIES
from octnnunet.inference.outputs.receipts import RECEIPTS
from octnnunet.inference.outputs.verdicts import QUALITY_COLUMNS
from octnnunet.textfiles.own_files import OwnFiles, header_of

VOLUMES = "volumes.csv"
FUNCTION = "function.csv"
QUALITY = "quality.csv"
PAGE = "quality.html"
RELEASED_COLUMNS = {
    VOLUMES: ["case", "frame", "label", "volume_ml"],
    FUNCTION: ["patient", "label", *QUANTITIES, "ed_frame", "es_frame"],
}
"""Those of release 0.3."""

_BEGINNINGS = {name: ",".join(columns) for name, columns in RELEASED_COLUMNS.items()}
_BEGINNINGS |= {QUALITY: ",".join(QUALITY_COLUMNS), PAGE: "<!doctype html><!-- octnnunet_predict -->"}
_SECOND_NAMES = {QUALITY: "quality.octnnunet.csv", PAGE: "quality.octnnunet.html"}
"""Used beside an unrelated file of the usual name, which earlier releases predicted beside too."""


def lock_tables(folder: Path) -> FileLock:
    """Return the lock to hold while the tables are checked or written. Others may predict into the same folder."""
    return FileLock(folder / RECEIPTS / ".lock")


def released_tables(folder: Path) -> list[str]:
    """Name the tables that have exactly the columns of release 0.3, which kept no record of them."""
    return [name for name, columns in RELEASED_COLUMNS.items() if header_of(folder / name) == ",".join(columns)]


def own_tables(folder: Path) -> OwnFiles:
    """Return the tables and the page that prediction wrote, and that nobody has changed since."""
    return OwnFiles(folder, folder / RECEIPTS / ".table_files.json", partial(released_tables, folder))


def choose_names(folder: Path, is_users: Callable[[str], bool], overwrite: bool) -> dict[str, str]:
    """Return the name to write each table and the page under, by its usual name.

    Raises:
        InputError: A user's file is in the way. With `overwrite`, one that began as ours may go.
    """
    names = {}
    for usual, beginning in _BEGINNINGS.items():
        is_unrelated = is_users(usual) and not header_of(folder / usual).startswith(beginning)
        name = _SECOND_NAMES.get(usual, usual) if is_unrelated else usual
        path = folder / name
        if is_users(name) and not (overwrite and header_of(path).startswith(beginning)):
            # The advice is not --overwrite, which would replace corrected masks too.
            raise InputError(
                f"{path} would be replaced, and it is not as prediction wrote it. Move it, or choose another output."
            )
        names[usual] = name
    return names


def check_tables(folder: Path, overwrite: bool) -> None:
    """Refuse, before any work, what `choose_names` would refuse after it."""
    if (folder / RECEIPTS).exists():
        with lock_tables(folder):
            choose_names(folder, own_tables(folder).is_users, overwrite)
    else:
        choose_names(folder, lambda name: (folder / name).exists(follow_symlinks=False), overwrite)
