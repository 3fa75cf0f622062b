"""Score one folder of segmentations against another."""

import logging
import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from octnnunet.data.description import Description
from octnnunet.data.labels import describe_labels
from octnnunet.data.names import pair_phases
from octnnunet.data.pairing import without_role
from octnnunet.data.patients import Patients, read_patients, table_in
from octnnunet.errors import InputError, raise_all
from octnnunet.evaluation.function import SCORED_COLUMNS, find_chambers, scored_function, warn_of_problems
from octnnunet.evaluation.summary import CASE_COLUMNS, CaseScores, Summary, case_rows, score_case, summarise
from octnnunet.imaging.files import ENDINGS, image_files, mask_stem
from octnnunet.runtime.output_folders import prepare_folder
from octnnunet.runtime.progress import default_workers, map_with_progress
from octnnunet.textfiles.documents import read_json, write_json
from octnnunet.textfiles.own_files import OwnFiles, header_of
from octnnunet.textfiles.tables import Row, write_csv

log = logging.getLogger(__name__)

PER_CASE_FILE = "per_case.csv"
SUMMARY_FILE = "summary.json"
FUNCTION_FILE = "function.csv"
RECORD_FILE = ".evaluation_files.json"
MAX_NAMES_SHOWN = 3
_RELEASED_CASE_HEADER = re.compile(r"patient,case,phase,label,Dice,BorderDice,.*,missed(,partly_ignored)?")


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` found, and where it wrote it."""

    labels: dict[int | str, str]
    """Each structure's name, by its key in `summary`."""
    summary: Summary
    per_case: list[Row]
    """A row for each case and structure."""
    function: list[Row]
    """A row for each chamber of each patient with both phases."""
    folder: Path


class _Pair(NamedTuple):
    case: str
    reference: Path
    prediction: Path


def _first_few(names: Collection[str]) -> str:
    shown = sorted(names)[:MAX_NAMES_SHOWN]
    if len(names) > MAX_NAMES_SHOWN:
        shown.append("...")
    return ", ".join(shown)


def _case_of(stem: str, cases: Collection[str], by_bare_name: Mapping[str, str]) -> str | None:
    """Find the case that a file is named after: exactly, or but for a channel's number or a word such as "mask"."""
    name = stem if stem in cases else stem.removesuffix("_0000")
    if name in cases:
        return name
    return by_bare_name.get(name) or by_bare_name.get(without_role(name))


def find_predictions(folder: Path, cases: Collection[str]) -> tuple[dict[str, Path], list[str]]:
    """Find the segmentations of `cases` in a folder, or in its `fold_*/validation` folders if it has any.

    Names may differ by a first or last word such as "gt" or "mask", where that leaves no doubt.

    Returns:
        Each case's file, and notes for the user on the files that match no case.

    Raises:
        InputError: If a case has two files, or no case has one.
    """
    uses = Counter(map(without_role, cases))
    by_bare_name = {without_role(case): case for case in cases if uses[without_role(case)] == 1}
    found: dict[str, Path] = {}
    unmatched = []
    for source in sorted(folder.glob("fold_[0-9]*/validation")) or [folder]:
        files = image_files(source)
        exact = {_case_of(stem, cases, {}) for stem in files}
        unclaimed = {name: case for name, case in by_bare_name.items() if case not in exact}
        for stem, path in files.items():
            case = _case_of(stem, cases, unclaimed)
            if case is None:
                unmatched.append(path.name)
            elif case in found:
                raise InputError(f"{found[case]} and {path} are both predictions of {case}. Remove one.")
            else:
                found[case] = path
    if not found:
        raise InputError(f"{folder} holds no segmentation named after a reference, such as {min(cases)}.")
    if not unmatched:
        return found, []
    return found, [f"{len(unmatched)} file(s) in {folder.name} match no reference: {_first_few(unmatched)}"]


def _pair_files(references: Path, predictions: Path) -> list[_Pair]:
    """Pair the files of two folders by name, and warn of those that have no partner."""
    if references.is_file() and predictions.is_file():
        return [_Pair(mask_stem(references), references, predictions)]
    truths = image_files(references)
    if not truths:
        raise InputError(f"{references} holds no label files ({', '.join(ENDINGS)}).")
    found, notes = find_predictions(predictions, truths)
    lacking = truths.keys() - found.keys()
    if lacking:
        notes.append(
            f"{len(lacking)} of {len(truths)} references have no prediction and are not scored: {_first_few(lacking)}"
        )
    for note in notes:
        log.warning(note)
    pairs = []
    for name, path in sorted(found.items()):
        is_exact = mask_stem(path) in (name, f"{name}_0000")
        pairs.append(_Pair(name if is_exact else without_role(name), truths[name], path))
    return pairs


def _default_output(predictions: Path) -> Path:
    if predictions.is_dir():
        return predictions / "evaluation"
    return predictions.with_name(f"{mask_stem(predictions)}_evaluation")


def _released_files(folder: Path) -> Iterator[str]:
    """Name the files of an evaluation up to release 0.3, which kept no record, by their form.

    A fold has a `summary.json` of its own, and a folder of predictions a `function.csv`. Neither has a
    `per_case.csv`, which an evaluation writes first.
    """
    if not _RELEASED_CASE_HEADER.fullmatch(header_of(folder / PER_CASE_FILE)):
        return
    yield PER_CASE_FILE
    if header_of(folder / FUNCTION_FILE).endswith(",ef_ref,missed"):
        yield FUNCTION_FILE
    with suppress(InputError):
        cases = read_json(folder / SUMMARY_FILE, Summary).metric_per_case
        if all(case.seconds is None for case in cases):  # only a fold's validation times them
            yield SUMMARY_FILE


def _describe(pairs: Sequence[_Pair], dataset_json: str | Path | None, workers: int) -> tuple[Description, Path | None]:
    """Name the labels, and find the table of patients that lies beside the `dataset.json`, if there is one."""
    path = Path(dataset_json or pairs[0].reference.parent.parent / "dataset.json")
    try:
        description = read_json(path, Description)
    except InputError:
        if dataset_json:
            raise
    else:
        return description, table_in(path.parent)
    # What lies beside the references may be no dataset's, so the labels are named by their values.
    files = [file for pair in pairs for file in (pair.reference, pair.prediction)]
    return describe_labels(files, workers), None


def _read_patients(pairs: Sequence[_Pair], table: Path | None, complete: bool) -> Patients:
    cases = [pair.case for pair in pairs]
    problems: list[str] = []
    patients = read_patients(table, cases, problems, complete=complete)
    raise_all(problems)
    return pair_phases(cases, patients)


def evaluate(
    references: str | Path,
    predictions: str | Path,
    *,
    output: str | Path | None = None,
    dataset_json: str | Path | None = None,
    ventricles: Sequence[str] | None = None,
    patients: str | Path | None = None,
    tolerance: float | None = None,
    overwrite: bool = False,
    workers: int | None = None,
) -> Evaluation:
    """Score the files that two folders share, or two files, and write the scores.

    Args:
        references: A folder of label files, or one file.
        predictions: A folder of files named like the references, a model's folder, or one file.
        output: The folder for `per_case.csv`, `summary.json` and `function.csv`. By default `evaluation`, among the
            predictions.
        dataset_json: Names the labels. By default the one beside the folder of references. Without one, labels are
            named by their values.
        ventricles: The labels that get an ejection fraction. By default those that are named like a heart chamber.
        patients: A table that says which cases are the phases of one patient. By default the one beside the
            `dataset.json`. Without one, the files' names say so.
        tolerance: The surface Dice's, in millimetres. By default 1 mm, but from one to three voxels.
        overwrite: Whether to replace files in `output` that no evaluation wrote, or that have been edited.
        workers: How many cases are scored at once.

    Raises:
        InputError: If no files can be paired, one cannot be read, or `output` holds a user's file of such a name.

    Example:
        result = evaluate("labelsTs", "masks")
        print(result.summary.foreground_mean["Dice"])
    """
    if tolerance is not None and not 0 < tolerance < math.inf:
        raise InputError(f"The tolerance is a distance above 0 mm, got {tolerance}.")
    predictions = Path(predictions).absolute()
    workers = default_workers(workers)
    pairs = _pair_files(Path(references).absolute(), predictions)
    folder = Path(output or _default_output(predictions))
    prepare_folder(folder)
    names = [PER_CASE_FILE, SUMMARY_FILE, FUNCTION_FILE]
    own = OwnFiles(folder, folder / RECORD_FILE, partial(_released_files, folder))
    own.check(names, overwrite)

    description, table_beside = _describe(pairs, dataset_json, workers)
    ventricles = find_chambers(description, ventricles)
    table = Path(patients) if patients else table_beside
    patient_of = _read_patients(pairs, table, complete=bool(patients))

    def score(pair: _Pair) -> CaseScores:
        [scores] = score_case([pair.prediction], pair.reference, description, tolerance)
        return scores.model_copy(update={"case": pair.case})

    cases = map_with_progress(score, pairs, "Scoring", workers)
    rows = list(case_rows(cases, description, patient_of))
    result = Evaluation(description.foreground, summarise(cases), rows, scored_function(rows, ventricles), folder)
    with own.writing(PER_CASE_FILE) as staged:
        write_csv(staged, CASE_COLUMNS, result.per_case)
    with own.writing(SUMMARY_FILE) as staged:
        write_json(staged, result.summary)
    with own.writing(FUNCTION_FILE) as staged:
        write_csv(staged, SCORED_COLUMNS, result.function)
    own.keep_only(names)
    warn_of_problems(result.function)
    return result
