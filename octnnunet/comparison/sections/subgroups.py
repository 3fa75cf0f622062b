"""Scores by fold, and by the groups that the table of patients gives."""

import pandas as pd
from matplotlib.figure import Figure

from octnnunet.comparison.cohort import NOT_GIVEN, SEVERAL, groups_of
from octnnunet.comparison.ranking import Comparison
from octnnunet.comparison.scores import Scores
from octnnunet.evaluation.metrics import METRICS
from octnnunet.reporting import plots
from octnnunet.reporting.page import Columns, Page
from octnnunet.reporting.summaries import summary_columns
from octnnunet.reporting.wording import BOXES, p_value
from octnnunet.statistics.correction import holm
from octnnunet.statistics.descriptive import describe_groups
from octnnunet.statistics.groups import MIN_GROUP, kruskal_wallis

SHOWN = {name: METRICS[name] for name in ("Dice", "BorderDice", "HD95")}
PLOTTED = ("Dice", "BorderDice")

type Groups = dict[str, pd.Series]
"""Each patient's group, by characteristic."""


def add_folds(page: Page, comparison: Comparison, scores: Scores) -> None:
    """Add each fold's scores, if there are several."""
    if len(scores.folds) < 2:
        return
    table = describe_groups(scores.ordered(comparison.models), ["model", "fold"], scores.metrics)
    cells, form = summary_columns(table, SHOWN)
    columns: Columns = {"Model": table["model"], "Fold": table["fold"], "Patients": table["patients"]}
    page.heading("Results by fold")
    page.table("per_fold", table, columns | cells, f"Each fold's validation patients, averaged over labels. {form}")


def _subgroup_table(scores: Scores, models: list[str], groups: Groups) -> pd.DataFrame:
    rows = scores.ordered(models)
    dice = scores.by_patient()["Dice"]
    tables = {}
    p_values = {}
    for title, group_of in groups.items():
        grouped = rows.join(group_of.rename("group"), on="patient")
        tables[title] = describe_groups(grouped, ["model", "group"], scores.metrics)
        tested = group_of[~group_of.isin([NOT_GIVEN, SEVERAL])]
        for model in models:
            p_values[title, model] = kruskal_wallis(values.to_numpy() for _, values in dice[model].groupby(tested))
    tests = pd.Series(p_values, name="p_kruskal").dropna().to_frame()
    tests["p_holm"] = holm(list(tests["p_kruskal"]))
    table = pd.concat(tables, names=["characteristic"]).reset_index("characteristic")
    return table.join(tests, on=["characteristic", "model"])


def _plot(patients: pd.DataFrame, model: str, groups: Groups) -> Figure:
    boxes = [
        (index, f"{title}: {group} (n = {len(members)})", members)
        for index, (title, group_of) in enumerate(groups.items())
        for group, members in patients.groupby(group_of)
    ]
    positions = [-place - 0.5 * index for place, (index, _, _) in enumerate(boxes)]
    figure, grid = plots.panels(1, len(PLOTTED), height=0.4 + 0.3 * len(boxes), sharey=True)
    for axes, metric in zip(grid[0], PLOTTED, strict=True):
        for position, (_, _, members) in zip(positions, boxes, strict=True):
            plots.box(axes, members[metric, model].to_numpy(), position, index=0)
        axes.set_xlabel(METRICS[metric].title)
        axes.grid(axis="x")
    grid[0, 0].set_yticks(positions, [name for _, name, _ in boxes])
    return figure


def add(page: Page, comparison: Comparison, scores: Scores) -> None:
    """Add the scores of each group of patients, for each column of their table that has several."""
    groups = {title: groups_of(values) for title, values in scores.characteristics.items()}
    groups = {title: group_of for title, group_of in groups.items() if len(set(group_of) - {NOT_GIVEN}) > 1}
    if not groups:
        return
    table = _subgroup_table(scores, comparison.models, groups)
    cells, form = summary_columns(table, SHOWN)
    columns: Columns = {name.title(): table[name] for name in ("characteristic", "model", "group", "patients")}
    columns |= cells
    repeated = table.duplicated(["characteristic", "model"])
    columns["p (Holm)"] = table["p_holm"].map(p_value).mask(repeated, "")
    page.heading("Results by subgroup")
    page.table(
        "subgroups",
        table,
        columns,
        f"Patients' scores, averaged over labels. {form} Numbers are split at their median. The exploratory p is of "
        f"the Kruskal-Wallis test on Dice between the known groups of at least {MIN_GROUP} patients, corrected over "
        "the table.",
    )
    model = comparison.models[0]
    caption = f"Scores of {model} by subgroup. {BOXES}"
    page.figure("subgroups", lambda: _plot(scores.by_patient(), model, groups), caption)
