"""Differences between pairs of models."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from pydantic import BaseModel
from scipy import stats
lazy from scikit_posthocs import posthoc_wilcoxon  # imports seaborn, and one model alone needs no test

from octnnunet.statistics import ALPHA
from octnnunet.statistics.correction import holm
from octnnunet.statistics.ranks import RankTest, friedman_tukey
from octnnunet.statistics.shift import shift_interval, walsh_averages

DECIMALS = 12
"""Scores that agree to this many decimals are tied, whatever rounding errors they carry."""
LEAST = 10.0**-DECIMALS
"""The end of an interval that reaches up to zero, but does not hold it."""


class PairedTest(BaseModel):
    """How two models differ in one metric. Differences are `first` minus `second`."""

    metric: str
    first: str
    second: str
    mean_difference: float
    ci95_low: float | None
    """With `ci95_high`, the interval of `difference`. It holds zero unless the test is `significant`.

    None with too few patients. Up to release 0.3 it was an uncorrected bootstrap interval of `mean_difference`.
    """
    ci95_high: float | None
    p_holm: float
    """Wilcoxon's p, corrected for the other tests of its family."""
    first_ranks_higher: bool
    """Which way the signed ranks lean. An outlier can pull the mean difference the other way."""
    p_wilcoxon: float | None = None
    p_tukey: float | None = None
    """Of Tukey's test on Friedman's ranks, where that applies."""
    difference: float | None = None
    """Hodges and Lehmann's estimate: the shift that balances the signed ranks."""
    confidence: float | None = None
    """The interval's own confidence, which is raised so that the family's intervals hold together at 95%."""

    @property
    def significant(self) -> bool:
        """Whether the corrected p is below `ALPHA`."""
        return self.p_holm < ALPHA


def _wilcoxon(scores: pd.DataFrame) -> pd.DataFrame:
    """Return the two-sided signed-rank test's p for each pair of columns, as (models, models)."""
    models = scores.columns
    if len(scores) < 2:
        return pd.DataFrame(1.0, index=models, columns=models)
    # Whole numbers subtract exactly, so equal differences tie. As floats, 0.3 - 0.2 is less than 0.2 - 0.1.
    samples = np.rint(scores.to_numpy().T * 10**DECIMALS)
    # Splitting the ranks of zero differences keeps patients on whom two models agree in the test.
    p_values = posthoc_wilcoxon(list(samples), zero_method="zsplit")
    return pd.DataFrame(p_values.to_numpy(), index=models, columns=models)


def _differences(scores: pd.DataFrame, first: str, second: str) -> np.ndarray:
    return (scores[first] - scores[second]).to_numpy().round(DECIMALS)


def _uncorrected_tests(metric: str, scores: pd.DataFrame, rank_test: RankTest | None) -> Iterator[PairedTest]:
    p_values = _wilcoxon(scores)
    for first, second in itertools.combinations(scores.columns, 2):
        differences = _differences(scores, first, second)
        signed_ranks = np.sign(differences) * stats.rankdata(np.abs(differences))
        p = p_values.loc[first, second]
        yield PairedTest(
            metric=metric,
            first=first,
            second=second,
            mean_difference=differences.mean(),
            ci95_low=None,
            ci95_high=None,
            p_wilcoxon=p,
            p_holm=p,
            first_ranks_higher=bool(signed_ranks.sum() > 0),
            p_tukey=rank_test.tukey_p[first][second] if rank_test else None,
        )


def _add_interval(test: PairedTest, differences: np.ndarray, level: float) -> None:
    averages = walsh_averages(differences)
    test.difference = float(np.median(averages))
    ends = shift_interval(averages, len(differences), level)
    if ends is None:
        return
    low, high = ends
    # The test decides about zero. It allows for ties, and Holm's steps reject a little more than Bonferroni's level.
    if not test.significant:
        low, high = min(low, 0), max(high, 0)
    elif test.first_ranks_higher:
        low, high = max(low, LEAST), max(high, LEAST)
    else:
        low, high = min(low, -LEAST), min(high, -LEAST)
    test.ci95_low = float(low)
    test.ci95_high = float(high)
    test.difference = float(np.clip(test.difference, low, high))
    test.confidence = 1 - level


def paired_tests(
    family: Mapping[str, pd.DataFrame], rank_tests: Mapping[str, RankTest] | None = None
) -> list[PairedTest]:
    """Run Wilcoxon's signed-rank test on each metric and pair of models, with Holm's correction over all of them.

    Each interval inverts its test at Bonferroni's level, and leaves out zero exactly if the test is significant.

    Args:
        family: Each metric's scores, (patients, models). Of two models, the one further left is `first`.
        rank_tests: By metric, the results of `friedman_tukey` that the caller has already.
    """
    rank_tests = rank_tests or {}
    tests: list[PairedTest] = []
    for metric, scores in family.items():
        if len(scores.columns) > 1:
            rank_test = rank_tests.get(metric) or friedman_tukey(scores)
            tests += _uncorrected_tests(metric, scores, rank_test)
    for test, corrected in zip(tests, holm([test.p_holm for test in tests]), strict=True):
        test.p_holm = corrected
        _add_interval(test, _differences(family[test.metric], test.first, test.second), ALPHA / len(tests))
    return tests
