"""The passes over memory that trees need. What a tree is and how it is split is written once, on top of them."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from octnnunet.octree import host
from octnnunet.octree.cells import Array, Shape


class Backend(Protocol):
    """What a kind of array must implement: see `host` and `device`. Results lie where the operands do."""

    xp: Any
    """numpy or torch, for the functions that both spell alike."""

    def adopt(self, array: Array, like: Array) -> Array:
        """Convert an array or a tensor to the kind of `like`, on its device."""

    def repeat(self, array: Array, counts: Array | int, axis: int, total: int | None = None) -> Array:
        """Repeat as `numpy.repeat` does. `total`, the sum of `counts`, spares a GPU from waiting to learn it."""

    def extremes(self, low: Array, high: Array, flat: bool) -> tuple[Array, Array]:
        """Find each cell's minimum of `low` and maximum of `high`, which are (D, H, W) volumes."""

    def lowest_threshold(self, parts: Sequence[Array], gains: np.ndarray, budget: int) -> float:
        """Find the lowest score such that the gains of all higher ones sum to `budget` at most.

        Args:
            parts: The scores of cells of width 2, 4 and 8.
            gains: The leaves that splitting each of those cells adds, as `cells.split_gains` gives them.
            budget: The leaves that may be added.
        """

    def number_leaves(self, levels: Array, shape: Shape, z_shift: int) -> tuple[Array, Array, Array, np.ndarray]:
        """Give every leaf a row.

        Args:
            levels: log2 of the leaf width in each cell, as (samples, *cells).
            shape: The volumes' (D, H, W).
            z_shift: 0 for a flat tree, else 1.

        Returns:
            Each cell's first row, the node table, each row's volume, and the first [node, row] of every run. A run is
            the leaves of one width in one sample. The totals follow the last run.
        """

    def expand(self, grid: Any, values: Array) -> Array:
        """Copy one value for each leaf to its voxels, as (samples, D, H, W)."""

    def leaf_boxes(self, grid: Any) -> Array:
        """Build the table that `OctreeGrid.boxes` returns."""

    def leaf_means(self, grid: Any, dense: Array) -> Array:
        """Average (samples, C, D, H, W) volumes over each leaf, as (leaves, C)."""

    def class_counts(self, grid: Any, labels: Array, classes: int) -> Array:
        """Build the table that `OctreeGrid.class_counts` returns."""

    def node_means(self, grid: Any, values: Array, order: Array) -> Array:
        """Average each node's rows of `values`, into the row that `order` gives the node."""

    def refine(self, grid: Any, coarse: Array, values: Array) -> Array:
        """Double the resolution of `coarse`, which has a voxel for each cell, to (samples, C, D, H, W).

        Voxels that are leaves take their rows of `values`. The rest are interpolated linearly.
        """


def backend_for(array: Array) -> Backend:
    """Choose the back end for a numpy array or a torch tensor."""
    if isinstance(array, np.ndarray):
        return host
    from octnnunet.octree import device  # it needs torch, which may be absent

    return device


def spread(cells: Array, shape: Sequence[int], flat: bool) -> Array:
    """Copy each cell's value to its children, which form a grid of `shape` on the last three axes."""
    split_axes = (-1, -2) if flat else (-1, -2, -3)
    for axis in split_axes:
        cells = backend_for(cells).repeat(cells, 2, axis)
    return cells[..., : shape[0], : shape[1], : shape[2]]
