"""From cell scores to a tree's shape, at a tolerance or a footprint."""

import math
from collections.abc import Sequence
from decimal import ROUND_CEILING, Context

from octnnunet.errors import InputError
from octnnunet.octree.backend import backend_for, spread
from octnnunet.octree.cells import DEPTH, Array, Shape, halved, smallest_footprint, split_gains
from octnnunet.octree.scores import IntensityRange, SplitScore


def levels_from_splits(splits: Sequence[Array], flat: bool) -> Array:
    """Find log2 of the leaf width in each 2-wide cell, given masks of the cells of width 2, 4 and 8 that split."""
    xp = backend_for(splits[0]).xp
    levels = xp.full_like(splits[-1], DEPTH, dtype=xp.uint8)
    for level in range(DEPTH, 0, -1):
        splitting = splits[level - 1] & (levels == level)  # a cell splits only if its parent did
        levels -= splitting.view(xp.uint8)
        if level > 1:
            levels = spread(levels, splits[level - 2].shape, flat)
    return levels


class Splitter:
    """One volume's cell scores, and the trees that they allow. A cell splits when its score exceeds the tolerance τ.

    Args:
        volume: (C, D, H, W), as a numpy array or as a tensor on a GPU.
        score: By default the intensity range.
        flat: Whether only the last two axes split.
    """

    def __init__(self, volume: Array, *, score: SplitScore | None = None, flat: bool = False) -> None:
        self.shape: Shape = (volume.shape[1], volume.shape[2], volume.shape[3])
        self.flat = flat
        score = score or IntensityRange()
        self.scores = list(score(volume, flat))
        expected = [halved(self.shape, flat, level + 1) for level in range(DEPTH)]
        shapes = [tuple(scores.shape) for scores in self.scores]
        if shapes != expected:
            raise InputError(f"The split score returned shapes {shapes}, expected {expected}.")
        self._unsplit_leaves = math.prod(expected[-1])

    @property
    def smallest_footprint(self) -> float:
        """Leaves ÷ voxels of the tree in which no cell splits."""
        return smallest_footprint(self.shape, self.flat)

    def footprint_at(self, tau: float, poolings: int = 0) -> float:
        """Compute leaves ÷ voxels of the tree at `tau`, after a number of `poolings`."""
        gains = split_gains(self.shape, self.flat)
        leaves = self._unsplit_leaves
        end = len(gains)
        for scores in reversed(self.scores[poolings:]):
            start = end - math.prod(scores.shape)
            own_gains = backend_for(scores).adopt(gains[start:end], scores)
            leaves += int((own_gains * (scores.ravel() > tau)).sum())
            end = start
        return leaves / math.prod(halved(self.shape, self.flat, poolings))

    def tau_for(self, footprint: float) -> float:
        """Find the lowest τ whose tree stays within `footprint`; -inf if every cell may split.

        Raises:
            InputError: `footprint` is above 1, or below `smallest_footprint`.
        """
        if not 0 < footprint <= 1:
            raise InputError(f"A footprint is a fraction in (0, 1], got {footprint}.")
        if footprint == 1:
            return -math.inf
        most_leaves = math.floor(footprint * math.prod(self.shape) + 1e-6)  # so that rounding costs no leaf
        spare = most_leaves - self._unsplit_leaves
        if spare < 0:
            # Rounded up, so that the value in the message is itself accepted.
            least = Context(prec=3, rounding=ROUND_CEILING).create_decimal(str(self.smallest_footprint))
            raise InputError(
                f"A volume of shape {self.shape} needs a footprint of at least {float(least):g}, got {footprint}."
            )
        gains = split_gains(self.shape, self.flat)
        return backend_for(self.scores[0]).lowest_threshold(self.scores, gains, spare)

    def levels(self, tau: float) -> Array:
        """Find log2 of the leaf width in each cell of the tree at `tau`, which is what `OctreeGrid` takes."""
        return levels_from_splits([scores > tau for scores in self.scores], self.flat)
