"""Each label's scores and volumes, over all phases and in each."""

from collections.abc import Mapping, Sequence

import pandas as pd
from matplotlib.figure import Figure

from octnnunet.comparison.ranking import Comparison
from octnnunet.comparison.scores import Scores
from octnnunet.evaluation.metrics import METRICS, Metric
from octnnunet.reporting import plots
from octnnunet.reporting.page import Columns, Page
from octnnunet.reporting.summaries import summary_columns
from octnnunet.reporting.wording import BOXES
from octnnunet.statistics.descriptive import describe_groups

PLOTTED = ("Dice", "BorderDice", "HD95")
MAX_PLOTTED_LABELS = 12
VOLUMES = {
    "ml_pred": Metric("Volume (ml)", perfect=0, digits=1),
    "ml_ref": Metric("Reference (ml)", perfect=0, digits=1),
}


def _describe(rows: pd.DataFrame, keys: list[str], names: Sequence[str]) -> tuple[pd.DataFrame, Columns]:
    """Sum up the scores with these names for each group. Also return the columns that tell the groups apart."""
    table = describe_groups(rows, keys, names).join(rows.groupby(keys)["missed"].sum(), on=keys)
    return table, {name.title(): table[name] for name in (*keys, "patients")}


def _add_scores(page: Page, name: str, table: pd.DataFrame, keys: Columns, scores: Scores, caption: str) -> None:
    cells, form = summary_columns(table, {name: METRICS[name] for name in scores.metrics})
    page.table(name, table, keys | cells | {"Missed": table["missed"]}, f"{caption} {form}")


def _add_tables(page: Page, scores: Scores, models: list[str]) -> None:
    rows = scores.ordered(models)
    volumes = {name: metric for name, metric in VOLUMES.items() if rows[name].notna().all()}
    names = [*scores.metrics, *volumes]
    has_several_scans = rows["case"].nunique() > rows["patient"].nunique()
    averaged = ", each averaged over the patient's scans" if has_several_scans else ""
    table, keys = _describe(rows, ["label", "model"], names)
    _add_scores(page, "per_label", table, keys, scores, f"Patients' scores{averaged}.")
    if rows["phase"].nunique() > 1:
        by_phase = _describe(rows, ["label", "phase", "model"], names)
        _add_scores(page, "per_phase", *by_phase, scores, "Scores at end-diastole (ED) and at end-systole (ES).")
    if volumes:
        cells, form = summary_columns(table, volumes)
        data = table.filter(regex="^(label|model|ml_)")
        page.table("label_volumes", data, keys | cells, f"Patients' volumes{averaged}. {form}", folded="Volumes")


def _box_plots(by_label: Mapping[str, pd.DataFrame], models: Sequence[str]) -> Figure:
    figure, grid = plots.panels(len(by_label), len(PLOTTED), height=0.6 + 0.35 * len(models), sharey=True)
    positions = [-index for index in range(len(models))]  # the best at the top
    for row, (label, patients) in zip(grid, by_label.items(), strict=True):
        for axes, metric in zip(row, PLOTTED, strict=True):
            for index, model in enumerate(models):
                plots.box(axes, patients[metric, model].to_numpy(), positions[index], index)
            axes.set_title(f"{label}: {METRICS[metric].title}")
            axes.grid(axis="x")
    grid[0, 0].set_yticks(positions, models)
    return figure


def add(page: Page, comparison: Comparison, scores: Scores) -> None:
    """Add tables and box plots of each label's scores."""
    page.heading("Accuracy by label")
    _add_tables(page, scores, comparison.models)
    if len(scores.labels) <= MAX_PLOTTED_LABELS:
        plotted = {label: scores.by_patient(label) for label in scores.labels}
    else:
        plotted = {"All labels": scores.by_patient()}
    page.figure("box_plots", lambda: _box_plots(plotted, comparison.models), f"Scores by label. {BOXES}")
