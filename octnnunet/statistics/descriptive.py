"""Means, quartiles, and whether the values look normal."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

PARTS = ("mean", "sd", "median", "q1", "q3", "shapiro_p")


def _figures(values: np.ndarray) -> list[float]:
    values = values[~np.isnan(values)]
    if not values.size:
        return [np.nan] * len(PARTS)
    sd = values.std(ddof=1) if len(values) > 1 else np.nan
    shapiro_p = stats.shapiro(values).pvalue if len(values) >= 3 and np.ptp(values) > 1e-9 else np.nan
    return [values.mean(), sd, *np.quantile(values, [0.5, 0.25, 0.75]), shapiro_p]


def describe(scores: pd.DataFrame) -> pd.DataFrame:
    """Sum up each column of `scores` as a row of `mean`, `sd`, `median`, `q1`, `q3` and `shapiro_p`.

    NaN is left out. Shapiro and Wilk's p is NaN for fewer than three values, or no spread.
    """
    return pd.DataFrame(map(_figures, scores.to_numpy(float).T), index=scores.columns, columns=PARTS)


def describe_groups(table: pd.DataFrame, keys: Sequence[str], names: Sequence[str]) -> pd.DataFrame:
    """Sum up some columns over the patients of each group. A patient's rows in a group are averaged first.

    Args:
        table: Has a column `patient`.
        keys: The columns that tell the groups apart. Groups are sorted by them, categories in their own order.
        names: The columns to sum up.

    Returns:
        A row for each group, with the `keys`, each name's figures as `NAME_mean` and so on, and `patients`.
    """
    by_patient = table.groupby([*keys, "patient"])[list(names)].mean()
    rows = []
    for group, patients in by_patient.reset_index().groupby(list(keys)):
        figures = [figure for name in names for figure in _figures(patients[name].to_numpy(float))]
        rows.append([*group, *figures, len(patients)])
    return pd.DataFrame(rows, columns=[*keys, *(f"{name}_{part}" for name in names for part in PARTS), "patients"])
