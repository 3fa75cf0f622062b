"""Add cases to a dataset, or correct the labels of its own. Whatever is replaced is kept."""

import logging
import tempfile
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from octnnunet.data.copying import Copied, Copier
from octnnunet.data.dataset import Dataset, changing_datasets, lists_its_files, load_dataset
from octnnunet.data.dicom_patients import record_dicom_patients
from octnnunet.data.folders import Folders
from octnnunet.data.labels import read_classes
from octnnunet.data.model_labels import record_model_labelled
from octnnunet.data.patients import TABLE, Patients, merge_tables, read_patients, table_in
from octnnunet.data.selection import check_selection, parse_selection
from octnnunet.data.sources import Source, SourceCase, find_cases, is_synthetic
from octnnunet.data.splits import note_left_out
from octnnunet.errors import InputError, raise_all
from octnnunet.imaging.scans import read_scan
from octnnunet.runtime.progress import default_workers, map_with_progress
from octnnunet.textfiles.documents import read_json, write_json

log = logging.getLogger(__name__)

REPLACED = "replaced"


class Additions(NamedTuple):
    """What `add_cases` did.

    Attributes:
        folder: The dataset's folder.
        added: The new cases.
        replaced: The cases that have other labels now.
        unchanged: The cases that it already held with just these labels.
    """

    folder: Path
    added: list[str]
    replaced: list[str]
    unchanged: list[str]


def _stage(case: SourceCase, dataset: Dataset, copier: Copier, replace: bool) -> Copied | None:
    """Check a case and write the files that the dataset lacks, or return None if it holds the case as it is."""
    own = dataset.cases.get(case.name)
    if own is None:
        return copier.copy(case)
    scan = read_scan(own.images)
    if case.images != own.images and not np.array_equal(read_scan(case.images).channels, scan.channels):
        raise InputError(f"{dataset.name} has a case {case.name}, but {case.images[0]} is another scan. Rename it.")
    classes = copier.classes_of(case, scan)
    if np.array_equal(classes, read_classes(own.label, scan, dataset.description)):
        return None
    if not replace:
        raise InputError(f"{dataset.name} has other labels for {case.name} than {case.label}. Give --replace.")
    return copier.write_labels(case, classes, scan)


def _stage_table(
    dataset: Dataset, given: Path | None, cases: Collection[str], target: Path, problems: list[str]
) -> None:
    """Write the dataset's table with the given one's rows for these cases, and check that every case has a row."""
    own = table_in(dataset.root) if dataset.root else None
    every_case = {*dataset.cases, *cases}
    known = problems.copy()
    listed = read_patients(given or own, every_case, problems, complete=False)
    if given and problems == known:
        merge_tables(own, given, cases if own else every_case, every_case, target)
        conflicts: list[str] = []
        listed = read_patients(target, every_case, conflicts, complete=False)
        problems += [conflict.replace(str(target), f"{own} together with {given}") for conflict in conflicts]
    _check_complete(listed, given or own, every_case, problems)


def _check_complete(listed: Patients, table: Path | None, cases: set[str], problems: list[str]) -> None:
    lacking = sorted(cases - listed.table.keys())
    if table and lacking:
        problems.append(f"{table} has no row for {', '.join(lacking)}. Give a table that has, with --patients.")


def _move_in(moves: Sequence[tuple[Path, Path]]) -> None:
    """Rename all of the files or, if that fails, none."""
    with ExitStack() as undo:
        for source, target in moves:
            if target.exists():
                raise InputError(f"{target} is in the way. Move it.")
            target.parent.mkdir(parents=True, exist_ok=True)
            source.rename(target)
            undo.callback(target.rename, source)
        undo.pop_all()


def _commit(dataset: Dataset, root: Path, staging: Path, copied: Sequence[Copied]) -> None:
    superseded = [dataset.cases[case.name].label for case in copied if case.name in dataset.cases]
    table = table_in(root)
    if table and (staging / TABLE).exists():
        superseded.append(table)
    kept = root / REPLACED / f"{datetime.now():%Y%m%d-%H%M%S-%f}"
    staged = sorted(path for path in staging.rglob("*") if path.is_file())
    moves = [(path, kept / path.name) for path in superseded]
    _move_in(moves + [(path, root / path.relative_to(staging)) for path in staged])
    if superseded:
        log.info("The %d file(s) that were replaced are kept in %s", len(superseded), kept)


def _update_description(root: Path, cases: int, synthetic: bool) -> None:
    fields = read_json(root / "dataset.json", dict[str, Any])
    changes = {"numTraining": cases} | ({"synthetic": True} if synthetic else {})
    if fields | changes != fields:
        write_json(root / "dataset.json", fields | changes)


def add_cases(
    dataset: str | int,
    *,
    labels: str | Path,
    images: str | Path | None = None,
    replace: bool = False,
    structures: Mapping[str, str | int | Sequence[str | int]] | None = None,
    model_labelled: str | None = None,
    patients: str | Path | None = None,
    folders: Folders | None = None,
) -> Additions:
    """Check the cases that have a mask in `labels`, and copy them into a dataset. Its patients keep their folds.

    Args:
        dataset: Its name or number.
        labels: A folder of masks in any form that `import_dataset` takes, with the dataset's labels.
        images: A folder with their scans. Those without a mask are skipped. The dataset's own cases need none.
        replace: Let a mask replace a case's labels. The earlier ones are kept in the dataset's folder `replaced`.
        structures: The parts of each label in another model's masks, as for `import_dataset`.
        model_labelled: The name of the model that made the masks, if nobody has corrected them.
        patients: A table with rows for the new cases, or for all cases if the dataset has none yet.
        folders: By default, those that nnU-Net's environment variables name.

    Raises:
        InputError: With a line for each bad case. The dataset stays as it was then.

    Example:
        add_cases("Cardiac", images="scans", labels="corrected")
    """
    folders = folders or Folders.from_environment()
    with changing_datasets(folders.raw):
        raw = load_dataset(dataset, folders)
        root = folders.raw / raw.name
        if lists_its_files(root):
            raise InputError(f"{root / 'dataset.json'} lists each case's files. Add the new cases to that list.")
        selection = parse_selection(structures or {})
        if selection:
            check_selection(selection, raw.description)
        problems: list[str] = []
        source = Source(Path(images) if images else None, Path(labels), list(raw.description.channel_names.values()))
        cases = find_cases(source, problems, known=raw.cases)

        with tempfile.TemporaryDirectory(prefix=".adding-", dir=root) as scratch:
            staging = Path(scratch)
            _stage_table(raw, Path(patients) if patients else None, cases, staging / TABLE, problems)
            copier = Copier(staging, raw.description, selection, model_labelled)
            stage = partial(_stage, dataset=raw, copier=copier, replace=replace)
            results = map_with_progress(stage, list(cases.values()), "Importing", default_workers(None), problems)
            raise_all(problems)
            copied = [case for case in results if case]
            added = [case.name for case in copied if case.name not in raw.cases]
            note_left_out(raw, folders)
            record_dicom_patients({name: cases[name].images[0] for name in added}, root)
            origins = {case.name: (root / case.label.relative_to(staging), case.model) for case in copied}
            _commit(raw, root, staging, copied)
        record_model_labelled(root, origins)
        _update_description(root, len(raw.cases) + len(added), bool(added) and is_synthetic(source.images))
    replaced = [name for name in origins if name in raw.cases]
    return Additions(root, added, replaced, unchanged=[name for name in cases if name not in origins])
