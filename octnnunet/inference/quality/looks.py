"""How a structure looks, and how far that is from the training cases."""

import math
from collections.abc import Sequence

import numpy as np

from octnnunet.imaging.boxes import Box
from octnnunet.imaging.masks import with_neighbours
from octnnunet.inference.quality.lattice import Lattice
from octnnunet.schema.calibration import Looks, Norm

THICK = 2.5  # neighbours that are this many times as far apart as the nearest say little of a border
TINY = 1e-3
LEAST_SPREAD = {
    "volume": 0.1, "edge": 0.01, "form": 0.04, "intensity": 0.06, "contrast": 0.08, "sharpness": 0.08,
    "graininess": 0.08,
}  # fmt: skip
"""Smaller differences mean nothing, however alike the training cases are."""
FEW_CASES = 8  # with fewer, a small spread may well be chance


def _steps(values: np.ndarray, axis: int) -> np.ndarray:
    """The difference between neighbours along an axis, which comes first in the result."""
    turned = values.swapaxes(0, axis)
    return turned[1:] ^ turned[:-1] if values.dtype == bool else np.abs(turned[1:] - turned[:-1])


def _shape(mask: np.ndarray, borders: Sequence[np.ndarray], lattice: Lattice, content: Box) -> dict[str, list[float]]:
    planes = np.count_nonzero(mask, axis=2)
    profiles = [planes.sum(1), planes.sum(0), np.count_nonzero(mask, axis=(0, 1))]
    points = int(planes.sum())
    cubic_mm = points * lattice.spacing.prod()
    faces = lattice.spacing.prod() / lattice.spacing
    surface = 0.0
    on_edge = 0.0
    widths = []
    for axis, profile in enumerate(profiles):
        positions = lattice.positions(axis)
        step = lattice.step[axis]
        is_outermost = (positions < content.start[axis] + step) | (positions >= content.end[axis] - step)
        on_edge += profile[is_outermost].sum() * faces[axis]
        surface += np.count_nonzero(borders[axis]) * faces[axis]
        indices = np.arange(len(profile))
        variance = profile @ (indices - profile @ indices / points) ** 2 / points
        widths.append(math.sqrt(variance + 1 / 12) * lattice.spacing[axis])  # a point stands for its whole cell
    surface += on_edge
    side = math.cbrt(cubic_mm)
    return {
        "volume": [math.log(cubic_mm / 1000)],
        "edge": [on_edge / surface],
        "form": [math.log(surface / side**2), *(math.log(width / side) for width in widths)],
    }


def _appearance(
    mask: np.ndarray, borders: Sequence[np.ndarray], channels: np.ndarray, spacing: np.ndarray
) -> dict[str, list[float]]:
    axes = np.flatnonzero(spacing < THICK * spacing.min()).tolist()
    ring = with_neighbours(mask, np.logical_or, axes) ^ mask
    border_points = sum(np.count_nonzero(borders[axis]) for axis in axes)
    looks: dict[str, list[float]] = {"intensity": [], "contrast": [], "sharpness": [], "graininess": []}
    for channel in channels:
        deviation = channel.std() + TINY
        inside = channel[mask]
        around = channel[ring] if border_points else inside
        looks["contrast"].append((inside.mean() - around.mean()) / deviation)
        looks["intensity"] += [inside.mean(), around.mean(), math.log(inside.std() / deviation + 0.02)]
        steps = {axis: _steps(channel, axis) for axis in axes}
        usual_step = sum(step.sum() for step in steps.values()) / (len(axes) * channel.size) + TINY
        border_step = sum(step[borders[axis]].sum() for axis, step in steps.items()) / max(border_points, 1) + TINY
        looks["sharpness"].append(math.log(border_step / usual_step))
        looks["graininess"].append(math.log(usual_step / deviation))
    return looks


def measure_looks(mask: np.ndarray, volume: np.ndarray, lattice: Lattice, content: Box) -> Looks:
    """Measure one structure.

    Args:
        mask: The lattice's points that lie in it. There must be some.
        volume: The whole preprocessed scan, (C, D, H, W).
        lattice: Where it is examined.
        content: The scan without its padding.
    """
    borders = [_steps(mask, axis) for axis in range(3)]
    appearance = _appearance(mask, borders, lattice.sample(volume), lattice.spacing)
    return Looks(**_shape(mask, borders, lattice, content), **appearance)


def _columns(looks: Sequence[Looks]) -> dict[str, np.ndarray]:
    return {name: np.array([getattr(one, name) for one in looks]) for name in LEAST_SPREAD}


def norm_of(looks: Sequence[Looks]) -> Norm:
    """Sum up how one structure looks in one or more cases."""
    columns = _columns(looks)
    mean = Looks(**{name: values.mean(0).tolist() for name, values in columns.items()})
    spread = Looks(**{name: values.std(0).tolist() for name, values in columns.items()})
    return Norm(mean=mean, spread=spread, cases=len(looks))


def pooled_norm(norms: Sequence[Norm]) -> Norm:
    """One norm from those of several folds. They share most of their cases, so these do not add up."""
    return Norm(
        mean=norm_of([norm.mean for norm in norms]).mean,
        spread=norm_of([norm.spread for norm in norms]).mean,
        cases=max(norm.cases for norm in norms),
    )


def deviations(looks: Looks, norm: Norm) -> dict[str, np.ndarray]:
    """By how many standard deviations each figure of `looks` exceeds the training cases' mean."""
    caution = math.sqrt(1 + FEW_CASES / norm.cases)
    result = {}
    for name, least in LEAST_SPREAD.items():
        spread = np.hypot(getattr(norm.spread, name), caution * least)
        result[name] = np.subtract(getattr(looks, name), getattr(norm.mean, name)) / spread
    return result
