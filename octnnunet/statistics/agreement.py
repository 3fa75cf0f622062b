"""How well a measurement agrees with its reference. Both are given as arrays with a value for each patient."""

import itertools
import math

import numpy as np
import pandas as pd
from scipy import stats

from octnnunet.statistics import ALPHA, MIN_PATIENTS, RESAMPLES, SEED
from octnnunet.statistics.correction import holm

NORMAL_95 = stats.norm.isf(ALPHA / 2)
NEARLY_ONE = 1 - 1e-9  # keeps Fisher's z finite
ROUNDING = 1e-6  # relative differences below this count as ties


def _terms(reference: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """Split twice the covariance, and the mean squared difference, into each patient's share, as (patients, 2)."""
    covariance = 2 * (reference - reference.mean()) * measured
    squared_difference = np.square(reference - measured)
    return np.stack([covariance, squared_difference], axis=-1) / len(measured)


def _coefficient(sums: np.ndarray) -> np.ndarray:
    """Compute Lin's coefficient from `_terms` that are summed over the patients, (..., 2)."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return sums[..., 0] / sums.sum(axis=-1)


def concordance(reference: np.ndarray, measured: np.ndarray) -> float:
    """Compute Lin's concordance correlation coefficient. It is NaN if both are one and the same constant."""
    return float(_coefficient(_terms(reference, measured).sum(axis=0)))


def concordance_interval(reference: np.ndarray, measured: np.ndarray) -> tuple[float, float]:
    """Compute Lin's asymptotic 95% interval, on Fisher's z. It is NaN for few patients, or without spread."""
    spread = reference.std() * measured.std()
    if len(measured) < MIN_PATIENTS or spread < 1e-12:
        return math.nan, math.nan
    ccc = concordance(reference, measured)
    if abs(ccc) > NEARLY_ONE:
        return ccc, ccc
    squared_bias = (reference.mean() - measured.mean()) ** 2
    accuracy = 2 * spread / (reference.var() + measured.var() + squared_bias)
    shift = squared_bias / spread
    # Lin divides by Pearson's r, which is ccc / accuracy. Multiplied out, r may be zero.
    variance = (accuracy**2 - ccc**2) / (1 - ccc**2)
    variance += ccc**2 * accuracy * shift * (2 * (1 - ccc) - accuracy * shift / 2) / (1 - ccc**2) ** 2
    margin = NORMAL_95 * math.sqrt(max(variance, 0) / (len(measured) - 2))
    z = math.atanh(ccc)
    return math.tanh(z - margin), math.tanh(z + margin)


def agreement(reference: np.ndarray, measured: np.ndarray) -> dict[str, float]:
    """Compute Lin's concordance, and Bland and Altman's bias and limits, of two or more patients.

    Returns:
        The columns of `agreement.csv`. Differences are measured minus reference, and a margin is half the width of a
        95% interval.
    """
    patients = len(measured)
    differences = measured - reference
    bias = differences.mean()
    sd = differences.std(ddof=1)
    t = stats.t.isf(ALPHA / 2, patients - 1)
    low, high = concordance_interval(reference, measured)
    return {
        "patients": patients,
        "ccc": concordance(reference, measured),
        "ccc_low": low,
        "ccc_high": high,
        "bias": bias,
        "bias_margin": t * sd / math.sqrt(patients),
        "lower_limit": bias - NORMAL_95 * sd,
        "upper_limit": bias + NORMAL_95 * sd,
        "limit_margin": t * sd * math.sqrt(1 / patients + NORMAL_95**2 / (2 * (patients - 1))),
    }


def _fisher_z(sums: np.ndarray) -> np.ndarray:
    ccc = np.nan_to_num(_coefficient(sums), nan=1)
    return np.arctanh(ccc.clip(-NEARLY_ONE, NEARLY_ONE))


def _permutation_test(first: np.ndarray, second: np.ndarray, swaps: np.ndarray) -> tuple[float, float]:
    """Return the difference in Fisher's z between two models' `_terms`, and its two-sided p.

    The coefficient comes from two sums, so one product gives it for every resample. That is 70 times as quick as
    `scipy.stats.permutation_test`, which would add a quarter of a minute to a report on eight models.

    Args:
        first: (patients, 2).
        second: (patients, 2).
        swaps: (resamples, patients), with 1 where the models change places. The first row swaps none.
    """
    moved = swaps @ (second - first)
    differences = _fisher_z(first.sum(axis=0) + moved) - _fisher_z(second.sum(axis=0) - moved)
    observed = differences[0]
    as_extreme = np.abs(differences) >= abs(observed) * (1 - ROUNDING)
    return observed, as_extreme.mean()


def compare_concordances(reference: np.ndarray, measured: pd.DataFrame) -> pd.DataFrame:
    """Test each pair of models for equal concordance with the reference.

    The models share their patients and their reference, so the textbook error of a difference in Fisher's z, which
    is for separate samples, does not apply. Swapping the two models within random patients gives its distribution.

    Returns:
        `first`, `second`, `z_difference`, `p` and `p_holm` for each pair. No rows with fewer than `MIN_PATIENTS`.
    """
    rows = []
    if len(measured) >= MIN_PATIENTS:
        swaps = np.random.default_rng(SEED).integers(0, 2, (1 + RESAMPLES, len(measured))).astype(float)
        swaps[0] = 0
        terms = {model: _terms(reference, measured[model].to_numpy()) for model in measured.columns}
        for first, second in itertools.combinations(measured.columns, 2):
            z_difference, p = _permutation_test(terms[first], terms[second], swaps)
            rows.append((first, second, z_difference, p))
    tests = pd.DataFrame(rows, columns=["first", "second", "z_difference", "p"])
    return tests.assign(p_holm=holm(list(tests["p"])))
