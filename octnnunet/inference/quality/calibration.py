"""Pooling the calibrations that a model's folds have stored."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from octnnunet.data.description import Description
from octnnunet.inference.models.pooling import validated_cases
from octnnunet.inference.quality.fitting import fit
from octnnunet.inference.quality.looks import pooled_norm
from octnnunet.schema.calibration import Calibration, Cohort, FoldCalibration
from octnnunet.textfiles.documents import read_json

FILE = "calibration.json"


def pool(folds: Sequence[FoldCalibration], description: Description) -> Calibration:
    """Average the folds' cohorts, and fit the estimate to all their trials."""
    names = list(description.foreground.values())
    presence = {}
    norms = {}
    for name in names:
        shares = [fold.cohort.presence[name] for fold in folds if name in fold.cohort.presence]
        if shares:
            presence[name] = fmean(shares)
        own_norms = [fold.cohort.norms[name] for fold in folds if name in fold.cohort.norms]
        if own_norms:
            norms[name] = pooled_norm(own_norms)
    cohort = Cohort(presence=presence, norms=norms)
    trials = [trial for fold in folds for trial in fold.trials]
    if not trials:
        return Calibration(cohort=cohort)
    weights, baselines = fit(trials, names)
    return Calibration(cohort=cohort, weights=weights, baselines=baselines)


def _validated_presence(folds: Sequence[Path], description: Description) -> dict[str, float]:
    cases = [case.metrics for fold in folds for case in validated_cases(fold)]
    presence = {}
    for key, name in description.foreground.items():
        is_present = [bool(case[key].get("n_ref")) for case in cases if key in case]
        if is_present:
            presence[name] = fmean(is_present)
    return presence


def read_calibration(folds: Sequence[Path], description: Description) -> Calibration:
    """Pool what these folds hold. Without a calibration, their scores still tell which structures to expect."""
    stored = [read_json(fold / FILE, FoldCalibration) for fold in folds if (fold / FILE).exists()]
    if stored:
        return pool(stored, description)
    return Calibration(cohort=Cohort(presence=_validated_presence(folds, description)))
