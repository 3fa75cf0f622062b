"""Cross-validation folds by patient, kept in nnU-Net's `splits_final.json`."""

import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from filelock import FileLock

from octnnunet.data.dataset import Dataset
from octnnunet.data.dealing import FOLDS, MAX_NAMES_SHOWN, Split, extend_splits, make_splits, parted
from octnnunet.data.folders import Folders
from octnnunet.data.grouping import Grouping, group_cases
from octnnunet.data.identity import CaseDigests
from octnnunet.data.patients import COLUMNS, SUGGESTED_BY
from octnnunet.errors import InputError, raise_all
from octnnunet.textfiles.documents import Document, read_json, write_json
from octnnunet.textfiles.tables import write_csv

__all__ = [
    "FOLDS", "MAX_NAMES_SHOWN", "Split", "check_no_doubt", "load_splits", "make_splits", "note_left_out", "parted",
    "splits_ever", "stored_splits",
]  # fmt: skip

log = logging.getLogger(__name__)

GROWTH_FILE = "splits_growth.json"


class _Growth(Document):
    """How a dataset's folds have grown. It holds only for as long as nobody changes `splits_final.json`."""

    format_version: Literal[1] = 1
    stages: list[list[Split]]
    """The folds as they were at first, and after each addition."""
    is_ours: bool
    """Whether we dealt them. A file of the user's or of nnU-Net's is never changed, and stays at the first stage."""
    left_out: list[str] = []
    """The cases that someone else's folds left out, as for a test set."""


def _ask_to_confirm(grouping: Grouping, dataset: str, folders: Folders) -> InputError:
    """Write the proposed patients, and return the error that asks for them to be confirmed."""
    path = folders.proposed_patients_file(dataset)
    if not path.exists():  # the user may be editing it
        rows = [
            {"case": case, **row._asdict(), SUGGESTED_BY: grouping.doubts.get(case, "")}
            for case, row in grouping.proposal.table.items()
        ]
        write_csv(path, [*COLUMNS, SUGGESTED_BY], rows)
    first = min(grouping.doubts)
    second = next(
        case
        for case, row in grouping.proposal.table.items()
        if row.patient == grouping.proposal[first].patient and grouping.together[case] != grouping.together[first]
    )
    return InputError(
        f"It is not clear which cases of {dataset} are one patient's. Going by {grouping.doubts[first]}, {first} and "
        f"{second} may be, and {len(grouping.doubts)} cases in all are in doubt. Check the column 'patient' of {path}, "
        f"correct it where it is wrong, and move the file to {folders.raw / dataset}."
    )


def check_no_doubt(split: Split, grouping: Grouping, dataset: str, folders: Folders) -> None:
    """Stop if a fold parts cases that may be one patient's, and write a table of patients for the user to confirm."""
    proposed = {case: row.patient for case, row in grouping.proposal.table.items()}
    if grouping.doubts and parted(split.train, split.val, proposed):
        raise _ask_to_confirm(grouping, dataset, folders)


def _create_splits_file(path: Path, dataset: str, grouping: Grouping) -> None:
    with FileLock(path.with_name(".splits.lock")):
        if path.exists():  # another process was quicker
            return
        splits = make_splits(grouping.together)
        if not splits:
            raise InputError(f"{dataset} has one patient, so it has no folds. Train the fold 'all'.")
        write_json(path.with_name(GROWTH_FILE), _Growth(stages=[splits], is_ours=True))
        write_json(path, splits)


def _problem_with(split: Split, grouping: Grouping, image_digests: Mapping[str, str]) -> str | None:
    unknown = sorted({*split.train, *split.val} - image_digests.keys())
    if unknown:
        return f"names cases that the dataset lacks ({', '.join(unknown[:MAX_NAMES_SHOWN])})"
    for groups, what in (image_digests, "image"), (grouping.together, "patients"):
        pairs = parted(split.train, split.val, groups)
        if pairs:
            return f"trains and validates on the same {what} ({pairs})"
    return None


def _stored_growth(path: Path) -> _Growth | None:
    """Read what is known of the folds that the file at `path` holds now."""
    record = path.with_name(GROWTH_FILE)
    if not path.exists() or not record.exists():
        return None
    growth = read_json(record, _Growth)
    stages_in_file = growth.stages[-2:] if growth.is_ours else growth.stages[:1]  # ours is rewritten after the record
    return growth if read_json(path, list[Split]) in stages_in_file else None


def _first_stage(path: Path, cases: Collection[str], groups: Mapping[str, str]) -> _Growth:
    """Describe folds without a record. They are ours if we would deal their cases in just this way."""
    splits = read_json(path, list[Split])
    named = {case for split in splits for case in split.train + split.val}
    is_ours = splits == make_splits({case: groups[case] for case in named if case in groups})
    return _Growth(stages=[splits], is_ours=is_ours, left_out=[] if is_ours else sorted(set(cases) - named))


def stored_splits(dataset: str, folders: Folders) -> list[Split]:
    """Read a dataset's folds as they are, unchecked. There are none if it has no such file."""
    path = folders.splits_file(dataset)
    growth = _stored_growth(path)
    if growth:
        return growth.stages[-1]
    return read_json(path, list[Split]) if path.exists() else []


def splits_ever(dataset: str, folders: Folders) -> list[Split]:
    """Return each of a dataset's folds as it is now, and as it was before cases were added."""
    growth = _stored_growth(folders.splits_file(dataset))
    return [split for stage in growth.stages for split in stage] if growth else stored_splits(dataset, folders)


def note_left_out(dataset: Dataset, folders: Folders) -> None:
    """Record which cases a dataset's folds leave out, before it gains others. Those then join the folds."""
    path = folders.splits_file(dataset.name)
    if path.exists() and not _stored_growth(path):
        groups = group_cases(CaseDigests(dataset, folders)).together
        write_json(path.with_name(GROWTH_FILE), _first_stage(path, dataset.cases, groups))


def _check(splits: Sequence[Split], digests: CaseDigests, grouping: Grouping, folders: Folders) -> None:
    dataset = digests.dataset.name
    path = folders.splits_file(dataset)
    advice = "Correct the file, or delete it to get new folds."
    if not splits:
        raise InputError(f"{path} lists no folds. {advice}")
    image_digests = {case: identity.voxels for case, identity in digests.identities().items()}
    problems = [_problem_with(split, grouping, image_digests) for split in splits]
    raise_all([f"{path}: fold {fold} {problem}. {advice}" for fold, problem in enumerate(problems) if problem])
    for split in splits:
        check_no_doubt(split, grouping, dataset, folders)


def _with_new_cases(growth: _Growth, grouping: Grouping, dataset: str, folders: Folders) -> _Growth:
    """Add a stage if the dataset has gained cases, unless it is in doubt whose they are."""
    splits = growth.stages[-1]
    named = {case for split in splits for case in split.train + split.val}
    new = grouping.together.keys() - named - set(growth.left_out)
    if not new:
        return growth
    if new & grouping.doubts.keys():
        raise _ask_to_confirm(grouping, dataset, folders)
    extended = extend_splits(splits, new, grouping.together)
    joined = {case for split in extended for case in split.train + split.val} - named
    log.info("%d new case(s) join the folds, and the others stay where they were.", len(joined))
    left_out = sorted({*growth.left_out, *new} - joined)
    return _Growth(stages=[*growth.stages, extended], is_ours=growth.is_ours, left_out=left_out)


def _save(growth: _Growth, path: Path) -> None:
    """Folds that start together come to the same result, so they need no lock."""
    if growth != _stored_growth(path):
        write_json(path.with_name(GROWTH_FILE), growth)
    if growth.is_ours and growth.stages[-1] != read_json(path, list[Split]):
        write_json(path, growth.stages[-1])


def load_splits(dataset: Dataset, folders: Folders, grouping: Grouping | None = None) -> list[Split]:
    """Read and check the dataset's folds. They are made if there are none, and new cases join those that exist.

    Args:
        dataset: The dataset.
        folders: The folds lie in its preprocessed folder.
        grouping: Its patients, if the caller has found them already.

    Raises:
        InputError: The patients are in doubt or there is only one, or a fold names unknown cases or validates on a
            patient that it trains on.
    """
    path = folders.splits_file(dataset.name)
    digests = CaseDigests(dataset, folders)
    grouping = grouping or group_cases(digests)
    if not path.exists():
        if grouping.doubts:
            raise _ask_to_confirm(grouping, dataset.name, folders)
        _create_splits_file(path, dataset.name, grouping)
    grouping.announce()

    growth = _stored_growth(path) or _first_stage(path, dataset.cases, grouping.together)
    _check(growth.stages[-1], digests, grouping, folders)
    grown = _with_new_cases(growth, grouping, dataset.name, folders)
    if grown is growth:
        with suppress(OSError):  # finished caches may lie in a read-only folder
            _save(growth, path)
    else:
        _check(grown.stages[-1], digests, grouping, folders)
        _save(grown, path)
    return grown.stages[-1]
