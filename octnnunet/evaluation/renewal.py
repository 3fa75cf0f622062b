"""A fold's stored scores, and whether they still describe its masks and the dataset's labels."""

from collections.abc import Iterable
from pathlib import Path

from octnnunet.data.dataset import Dataset
from octnnunet.errors import InputError
from octnnunet.evaluation.summary import SCORES, SUMMARY, CaseScores, Summary, score_case
from octnnunet.imaging.contents import content_digest
from octnnunet.runtime.progress import default_workers, map_with_progress
from octnnunet.textfiles.documents import read_json


def read_validation(fold: Path) -> list[CaseScores]:
    """Read the scores that a fold's validation stored."""
    cases = read_json(fold / SUMMARY, Summary).metric_per_case
    for case in cases:
        case.prediction_file = fold / SUMMARY.parent / case.prediction_file.name  # results may have been moved
    return cases


def is_edited(case: CaseScores) -> bool:
    """Tell whether the case's mask is known to differ from the one that validation wrote."""
    if case.prediction_digest is None or not case.prediction_file.exists():
        return False
    return case.prediction_digest != content_digest([case.prediction_file])


def has_other_labels(case: CaseScores, raw: Dataset) -> bool:
    """Tell whether the dataset's label file differs from the one that the case was scored against."""
    label = raw.cases[case.name].label
    if case.reference_digest:
        return case.reference_digest != content_digest([label])
    # Up to release 0.3, the structures' sizes were all that was kept of a reference.
    [current] = score_case([label], label, raw.description)
    return any(metrics["n_ref"] != current.metrics[key]["n_ref"] for key, metrics in case.metrics.items())


def _is_outdated(case: CaseScores, raw: Dataset) -> bool:
    if not case.prediction_file.exists():
        if has_other_labels(case, raw):
            raise InputError(
                f"The labels of {case.name} have changed, and {case.prediction_file} is missing, so it cannot be "
                "scored again. Validate that fold again with octnnunet_train --val."
            )
        return False
    is_complete = all(metrics.keys() >= set(SCORES) for metrics in case.metrics.values())
    return not is_complete or case.prediction_digest is None or is_edited(case) or has_other_labels(case, raw)


def outdated_cases(cases: Iterable[CaseScores], raw: Dataset) -> list[CaseScores]:
    """Pick those of the dataset's cases whose scores are not known to be of their files as they are.

    Raises:
        InputError: If a case's labels have changed, and its mask is gone.
    """
    return [case for case in cases if case.name in raw.cases and _is_outdated(case, raw)]


def current_validation(fold: Path, raw: Dataset) -> list[CaseScores]:
    """Read a fold's scores, and take those again whose files have changed. Nothing is written."""
    cases = read_validation(fold)

    def renew(case: CaseScores) -> None:
        [scored] = score_case([case.prediction_file], raw.cases[case.name].label, raw.description)
        case.metrics = scored.metrics

    map_with_progress(renew, outdated_cases(cases, raw), "Scoring", default_workers(None))
    return cases
