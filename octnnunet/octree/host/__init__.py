"""The `Backend` for numpy arrays: threaded Numba kernels."""

import numpy as xp

from octnnunet.octree.cells import Array
from octnnunet.octree.host.averaging import leaf_means, node_means
from octnnunet.octree.host.counting import class_counts
from octnnunet.octree.host.interpolation import refine
from octnnunet.octree.host.layout import expand, leaf_boxes, number_leaves
from octnnunet.octree.host.ranking import extremes, lowest_threshold

__all__ = [
    "adopt",
    "class_counts",
    "expand",
    "extremes",
    "leaf_boxes",
    "leaf_means",
    "lowest_threshold",
    "node_means",
    "number_leaves",
    "refine",
    "repeat",
    "xp",
]


def adopt(array: Array, like: xp.ndarray) -> xp.ndarray:
    """Make a tensor a numpy array. An array stays as it is."""
    return array if isinstance(array, xp.ndarray) else array.numpy(force=True)


def repeat(array: xp.ndarray, counts: xp.ndarray | int, axis: int, total: int | None = None) -> xp.ndarray:
    """Repeat as `numpy.repeat` does. The host has no use for `total`."""
    return array.repeat(counts, axis)
