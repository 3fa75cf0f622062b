"""The size of a paired difference, as Wilcoxon's signed-rank test sees it.

Take a shift off every difference, and the test's statistic is the number of Walsh averages above that shift. So the
shifts that the test does not reject lie between two of these averages. SciPy and statsmodels have no such interval.
"""

import math
from functools import cache

import numpy as np
from scipy import stats

MAX_EXACT_PATIENTS = 50  # beyond, SciPy's test takes the normal approximation


def walsh_averages(differences: np.ndarray) -> np.ndarray:
    """Average every two differences, and each with itself, and sort them. Their median is Hodges and Lehmann's."""
    first, second = np.triu_indices(len(differences))
    return np.sort((differences[first] + differences[second]) / 2)


@cache
def _rejected_sums(patients: int, level: float) -> int:
    """Count the rank sums 0, 1, 2, … whose two-sided p is below `level`, where nothing is tied."""
    ranks = np.arange(1, patients + 1)
    if patients > MAX_EXACT_PATIENTS:
        sd = math.sqrt(np.square(ranks).sum() / 4)
        return max(math.ceil(ranks.sum() / 2 - stats.norm.isf(level / 2) * sd), 0)
    chances = np.ones(1)
    for rank in ranks.tolist():  # each is in the sum or not, with equal chance
        chances = (np.pad(chances, (0, rank)) + np.pad(chances, (rank, 0))) / 2
    return int(np.count_nonzero(2 * chances.cumsum() < level))


def shift_interval(averages: np.ndarray, patients: int, level: float) -> tuple[float, float] | None:
    """Find the shifts that the two-sided test does not reject at `level`. None if it can reject none.

    Args:
        averages: The `walsh_averages` of the differences.
        patients: How many differences there are.
        level: One minus the confidence.
    """
    cut = _rejected_sums(patients, level)
    if not cut:
        return None
    return float(averages[cut - 1]), float(averages[-cut])
