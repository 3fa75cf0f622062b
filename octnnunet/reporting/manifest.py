"""Which files of a folder are a report's."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from octnnunet.errors import InputError
from octnnunet.textfiles.documents import read_json
from octnnunet.textfiles.own_files import OwnFiles

REPORT = "report.html"
COMPARISON = "comparison.json"
MANIFEST = ".report_files.json"
FILES_WITHOUT_MANIFEST = {REPORT, "ranking.csv", "pairwise.csv", "per_label.csv", "per_case.csv"}
"""Those of a comparison whose release kept no manifest."""


def _holds_comparison(folder: Path) -> bool:
    try:
        return "octnnunet_version" in read_json(folder / COMPARISON, dict[str, Any])
    except InputError:
        return False


def _released_files(folder: Path) -> set[str]:
    """Name the files of a report up to release 0.3, whose manifest was a list of names without `comparison.json`."""
    names = set()
    if _holds_comparison(folder):
        names.add(COMPARISON)
        if not (folder / MANIFEST).exists():
            names |= FILES_WITHOUT_MANIFEST
    with suppress(InputError):
        names.update(read_json(folder / MANIFEST, list[str]))
    page = folder / REPORT
    if page.is_file() and b"octnnunet" not in page.read_bytes():  # every report's methods name the package
        names.discard(REPORT)
    return names


def report_files(folder: Path) -> OwnFiles:
    """Find the files of the report that is in a folder, if there is one."""
    return OwnFiles(folder, folder / MANIFEST, partial(_released_files, folder))
