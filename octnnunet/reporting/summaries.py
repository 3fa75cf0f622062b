"""Columns that sum up patients' values, all of a table in one form."""

from collections.abc import Mapping

import pandas as pd

from octnnunet.evaluation.metrics import Metric
from octnnunet.reporting.page import Columns
from octnnunet.reporting.wording import NOTHING
from octnnunet.statistics import ALPHA

MEANS = "Values are mean ± SD."
MEDIANS = "Values are median (quartiles)."
RULE = (
    f"A table gives means ± SD if the Shapiro-Wilk test rejected normality for none of its entries (p ≥ {ALPHA}), and "
    "else medians and quartiles."
)


def _cell(row: Mapping[str, float], name: str, digits: int, as_mean: bool) -> str:
    mean, sd, median, q1, q3 = (f"{row[f'{name}_{part}']:z.{digits}f}" for part in ("mean", "sd", "median", "q1", "q3"))
    if pd.isna(row[f"{name}_mean"]):
        return NOTHING
    if pd.isna(row[f"{name}_sd"]):  # one patient
        return mean
    return f"{mean} ± {sd}" if as_mean else f"{median} ({q1}, {q3})"


def summary_columns(table: pd.DataFrame, metrics: Mapping[str, Metric]) -> tuple[Columns, str]:
    """Word some metrics as means if every entry looks normal, and else as medians.

    Args:
        table: Has the columns of `describe` for each metric, after its name: `Dice_mean`, `Dice_sd` and so on.
        metrics: The title and the digits of each, by name.

    Returns:
        The cells by title, and a sentence for the caption that says which form they have.
    """
    spreads = table[[f"{name}_sd" for name in metrics]].to_numpy(float)
    normality = table[[f"{name}_shapiro_p" for name in metrics]].to_numpy(float)[pd.notna(spreads)]
    as_mean = bool((normality >= ALPHA).all())
    rows = table.to_dict("records")
    columns: Columns = {
        metric.title: [_cell(row, name, metric.digits, as_mean) for row in rows] for name, metric in metrics.items()
    }
    if not normality.size:
        return columns, ""
    return columns, MEANS if as_mean else MEDIANS
