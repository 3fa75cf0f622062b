"""Tests and intervals on the models' ranks within each patient."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from octnnunet.statistics import ALPHA, MIN_PATIENTS
from octnnunet.statistics.resampling import resampled_means

MIN_MODELS = 3
RANK_DECIMALS = 9
"""Mean ranks that agree to this many decimals are tied."""


@dataclass(frozen=True)
class RankTest:
    """Friedman's test across all models, and Tukey's between each two."""

    mean_ranks: dict[str, float]
    """By model. The highest score has rank 1."""
    chi2: float
    p: float
    tukey_p: dict[str, dict[str, float]]
    """By one model, then by the other."""
    critical_difference: float
    """Mean ranks further apart than this differ significantly."""


def _tukey_p(mean_ranks: np.ndarray, standard_error: float) -> np.ndarray:
    """Return the p of Tukey's test for each pair of mean ranks, as (models, models)."""
    gaps = np.abs(np.subtract.outer(mean_ranks, mean_ranks))
    distinct, where = np.unique(gaps, return_inverse=True)  # each p is a numerical integral
    return stats.studentized_range.sf(distinct / standard_error, len(mean_ranks), np.inf)[where]


def friedman_tukey(scores: pd.DataFrame) -> RankTest | None:
    """Run Friedman's test, then Tukey's on the ranks, both corrected for ties, as MATLAB's `multcompare` does.

    scikit-posthocs has no such test. Its `posthoc_nemenyi_friedman` is the same only without ties.

    Returns:
        None with fewer than `MIN_MODELS` or `MIN_PATIENTS`.
    """
    patients, models = scores.shape
    if models < MIN_MODELS or patients < MIN_PATIENTS:
        return None
    ranks = scores.rank(axis=1, ascending=False)
    mean_ranks = ranks.mean()
    # Ties lower the variance of a patient's ranks. Nemenyi's test takes the variance of untied ones.
    standard_error = np.sqrt(ranks.var(axis=1).mean() / patients)
    if not standard_error:  # every patient ties all the models
        ones = {model: dict.fromkeys(scores.columns, 1.0) for model in scores.columns}
        return RankTest(mean_ranks.to_dict(), chi2=0, p=1, tukey_p=ones, critical_difference=0)
    friedman = stats.friedmanchisquare(*scores.to_numpy().T)
    tukey_p = _tukey_p(mean_ranks.to_numpy(), standard_error)
    return RankTest(
        mean_ranks.to_dict(),
        chi2=float(friedman.statistic),
        p=float(friedman.pvalue),
        tukey_p=pd.DataFrame(tukey_p, index=scores.columns, columns=scores.columns).to_dict(),
        critical_difference=standard_error * stats.studentized_range.isf(ALPHA, models, np.inf),
    )


def rank_stability(ranks: pd.DataFrame) -> pd.DataFrame:
    """Resample the patients to see how stable a ranking is.

    Args:
        ranks: Each model's rank within each patient, (patients, models).

    Returns:
        For each model, the share of resamples in which its mean rank is the best (`first_share`, split among ties),
        and the 95% range of its place (`rank_low` and `rank_high`).
    """
    mean_ranks = resampled_means(ranks).round(RANK_DECIMALS)
    best_places = mean_ranks.rank(axis=1, method="min")
    worst_places = mean_ranks.rank(axis=1, method="max")
    is_first = best_places == 1
    return pd.DataFrame(
        {
            "first_share": is_first.div(is_first.sum(axis=1), axis=0).mean(),
            "rank_low": best_places.quantile(ALPHA / 2, interpolation="lower").astype(int),
            "rank_high": worst_places.quantile(1 - ALPHA / 2, interpolation="higher").astype(int),
        }
    )
