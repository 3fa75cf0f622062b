"""The ranking, and how stable it is."""

import pandas as pd

from octnnunet.comparison.ranking import Comparison
from octnnunet.comparison.scores import Scores
from octnnunet.evaluation.metrics import METRICS
from octnnunet.reporting.page import Columns, Page
from octnnunet.reporting.wording import intervals, numbers
from octnnunet.statistics import ALPHA, MIN_PATIENTS
from octnnunet.statistics.resampling import resampled_means

SHOWN = ("Dice", "BorderDice", "HD95")


def _with_intervals(table: pd.DataFrame, patients: pd.DataFrame) -> pd.DataFrame:
    """Add the bootstrap's interval of each model's mean scores."""
    ends = resampled_means(patients[list(SHOWN)]).quantile([ALPHA / 2, 1 - ALPHA / 2])
    for name in SHOWN:
        table[f"{name}_low"], table[f"{name}_high"] = ends[name][table["model"]].to_numpy()
    return table


def _means(table: pd.DataFrame, name: str) -> list[str]:
    form = f".{METRICS[name].digits}f"
    means = numbers(table[name], form)
    if f"{name}_low" not in table:
        return means
    spans = intervals(table[f"{name}_low"], table[f"{name}_high"], form)
    return [f"{mean} ({span})" for mean, span in zip(means, spans, strict=True)]


def add(page: Page, comparison: Comparison, scores: Scores) -> None:
    """Add the table of models, the best first."""
    page.heading("Ranking")
    table = pd.DataFrame(map(dict, comparison.ranking))
    caption = "Means over patients and labels."
    if comparison.patients >= MIN_PATIENTS:
        table = _with_intervals(table, scores.by_patient())
        caption = "Means over patients and labels, with 95% bootstrap intervals."
    columns: Columns = {"Model": table["model"]}
    if len(table) > 1:
        columns = {"Rank": table["rank"], "Model": table["model"], "Mean rank": numbers(table["mean_rank"], ".2f")}
        caption += " Models are ordered by their mean rank on Dice and border Dice."
    columns |= {METRICS[name].title: _means(table, name) for name in SHOWN}
    columns["Missed structures"] = table["missed"]
    if table["first_share"].notna().all():
        columns["First in resamples"] = numbers(table["first_share"], ".0%")
        columns["95% range of rank"] = intervals(table["rank_low"], table["rank_high"], "d")
        caption += " The last two columns show how stable the ranking is when patients are resampled."
    page.table("ranking", table, columns, caption)
