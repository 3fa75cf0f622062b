"""A measurement against its reference: on the line of identity, and as Bland and Altman draw it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from octnnunet.reporting import plots
from octnnunet.reporting.wording import number

REFERENCE = "(reference)"
MAX_COLUMNS = 3
MARGIN = 0.07  # of the values' range, around them
DOT_SIZE = 10
LINES = {"upper_limit": ("+1.96 SD", 1), "bias": ("Bias", 0), "lower_limit": ("−1.96 SD", -1)}
"""Each line's name, and the side of the bias that it lies on."""
LINE_SPACING = 0.09  # of a panel's height, between the lines' names


@dataclass(frozen=True)
class Panel:
    """One model's agreement in one quantity. All models' panels of a quantity get the same scales."""

    label: str
    quantity: str
    """Its title, with the unit."""
    model: str
    index: int
    """Of the model's colour."""
    values: pd.DataFrame
    """A row for each patient, and a column for the `REFERENCE` and each model."""
    figures: pd.DataFrame
    """A row of `agreement` for each model."""

    @property
    def span(self) -> tuple[float, float]:
        """The range of the axes that show the quantity itself."""
        low, high = self.values.min(axis=None), self.values.max(axis=None)
        margin = MARGIN * (high - low) or 1
        return low - margin, high + margin

    @property
    def title(self) -> str:
        """The model, the label and the concordance."""
        return f"{self.model}\n{self.label}, CCC {number(self.figures.loc[self.model, 'ccc'], '.3f')}"


def _draw_against_reference(axes: Axes, panel: Panel) -> None:
    axes.plot(panel.span, panel.span, color="grey", linewidth=0.8, zorder=0)
    axes.scatter(panel.values[REFERENCE], panel.values[panel.model], s=DOT_SIZE, color=plots.colour(panel.index))
    axes.set(xlabel=f"Reference {panel.quantity}", ylabel=f"Predicted {panel.quantity}")
    axes.set(xlim=panel.span, ylim=panel.span)


def _draw_bland_altman(axes: Axes, panel: Panel) -> None:
    truth = panel.values[REFERENCE]
    predicted = panel.values[panel.model]
    axes.scatter((truth + predicted) / 2, predicted - truth, s=DOT_SIZE, color=plots.colour(panel.index))
    largest_difference = panel.values.sub(truth, axis=0).abs().max(axis=None)
    widest_limit = panel.figures[list(LINES)].abs().max(axis=None)
    reach = 1.1 * max(largest_difference, widest_limit) or 1
    axes.axhline(0, color="0.85", linewidth=0.6, zorder=0)
    figures = panel.figures.loc[panel.model]
    for line, (name, side) in LINES.items():
        axes.axhline(figures[line], color="grey", linewidth=0.8, linestyle="--" if side else "-", zorder=0)
        distance = max(abs(figures[line] - figures["bias"]), 2 * reach * LINE_SPACING)
        text = f"{name}: {figures[line]:+z.1f}".replace("-", "−")
        height = figures["bias"] + side * distance
        axes.text(1.02, height, text, transform=axes.get_yaxis_transform(), va="center", fontsize=8)
    axes.set(xlabel=f"Mean of both, {panel.quantity}", ylabel=f"Predicted − reference\n{panel.quantity}")
    axes.set(xlim=panel.span, ylim=(-reach, reach))


def plot_agreement(panels: Sequence[Panel], with_identity: bool) -> Figure:
    """Draw a Bland-Altman plot for each panel and, `with_identity`, the values against each other above it."""
    drawings = [_draw_against_reference, _draw_bland_altman] if with_identity else [_draw_bland_altman]
    columns = 2 if len(panels) == 4 else min(len(panels), MAX_COLUMNS)
    rows = len(drawings) * math.ceil(len(panels) / columns)
    figure, grid = plots.panels(rows, columns, height=2.4, width=min(plots.WIDTH, 4.5 * columns))
    figure.set_layout_engine("constrained", wspace=0.05)
    for place, panel in enumerate(panels):
        row, column = divmod(place, columns)
        stack = grid[len(drawings) * row : len(drawings) * (row + 1), column]
        stack[0].set_title(panel.title)
        for axes, draw in zip(stack, drawings, strict=True):
            draw(axes, panel)
    for axes in grid.flat:
        if not axes.has_data():
            axes.set_visible(False)
    return figure
