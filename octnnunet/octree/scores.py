"""Split scores: how much each cell wants to be divided."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from octnnunet.errors import InputError
from octnnunet.octree.backend import backend_for
from octnnunet.octree.cells import DEPTH, Array

SplitScore = Callable[[Array, bool], Sequence[Array]]
"""Takes a (C, D, H, W) volume and whether the tree is flat; returns the scores of its cells of width 2, 4 and 8."""


def extremes_by_width(volume: Array, flat: bool, widths: int = DEPTH) -> list[tuple[Array, Array]]:
    """Find the minima and maxima of a (D, H, W) volume over cells 2, 4 and 8 voxels wide, or the first `widths`."""
    low = high = volume
    pyramid = []
    for _ in range(widths):
        low, high = backend_for(volume).extremes(low, high, flat)
        pyramid.append((low, high))
    return pyramid


@dataclass(frozen=True)
class IntensityRange:
    """Scores a cell by its maximum minus its minimum, in the channel where that is largest.

    Args:
        window: The intensities that count in full: one (low, high) pair, or one for each channel.
        outside: The weight of differences outside the window.
    """

    window: Sequence[float] | Sequence[Sequence[float]] = (-np.inf, np.inf)
    outside: float = 0

    def _range(self, low: Array, high: Array, window: list[float]) -> Array:
        """Score cells by their extremes, and overwrite those: fresh memory would cost more than the arithmetic."""
        xp = backend_for(low).xp
        unwindowed = (high - low) * self.outside if self.outside else None
        if np.isfinite(window).any():
            xp.clip(low, *window, out=low)
            xp.clip(high, *window, out=high)
        high -= low
        if unwindowed is not None:
            high *= 1 - self.outside
            high += unwindowed
        return high

    def __call__(self, volume: Array, flat: bool) -> list[Array]:
        """Score the cells of width 2, 4 and 8 of a (C, D, H, W) volume."""
        windows = np.broadcast_to(self.window, (len(volume), 2))
        if not (windows[:, 0] <= windows[:, 1]).all():
            raise InputError(f"A window is (low, high), got {self.window}.")
        xp = backend_for(volume).xp
        scores: list[Array] = []
        for channel, window in zip(volume, windows.tolist(), strict=True):
            ranges = [self._range(low, high, window) for low, high in extremes_by_width(channel, flat)]
            if scores:
                ranges = [xp.maximum(best, own) for best, own in zip(scores, ranges, strict=True)]
            scores = ranges
        return scores


@dataclass(frozen=True, eq=False)
class VoxelPriority:
    """Scores a cell by the largest value that a (D, H, W) map, a model's doubt for example, takes in it."""

    priority: Array

    def __call__(self, volume: Array, flat: bool) -> list[Array]:
        """Score the cells of width 2, 4 and 8. Of the (C, D, H, W) volume only the shape matters."""
        if self.priority.shape != volume.shape[1:]:
            raise InputError(f"The priority map has shape {self.priority.shape}, the volume {volume.shape[1:]}.")
        xp = backend_for(self.priority).xp
        priority = xp.asarray(self.priority, dtype=xp.float32)
        return [high for _, high in extremes_by_width(priority, flat)]
