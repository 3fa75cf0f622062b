"""How well a case's labels survive in an octree, found without building the tree."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from octnnunet.imaging.masks import count_classes
from octnnunet.octree.scores import extremes_by_width

CHUNK = 1 << 21  # voxels or counts that are held at once


class _Outvoted(NamedTuple):
    """The voxels that cells of one width would lose as leaves, with an entry for each cell and losing class."""

    cells: np.ndarray
    """The cell's z, y and x among those of that width, as (entries, 3)."""
    losers: np.ndarray
    winners: np.ndarray
    voxels: np.ndarray


def _count_in_cells(classes: np.ndarray, cells: np.ndarray, sides: Sequence[int], kinds: int) -> np.ndarray:
    """The voxels of each class in these cells, as (cells, kinds). Cells at the edge are cut short."""
    z, y, x = (cell[:, None] * side + np.arange(side) for cell, side in zip(cells.T, sides, strict=True))
    z, y, x = z[:, :, None, None], y[:, None, :, None], x[:, None, None, :]
    depth, height, width = classes.shape
    voxels = classes[z.clip(max=depth - 1), y.clip(max=height - 1), x.clip(max=width - 1)]
    inside = (z < depth) & (y < height) & (x < width)
    places = voxels + kinds * np.arange(len(cells))[:, None, None, None]
    return np.bincount(places[inside], minlength=len(cells) * kinds).reshape(-1, kinds)


def _outvoted(classes: np.ndarray, mixed: np.ndarray, sides: Sequence[int], kinds: int) -> _Outvoted:
    """Of the `mixed` cells, which hold several classes. No other can lose a voxel."""
    chunks = 1 + len(mixed) * max(kinds, math.prod(sides)) // CHUNK
    parts = []
    for cells in np.array_split(mixed, chunks):
        counts = _count_in_cells(classes, cells, sides, kinds)
        winners = counts.argmax(1)
        counts[np.arange(len(cells)), winners] = 0
        rows, losers = counts.nonzero()
        parts.append((cells[rows], losers, winners[rows], counts[rows, losers]))
    return _Outvoted(*map(np.concatenate, zip(*parts, strict=True)))


class RestoredDice:
    """The mean Dice of a case's structures after each leaf takes its most common class.

    Args:
        classes: The class of each voxel, (D, H, W).
        flat: Whether leaves are one slice thick.
    """

    def __init__(self, classes: np.ndarray, flat: bool) -> None:
        self._flat = flat
        kinds = int(classes.max()) + 1
        self._sizes = count_classes(classes)[1:kinds]
        self._outvoted = []
        for level, (lowest, highest) in enumerate(extremes_by_width(classes.astype(np.float32), flat), start=1):
            width = 1 << level
            sides = (1 if flat else width), width, width
            self._outvoted.append(_outvoted(classes, np.argwhere(lowest != highest), sides, kinds))

    def at(self, scores: Sequence[np.ndarray], tau: float) -> float:
        """For the tree in which a cell splits if its score exceeds `tau`. `scores` are for widths 2, 4 and 8."""
        kinds = len(self._sizes) + 1
        lost = np.zeros(kinds)
        gained = np.zeros(kinds)
        for level, (cells, losers, winners, voxels) in enumerate(self._outvoted):
            z, y, x = cells.T
            is_leaf = scores[level][z, y, x] <= tau
            if level + 1 < len(scores):
                parent_scores = scores[level + 1][z if self._flat else z >> 1, y >> 1, x >> 1]
                is_leaf &= parent_scores > tau
            lost += np.bincount(losers, voxels * is_leaf, kinds)
            gained += np.bincount(winners, voxels * is_leaf, kinds)
        present = self._sizes > 0
        kept = (self._sizes - lost[1:])[present]
        wrong = (lost[1:] + gained[1:])[present]
        return float(np.mean(2 * kept / (2 * kept + wrong)))
