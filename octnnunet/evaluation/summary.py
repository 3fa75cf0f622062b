"""Score whole cases, and sum them up as `summary.json`, in nnU-Net's layout."""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field

from octnnunet.data.description import Description
from octnnunet.data.labels import read_classes, read_reference
from octnnunet.data.patients import PatientPhase, Patients
from octnnunet.evaluation.metrics import METRICS, score_structure
from octnnunet.imaging.boxes import ClassFinder
from octnnunet.imaging.files import mask_stem
from octnnunet.textfiles.tables import Row

SUMMARY = Path("validation", "summary.json")  # in a fold's folder
SCORES = (*METRICS, "ml_pred", "ml_ref")
CASE_COLUMNS = ("patient", "case", "phase", "label", *SCORES, "missed", "partly_ignored", "tolerance_mm")
RELEASED_TOLERANCE = 1.0  # mm, of the surface Dice in summaries that state none

type Metrics = dict[str, float | None]
"""One structure's scores, by name. None where there is no score."""
type Key = Annotated[int | str, Field(union_mode="left_to_right")]
"""A label's value, or a region's values as text."""


class CaseScores(BaseModel):
    """The scores of one prediction: an entry of `metric_per_case`."""

    metrics: dict[Key, Metrics]
    prediction_file: Path
    reference_file: Path
    seconds: float | None = None
    """How long predicting it took, from file to file."""
    case: str | None = None
    patient: str | None = None
    phase: str | None = None
    prediction_digest: str | None = None
    """With `reference_digest`, the `content_digest` of the files that were scored. Release 0.3 kept neither."""
    reference_digest: str | None = None
    scan_digest: str | None = None
    """Of the intensities that a fold's validation segmented."""

    @property
    def name(self) -> str:
        """The case's name, or else that of its reference's file."""
        return self.case or mask_stem(self.reference_file)


class Summary(BaseModel):
    """What `summary.json` holds."""

    foreground_mean: Metrics
    """The mean of `mean` over the structures."""
    mean: dict[Key, Metrics]
    """Each structure's mean over the cases."""
    metric_per_case: list[CaseScores]


def score_classes(
    truth: np.ndarray,
    predicted: np.ndarray,
    spacing: Sequence[float],
    description: Description,
    tolerance: float | None = None,
) -> dict[Key, Metrics]:
    """Score each structure of two (D, H, W) maps of class indices. Ignored voxels count as background in both."""
    ignored = description.ignored(truth)
    n_ignored = 0
    if ignored is not None:
        predicted = predicted * ~ignored
        n_ignored = int(np.count_nonzero(ignored))
    metrics: dict[Key, Metrics] = {}
    finder = ClassFinder(truth, predicted)
    for structure in description.structures:
        near = finder.around(structure.classes)
        masks = structure.mask(truth[near]), structure.mask(predicted[near])
        scores = score_structure(*masks, spacing, tolerance, scan_shape=truth.shape)
        scores["n_ignored"] = n_ignored
        metrics[structure.key] = {name: None if math.isnan(score) else score for name, score in scores.items()}
    return metrics


def score_case(
    predictions: Sequence[Path], reference: Path, description: Description, tolerance: float | None = None
) -> list[CaseScores]:
    """Score any number of files against one reference, which is read once. `tolerance` is the surface Dice's."""
    truth, grid = read_reference(reference, predictions[0], description)
    cases = []
    for path in predictions:
        metrics = score_classes(truth, read_classes(path, grid, description), grid.spacing, description, tolerance)
        cases.append(CaseScores(metrics=metrics, prediction_file=path, reference_file=reference))
    return cases


def _patient_and_phase(case: CaseScores, patients: Patients | None) -> PatientPhase:
    if patients is not None:
        return patients[case.name]
    if case.patient:
        return PatientPhase(case.patient, case.phase)
    return Patients()[case.name]


def case_rows(cases: Iterable[CaseScores], description: Description, patients: Patients | None = None) -> Iterator[Row]:
    """Yield a row with the `CASE_COLUMNS` for each case and structure. What has no score is NaN.

    Without `patients`, a case belongs to the patient that it records, or else to the one that its name implies.
    """
    for case in cases:
        patient, phase = _patient_and_phase(case, patients)
        for key, label in description.foreground.items():
            metrics = case.metrics[key]
            row: Row = {"patient": patient, "case": case.name, "phase": phase, "label": label}
            for name in SCORES:
                score = metrics.get(name)
                row[name] = math.nan if score is None else score
            row["missed"] = bool(metrics["n_ref"] and not metrics["TP"])
            row["partly_ignored"] = bool(metrics.get("n_ignored"))
            row["tolerance_mm"] = metrics.get("tolerance_mm", RELEASED_TOLERANCE)
            yield row


def _mean(rows: Sequence[Metrics]) -> Metrics:
    """Average each metric over the rows that have a score for it."""
    means: Metrics = {}
    for name in rows[0]:
        scores = [row[name] for row in rows]
        known = [score for score in scores if score is not None]
        means[name] = float(np.mean(known)) if known else None
    return means


def summarise(cases: list[CaseScores]) -> Summary:
    """Average one or more cases, first for each structure and then over the structures."""
    by_label = {label: _mean([case.metrics[label] for case in cases]) for label in cases[0].metrics}
    return Summary(foreground_mean=_mean(list(by_label.values())), mean=by_label, metric_per_case=cases)
