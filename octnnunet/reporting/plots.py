"""What the reports' charts share."""

from collections.abc import Collection, Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

WIDTH = 11  # inches
MAX_DRAWN_DOTS = 200  # of one box. More are stored as a picture, to keep the page small.


def colour(index: int) -> tuple[float, float, float, float]:
    """Return the RGBA colour of the model, method or label with this index. Colours repeat after ten."""
    return matplotlib.colormaps["tab10"](index % 10)


def panels(
    rows: int, columns: int, height: float, width: float = WIDTH, sharey: bool = False
) -> tuple[Figure, np.ndarray]:
    """Make a figure and its axes, as (rows, columns). `height` is a row's and `width` the figure's, in inches."""
    figure = Figure(figsize=(width, rows * height + 0.4))
    return figure, figure.subplots(rows, columns, squeeze=False, sharey=sharey)


def box(axes: Axes, values: np.ndarray, position: float, index: int, width: float = 0.6, upright: bool = False) -> None:
    """Draw one box with its whiskers, and every value as a dot above it, in the colour of `index`."""
    axes.boxplot(
        values,
        positions=[position],
        widths=width,
        orientation="vertical" if upright else "horizontal",
        manage_ticks=False,
        patch_artist=True,
        showfliers=False,
        boxprops={"facecolor": (colour(index), 0.12), "edgecolor": "0.35", "linewidth": 0.8},
        whiskerprops={"color": "0.35", "linewidth": 0.8},
        capprops={"color": "0.35", "linewidth": 0.8},
        medianprops={"color": "black", "linewidth": 1.4, "zorder": 4},
    )
    spread = position + 0.4 * width * np.random.default_rng(0).uniform(-1, 1, len(values))
    x, y = (spread, values) if upright else (values, spread)
    is_crowded = len(values) > MAX_DRAWN_DOTS
    size = 2 if is_crowded else 9
    axes.scatter(x, y, s=size, color=colour(index), alpha=0.75, linewidths=0, zorder=3, rasterized=is_crowded)


def legend(figure: Figure, names: Sequence[str], only: Collection[str] | None = None) -> None:
    """Add a legend below the figure, of all `names` or `only` some. Each has the colour of its place in `names`."""
    colours = {name: colour(index) for index, name in enumerate(names) if only is None or name in only}
    marks = [Line2D([], [], color=rgba, marker="o", linestyle="") for rgba in colours.values()]
    figure.legend(marks, list(colours), loc="outside lower center", ncols=min(len(colours), 4))
