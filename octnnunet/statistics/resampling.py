"""The bootstrap over patients."""

import warnings

import numpy as np
import pandas as pd
from scipy import stats

from octnnunet.statistics import RESAMPLES, SEED


def resampled_means(scores: pd.DataFrame) -> pd.DataFrame:
    """Compute each model's mean over resampled patients, as (resamples, models).

    All models get the same patients, so differences between them are paired.
    """
    with warnings.catch_warnings(action="ignore", category=stats.DegenerateDataWarning):
        result = stats.bootstrap(
            [scores.to_numpy().T], np.mean, n_resamples=RESAMPLES, batch=500, axis=-1, method="percentile", rng=SEED
        )
    return pd.DataFrame(result.bootstrap_distribution.T, columns=scores.columns)
