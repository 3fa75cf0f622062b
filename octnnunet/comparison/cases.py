"""Gather each model's scored cases: read those of our folds, and score the predictions that have no usable scores."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from octnnunet.comparison.folds import Folds, model_name
from octnnunet.comparison.store import score_files
from octnnunet.data.dataset import Dataset
from octnnunet.evaluation.folder import find_predictions
from octnnunet.evaluation.renewal import outdated_cases, read_validation
from octnnunet.evaluation.summary import SUMMARY, CaseScores

type Cases = dict[str, list[CaseScores]]
"""By model."""
type Predictions = dict[str, dict[str, Path]]
"""Files, by model and then by case."""


def _without_removed(ours: Cases, raw: Dataset, notes: list[str]) -> Cases:
    """Leave out the cases that have left the dataset. If all have, it has only been renamed."""
    names = {case.name for cases in ours.values() for case in cases}
    removed = names - raw.cases.keys()
    if not removed:
        return ours
    if removed == names:
        notes.append("The dataset has none of the validated cases' names, so the scores are those of validation.")
        return ours
    notes.append(f"{len(removed)} validated case(s) are no longer in the dataset, and are left out.")
    kept = {model: [case for case in cases if case.name in raw.cases] for model, cases in ours.items()}
    return {model: cases for model, cases in kept.items() if cases}


def _nnunets_predictions(folds: Sequence[Path], raw: Dataset, ours: Cases, notes: list[str]) -> Predictions:
    by_model: Predictions = {}
    for fold in folds:
        files, _ = find_predictions(fold / SUMMARY.parent, raw.cases)
        by_model.setdefault(model_name(fold), {}).update(files)

    shared = set(raw.cases)
    for cases in ours.values():
        shared &= {case.name for case in cases}
    kept = {}
    for model, files in by_model.items():
        if shared.isdisjoint(files):  # it would leave nothing to compare
            notes.append(f"{model} shares no case with the others and is left out.")
        else:
            kept[model] = files
    return kept


def added_predictions(added: Mapping[str, str | Path], raw: Dataset, notes: list[str]) -> Predictions:
    """Find the files in folders of predictions, and note those that match no case."""
    predictions = {}
    for model, folder in added.items():
        predictions[model], unmatched = find_predictions(Path(folder).absolute(), raw.cases)
        notes += unmatched
    return predictions


def score_predictions(predictions: Predictions, outdated: Sequence[CaseScores], raw: Dataset, output: Path) -> Cases:
    """Score the predictions, and renew the `outdated` scores in place. One pass reads each reference once."""
    case_of = {case.prediction_file: case.name for case in outdated}
    for files in predictions.values():
        case_of |= {path: case for case, path in files.items()}
    scored = score_files(case_of, raw, output)
    for case in outdated:
        case.metrics = scored[case.prediction_file].metrics
    return {model: [scored[path] for path in files.values()] for model, files in predictions.items()}


def gather_cases(
    folds: Folds, raw: Dataset | None, added: Mapping[str, str | Path], output: Path, notes: list[str]
) -> Cases:
    """Gather the scored cases of our folds, of nnU-Net's, and of the added predictions.

    Args:
        folds: The folds to compare.
        raw: The dataset. Without it nothing can be scored, so only our folds count, with the scores that they have.
        added: Folders of further predictions, by name.
        output: The folder in which new scores are kept for the next report.
        notes: Gains what the reader should know.
    """
    by_fold = {fold: read_validation(fold) for fold in folds.ours}
    ours: Cases = {}
    for fold, cases in by_fold.items():
        ours.setdefault(model_name(fold), []).extend(cases)
    if raw is None:
        if folds.nnunets:
            notes.append("nnU-Net's results are left out: scoring them needs the dataset in nnUNet_raw.")
        return ours

    ours = _without_removed(ours, raw, notes)
    outdated = [case for cases in ours.values() for case in outdated_cases(cases, raw)]
    predictions = _nnunets_predictions(folds.nnunets, raw, ours, notes)
    predictions |= added_predictions(added, raw, notes)
    return ours | score_predictions(predictions, outdated, raw, output)
