"""The estimate of Dice from the signs: a logistic regression that starts from the same prior for every model."""

from collections.abc import Sequence

import numpy as np

from octnnunet.schema.calibration import Baseline, Signs, Trial

NAMES = list(Signs.model_fields)
PRIOR_WEIGHTS = Signs(
    doubt=0.75, scan_doubt=0.4, locator=1.0, pieces=0.2, small=0.2, large=0.3, edge=0.02, form=0.3, intensity=0.15,
    faintness=0.15, dullness=0.05, graininess=0.05,
)  # fmt: skip
PRIOR_BASELINE = Baseline(signs=Signs(doubt=-2.3, scan_doubt=-2.3, locator=0.1), log_odds=2.0)

# How firmly the fit holds to the prior. A trial counts for about 0.15 against them.
WEIGHT_FIRMNESS = 3.0
MODEL_FIRMNESS = 0.02
STRUCTURE_FIRMNESS = 0.3
LEAST_CURVATURE = 0.01  # keeps Newton's steps short where the estimate is near 0 or 1
NEWTON_STEPS = 12


def as_vector(signs: Signs) -> np.ndarray:
    """The signs in the order of `NAMES`."""
    return np.array([getattr(signs, name) for name in NAMES], float)


def _as_signs(vector: np.ndarray) -> Signs:
    return Signs(**dict(zip(NAMES, vector.tolist(), strict=True)))


def _logistic(log_odds: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(log_odds / 2)) / 2


def estimate_dice(signs: Signs, weights: Signs, baseline: Baseline) -> float:
    """The Dice that a structure with these signs has on average."""
    excess = as_vector(signs) - as_vector(baseline.signs)
    return float(_logistic(baseline.log_odds - excess @ as_vector(weights)))


def _regress(design: np.ndarray, dice: np.ndarray, prior: np.ndarray, firmness: np.ndarray) -> np.ndarray:
    """The likeliest coefficients under a Gaussian prior. The first are the signs' weights, and none is negative."""
    coefficients = prior.copy()
    is_weight = np.arange(len(prior)) < len(NAMES)
    for _ in range(NEWTON_STEPS):
        estimates = _logistic(design @ coefficients)
        gradient = design.T @ (dice - estimates) - firmness * (coefficients - prior)
        curvature = (design.T * (estimates * (1 - estimates) + LEAST_CURVATURE)) @ design + np.diag(firmness)
        is_free = ~(is_weight & (coefficients <= 0) & (gradient <= 0))
        coefficients[is_free] += np.linalg.solve(curvature[np.ix_(is_free, is_free)], gradient[is_free])
        coefficients[is_weight] = coefficients[is_weight].clip(min=0)
    return coefficients


def fit(trials: Sequence[Trial], structures: Sequence[str]) -> tuple[Signs, dict[str, Baseline]]:
    """Fit the signs' weights, which all structures share, and each structure's baseline. There must be a trial."""
    signs = np.array([as_vector(trial.signs) for trial in trials])
    is_clean = np.array([not trial.spoilt for trial in trials])
    belongs = np.equal.outer([trial.structure for trial in trials], structures)
    reference = as_vector(PRIOR_BASELINE.signs)
    design = np.column_stack([reference - signs, np.ones(len(trials)), belongs])
    prior = np.concatenate([as_vector(PRIOR_WEIGHTS), [PRIOR_BASELINE.log_odds], np.zeros(len(structures))])
    firmness = np.repeat([WEIGHT_FIRMNESS, MODEL_FIRMNESS, STRUCTURE_FIRMNESS], [len(NAMES), 1, len(structures)])
    coefficients = _regress(design, np.array([trial.dice for trial in trials]), prior, firmness)
    weights, (shared,), offsets = np.split(coefficients, [len(NAMES), len(NAMES) + 1])

    baselines = {}
    for name, offset, is_own in zip(structures, offsets, belongs.T, strict=True):
        clean = signs[is_own & is_clean]
        usual = np.median(clean, axis=0) if len(clean) else reference
        baselines[name] = Baseline(signs=_as_signs(usual), log_odds=shared + offset - (usual - reference) @ weights)
    return _as_signs(weights), baselines
