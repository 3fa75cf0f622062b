"""What the trained models are, and what their accuracy cost."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from octnnunet.comparison.ranking import Comparison, Standing
from octnnunet.comparison.scores import Scores
from octnnunet.reporting import plots
from octnnunet.reporting.page import Columns, Page
from octnnunet.reporting.wording import NOTHING, listed, numbers
from octnnunet.textfiles.tables import Row

SETTINGS = {
    "model": "Model",
    "networks": "Networks",
    "folds": "Folds",
    "seeds": "Seeds",
    "steps": "Steps a fold",
}
MEASURED = {
    "prediction_seconds": "Seconds to predict a scan",
    "training_minutes": "Minutes to train a fold",
    "step_memory_mb": "Memory of a step (MB)",
}


def _median(values: Iterable[float | None]) -> float:
    known = [value for value in values if value is not None]
    return float(np.median(known)) if known else np.nan


def _distinct(values: Iterable[object]) -> str:
    return ", ".join(dict.fromkeys(map(str, values))) or NOTHING


def _hardware(model: str, scores: Scores) -> str:
    return _distinct(run.hardware or "unrecorded hardware" for run in scores.runs[model])


def _row(standing: Standing, scores: Scores) -> Row:
    runs = scores.runs[standing.model]
    return {
        "model": standing.model,
        "BorderDice": standing.BorderDice,
        "folds": len(runs),
        "networks": "; ".join(dict.fromkeys(run.describe_networks() for run in runs)),
        "footprint": _distinct(f"{run.settings.footprint:.1%}" for run in runs),
        "scout": _distinct(f"{run.settings.scout.footprint:.1%}" for run in runs if run.settings.scout),
        "fvd": _distinct(run.settings.architecture.fvd for run in runs),
        "seeds": _distinct(run.schedule.seed for run in runs),
        "steps": round(_median(run.history[-1].steps for run in runs)),
        "prediction_seconds": _median(case.seconds for case in scores.cases[standing.model]),
        "training_minutes": _median(run.history[-1].seconds for run in runs) / 60,
        "step_memory_mb": 1024 * _median(epoch.step_memory_gb for run in runs for epoch in run.history),
        "hardware": _hardware(standing.model, scores),
    }


def _add_table(page: Page, table: pd.DataFrame, scores: Scores) -> None:
    columns: Columns = {title: table[name] for name, title in SETTINGS.items()}
    for name, title in MEASURED.items():
        columns[title] = numbers(table[name], ",.0f" if name == "step_memory_mb" else ".2f")
    machines = list(dict.fromkeys(_hardware(model, scores) for model in scores.runs))
    if len(machines) > 1:
        columns["Hardware"] = table["hardware"]
        page.note("The models ran on different hardware, so their times cannot be compared.")
    caption = (
        f"Medians, measured during the runs on {listed(machines)}. Prediction is from file to file with one fold. "
        "Memory is what a training step adds to that of the idle process."
    )
    page.table("costs", table, columns, caption)


def _plot(table: pd.DataFrame, models: Sequence[str]) -> Figure:
    measured = [name for name in MEASURED if table[name].notna().any()]
    width = plots.WIDTH * len(measured) / len(MEASURED)
    figure, grid = plots.panels(1, len(measured), height=3, width=width, sharey=True)
    colours = [plots.colour(models.index(model)) for model in table["model"]]
    for axes, name in zip(grid[0], measured, strict=True):
        axes.scatter(table[name], table["BorderDice"], color=colours)
        axes.set(xlabel=MEASURED[name], xlim=(0, 1.1 * table[name].max() or 1))
        axes.grid()
    grid[0, 0].set_ylabel("Mean border Dice")
    plots.legend(figure, models, only=set(table["model"]))
    return figure


def add(page: Page, comparison: Comparison, scores: Scores) -> None:
    """Add the settings, time and memory of the models that were trained here."""
    if scores.is_test:  # they are measured in training and validation
        return
    page.heading("Time and memory")
    supplied = [model for model in comparison.models if model not in scores.runs]
    if supplied:
        page.paragraph(f"Time and memory are not known for {listed(supplied)}, whose predictions were made elsewhere.")
    if not scores.runs:
        return
    table = pd.DataFrame(_row(standing, scores) for standing in comparison.ranking if standing.model in scores.runs)
    _add_table(page, table, scores)
    if len(table) == 1:
        return
    page.figure(
        "accuracy_and_cost", lambda: _plot(table, comparison.models), "Accuracy against measured time and memory."
    )
