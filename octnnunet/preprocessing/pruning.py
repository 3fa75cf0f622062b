"""Removing the voxels that are stored of cases which the dataset no longer holds."""

import logging
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from octnnunet.data.dataset import Dataset
from octnnunet.data.folders import Folders, is_nnunets
from octnnunet.data.identity import Identity
from octnnunet.errors import InputError
from octnnunet.evaluation.renewal import is_edited, read_validation
from octnnunet.evaluation.summary import SUMMARY, CaseScores
from octnnunet.imaging.contents import content_digest
from octnnunet.imaging.files import composed
from octnnunet.preprocessing.cache import CACHE_PREFIX, case_files, sources_name
from octnnunet.runtime.output_folders import is_locked

log = logging.getLogger(__name__)

_ENTRY = re.compile(r"(?P<name>.+)\.(?P<sources>[0-9a-f]{12,16})\.(image\.npz|label\.npz|tiles\.zip)", re.DOTALL)


def _entries(folder: Path) -> Iterator[tuple[Path, str, str]]:
    """Yield each file of a cache, its case, and the part of its name that stands for its sources. Derived files too."""
    for path in folder.rglob("*"):
        entry = _ENTRY.fullmatch(composed(path.name))
        if entry:
            case = entry["name"].rpartition(".")[0] if path.parent.name.startswith("copies_") else entry["name"]
            yield path, case, entry["sources"]


def _cache_folders(dataset: Dataset, folders: Folders) -> list[Path]:
    return sorted((folders.preprocessed / dataset.name).glob(f"{CACHE_PREFIX}*/"))


def _withdrawn(cases: list[CaseScores], dataset: Dataset) -> list[CaseScores]:
    """Pick the cases of a fold that are gone from the dataset, and not merely renamed."""
    gone = [case for case in cases if case.name not in dataset.cases]
    if not gone:
        return []
    if not gone[0].reference_digest:  # up to release 0.3 there is only this sign of a renaming
        return gone if len(gone) < len(cases) else []
    labels = {content_digest([case.label]) for case in dataset.cases.values()}
    return [case for case in gone if case.reference_digest not in labels]


def _withdrawn_predictions(dataset: Dataset, folders: Folders) -> Iterator[Path]:
    """Yield the masks and probabilities that our folds' validation wrote for such cases. An edited mask is a user's."""
    results = folders.results / dataset.name
    for fold in [*results.glob("*__*__*/fold_*/"), *results.glob("*__*__*/earlier_*/fold_*/")]:
        if is_nnunets(fold.parent):
            continue
        try:
            cases = read_validation(fold)
        except InputError:  # the fold is unfinished, or its damage is for other commands to report
            continue
        for case in _withdrawn(cases, dataset):
            yield fold / SUMMARY.parent / Path(f"{case.name}.npz").name
            if not is_edited(case):
                yield case.prediction_file


def _remove(paths: list[Path], what: str, results: Path) -> None:
    if not paths:
        return
    if any(is_locked(lock) for lock in results.rglob(".fold_*.lock")):
        log.warning("%d file(s) of %s are kept while a training may need them. Plan again after it.", len(paths), what)
        return
    try:
        for path in paths:
            path.unlink(missing_ok=True)
    except OSError as error:  # finished caches may lie in a read-only folder
        log.warning("The files of %s cannot be removed: %s", what, error)
    else:
        log.info("Removed %d file(s) of %s.", len(paths), what)


def remove_withdrawn(dataset: Dataset, folders: Folders) -> None:
    """Remove every plan's caches and copies, and the validation masks, of cases that have left a dataset."""
    if not dataset.cases:  # its disk may not be mounted
        return
    entries = [entry for folder in _cache_folders(dataset, folders) for entry in _entries(folder)]
    paths = [path for path, case, _ in entries if case not in dataset.cases]
    paths += [path for path in _withdrawn_predictions(dataset, folders) if path.is_file()]
    _remove(paths, "cases that have left the dataset", folders.results / dataset.name)


def remove_superseded(dataset: Dataset, folders: Folders, identities: Mapping[str, Identity]) -> None:
    """Remove every plan's caches and copies of scans and labels that have been replaced by others of the same name."""
    paths = []
    for folder in _cache_folders(dataset, folders):
        current = {name: case_files(folder, case, identities[name]) for name, case in dataset.cases.items()}
        for path, case, sources in _entries(folder):
            if case not in current:
                continue
            is_current = folder / composed(path.name) in current[case] or sources == sources_name(current[case])
            if not is_current:
                paths.append(path)
    _remove(paths, "scans or labels that have been replaced", folders.results / dataset.name)
