"""The fidelity report's figures."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from octnnunet.evaluation.metrics import Metric
from octnnunet.fidelity.restoring import METHODS, RAW, WINDOWED, Compressor
from octnnunet.reporting import plots, slices

OCTREES = (RAW, WINDOWED)
PIXELS = 700  # across a slice
ORANGE = np.array([1, 0.45, 0])


def percent(footprint: float) -> str:
    """Format a footprint with no more digits than it has, as in "12.5%"."""
    return f"{100 * footprint:g}%"


def box_plots(patients: pd.DataFrame, metrics: Mapping[str, Metric]) -> Figure:
    """Draw a panel for each metric, with a box for each footprint and method, from `Measurements.by_patient`."""
    figure, grid = plots.panels(1, len(metrics), height=3.2)
    footprints = list(patients.index.unique("footprint"))
    middle = (len(METHODS) - 1) / 2
    for axes, (name, metric) in zip(grid[0], metrics.items(), strict=True):
        for (footprint, method), values in patients[name].groupby(["footprint", "method"]):
            index = METHODS.index(method)
            position = footprints.index(footprint) + 0.19 * (index - middle)
            if len(values) > 1:
                plots.box(axes, values.to_numpy(), position, index, width=0.16, upright=True)
            else:
                axes.scatter(position, values.item(), color=plots.colour(index))
        axes.set_xticks(range(len(footprints)), list(map(percent, footprints)))
        axes.set(title=metric.title, xlabel="Footprint")
        axes.grid(axis="y")
    plots.legend(figure, METHODS)
    return figure


def tau_curve(curve: pd.DataFrame, unit: str) -> Figure:
    """Draw each octree's τ against the footprint: the median over patients, within its quartiles."""
    figure, grid = plots.panels(1, 1, height=3, width=6)
    axes = grid[0, 0]
    for index, method in enumerate(OCTREES):
        patients = curve[curve["method"] == method].pivot_table("tau", index="patient", columns="footprint")
        q1, median, q3 = patients.quantile([0.25, 0.5, 0.75]).to_numpy()
        percentages = 100 * patients.columns
        axes.plot(percentages, median, ".-", color=plots.colour(index))
        axes.fill_between(percentages, q1, q3, color=plots.colour(index), alpha=0.2, linewidth=0)
    axes.set(xlabel="Footprint (%)", ylabel=f"τ ({unit})", xlim=(0, None), ylim=(0, None))
    axes.grid()
    plots.legend(figure, OCTREES)
    return figure


def _with_outlines(plane: slices.Plane, picture: np.ndarray, leaf_ids: np.ndarray) -> np.ndarray:
    picture = plane.enlarged(picture, PIXELS, least=3)
    lines = slices.edges(plane.enlarged(plane.of(leaf_ids), PIXELS, least=3))
    picture[lines] = 0.45 * picture[lines] + 0.55 * ORANGE
    return picture


def leaves(compressor: Compressor, footprint: float) -> Figure:
    """Draw three planes of a scan, beside the same restored from each octree with its leaves outlined."""
    figure, grid = plots.panels(len(slices.PLANES), 1 + len(OCTREES), height=3.5)
    scan_axes = np.argsort(compressor.axes)
    original = compressor.image.transpose(scan_axes)
    planes = slices.fullest_planes(compressor.classes.transpose(scan_axes) > 0, compressor.spacing)
    window = slices.display_window(original, planes)

    grid[0, 0].set_title("original", loc="center")
    for axes, plane, title in zip(grid[:, 0], planes, slices.plane_titles(compressor.geometry), strict=True):
        plane.show(axes, slices.grey(plane.of(original), window), original.shape)
        axes.set_ylabel(title)
    for column, method in enumerate(OCTREES, start=1):
        restored = compressor.restore(method, footprint)
        assert restored.grid is not None  # only downsampling has none
        volume = restored.image.transpose(scan_axes)
        leaf_ids = restored.grid.leaf_ids()[0].transpose(scan_axes)
        grid[0, column].set_title(method, loc="center")
        for axes, plane in zip(grid[:, column], planes, strict=True):
            picture = slices.grey(plane.of(volume), window)
            plane.show(axes, _with_outlines(plane, picture, leaf_ids), volume.shape)
    return figure
