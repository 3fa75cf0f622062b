"""Counting each leaf's voxels by class, in one pass however many classes there are."""

from typing import Any

import numpy as np
from numba import prange

from octnnunet.octree.cells import DEPTH
from octnnunet.octree.host.layout import sibling_index
from octnnunet.octree.jit import inner, int64, threaded, uint64

SLAB = 1 << DEPTH  # planes: no leaf lies in two slabs, so threads never count into the same row


@inner
def _count_plane(
    labels: np.ndarray, cells: np.ndarray, z: int, z_shift: int, first_voxel_row: int, counts: np.ndarray
) -> None:
    """Move each voxel that is not background from its leaf's first count to that of its class."""
    height, width = labels.shape
    for y in range(height):
        line = labels[y]
        present = np.uint8(0)
        for x in range(width):
            present |= line[x]
        if not present:
            continue
        for x in range(width):
            if line[x]:
                row = cells[y >> 1, x >> 1]
                row += sibling_index(z, y, x, z_shift, height, width) * (row >= first_voxel_row)
                counts[0, uint64(row)] -= 1
                if line[x] < len(counts):
                    counts[line[x], uint64(row)] += 1


@threaded
def _count(labels: np.ndarray, cells: np.ndarray, z_shift: int, first_voxel_row: int, counts: np.ndarray) -> None:
    depth = labels.shape[1]
    slabs = -(-depth // SLAB)
    for task in prange(len(labels) * slabs):
        sample, slab = int64(task) // slabs, int64(task) % slabs
        for z in range(slab * SLAB, min((slab + 1) * SLAB, depth)):
            _count_plane(labels[sample, z], cells[sample, z >> z_shift], z, z_shift, first_voxel_row, counts)


def class_counts(grid: Any, labels: np.ndarray, classes: int) -> np.ndarray:
    """Count each leaf's voxels by class. See `OctreeGrid.class_counts`."""
    counts = np.zeros((classes, len(grid)), np.float32)
    counts[0] = grid.volumes
    _count(np.ascontiguousarray(labels, np.uint8), grid.cells, grid.z_shift, grid.first_voxel_row, counts)
    return counts
