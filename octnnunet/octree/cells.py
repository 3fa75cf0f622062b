"""Cells: the 2×2×2 boxes that tile a volume, or 1×2×2 in a flat tree. The last on each axis may be cut short.

A *node* is a leaf wider than a voxel, or a cell that split into single voxels. Nodes and rows are ordered
widest first, then by sample, then block by block, which keeps neighbours close in memory.

A leaf's *level* is log2 of its width. `z_shift` is log2 of a cell's thickness: 0 in a flat tree, else 1.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

DEPTH = 3  # leaves are 1, 2, 4 or 8 voxels wide
BLOCK = 4  # cells along each side of a block
SAMPLE, Z, Y, X, LEVEL, ROW = range(6)  # columns of the node table

Shape = tuple[int, int, int]
Array = Any
"""A numpy array, or a torch tensor where a tree is built on a GPU."""


def halved(shape: Sequence[int], flat: bool, times: int = 1) -> Shape:
    """Halve a (D, H, W) shape several `times`, rounding up. A `flat` tree keeps the first axis."""
    depth, height, width = shape
    step = 1 << times
    if not flat:
        depth = -(-depth // step)
    return depth, -(-height // step), -(-width // step)


def smallest_footprint(shape: Sequence[int], flat: bool) -> float:
    """Leaves ÷ voxels of a tree over a (D, H, W) volume in which no cell splits. No tree has fewer leaves."""
    return math.prod(halved(shape, flat, DEPTH)) / math.prod(shape)


def sibling_index(z: Array, y: Array, x: Array, z_shift: int, height: int, width: int) -> Array:
    """Find a voxel's place among the voxels of its cell, in a volume of this `height` and `width`."""
    cell_height = 1 + ((y | 1) < height)
    cell_width = 1 + ((x | 1) < width)
    return ((z & z_shift) * cell_height + (y & 1)) * cell_width + (x & 1)


@lru_cache(maxsize=2)
def split_gains(shape: Shape, flat: bool) -> np.ndarray:
    """Count the leaves that splitting adds, for every cell of width 2, then 4, then 8."""
    gains = []
    for level in range(DEPTH):
        depth, height, width = halved(shape, flat, level)
        along_z = np.ones(depth, np.uint8) if flat else _children_along(depth)
        children = along_z[:, None, None] * _children_along(height)[:, None] * _children_along(width)
        gains.append(children.ravel() - np.uint8(1))
    return np.concatenate(gains)


def _children_along(size: int) -> np.ndarray:
    """Count each cell's children along an axis that has `size` of them: 2, or 1 in a last cell that is cut short."""
    return np.minimum(size - np.arange(0, size, 2), 2).astype(np.uint8)
