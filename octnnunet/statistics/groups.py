"""Whether separate groups of patients differ."""

import math
from collections.abc import Iterable

import numpy as np
from scipy import stats

MIN_GROUP = 5  # below, the statistic is not near its χ² distribution


def kruskal_wallis(groups: Iterable[np.ndarray]) -> float:
    """Return Kruskal and Wallis' p for the groups with at least `MIN_GROUP` patients. NaN unless there are two."""
    large = [values for values in groups if len(values) >= MIN_GROUP]
    if len(large) < 2:
        return math.nan
    if not np.ptp(np.concatenate(large)):
        return 1.0
    return float(stats.kruskal(*large).pvalue)
