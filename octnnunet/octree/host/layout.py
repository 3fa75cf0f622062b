"""Numbering a tree's leaves, and looking them up."""

from typing import Any

import numpy as np
from numba import prange
from numba.cpython.unsafe.numbers import trailing_zeros

from octnnunet.octree import cells as geometry
from octnnunet.octree.cells import BLOCK, DEPTH, LEVEL, ROW, SAMPLE, Shape, X, Y, Z
from octnnunet.octree.host.memory import empty
from octnnunet.octree.jit import inlined, inner, int64, kernel, threaded, uint64

sibling_index = inlined(geometry.sibling_index)

# A block's 64 cells are the bits of a word, in raster order. These can be the first of a leaf, by z_shift and level.
_CORNERS = np.array([[-1, -1, 0x0505050505050505, 0x0001000100010001], [-1, -1, 0x0000050500000505, 1]])


@inlined
def node_extent(shape: Shape, z_shift: int, z: int, y: int, x: int, level: int) -> Shape:
    """Measure the box that a node covers along z, y and x, cut at the volume's edge."""
    width = 1 << max(level, 1)
    return min(width if z_shift else 1, shape[0] - z), min(width, shape[1] - y), min(width, shape[2] - x)


@inner
def _walk_slab(
    levels: np.ndarray,
    shape: Shape,
    z_shift: int,
    sample: int,
    slab: int,
    next_free: np.ndarray,
    cells: np.ndarray,
    nodes: np.ndarray,
    volumes: np.ndarray,
) -> None:
    """Number the leaves of a *slab*, one layer of blocks, and advance `next_free` (level × [node, row]) past them.

    With no `nodes`, only count.
    """
    depth, height, width = levels.shape
    z0 = slab * BLOCK
    for y0 in range(0, height, BLOCK):
        for x0 in range(0, width, BLOCK):
            # Bit masks spare a hard-to-predict branch for each cell: the two bits of its level, and whether it exists.
            low = high = present = 0
            last = min(BLOCK, width - x0) - 1
            for i in range(min(BLOCK, depth - z0)):
                for j in range(min(BLOCK, height - y0)):
                    word = 0
                    for k in range(BLOCK):
                        word |= int64(levels[uint64(z0 + i), uint64(y0 + j), uint64(x0 + min(k, last))]) << (8 * k)
                    shift = 16 * i + 4 * j
                    # The product gathers the lowest bit of each of four bytes into bits 24 to 27.
                    low |= ((word & 0x01010101) * 0x01020408 >> 24 & 15) << shift
                    high |= ((word >> 1 & 0x01010101) * 0x01020408 >> 24 & 15) << shift
                    present |= ((2 << last) - 1) << shift
            for level in range(DEPTH + 1):
                low_matches = low if level & 1 else ~low
                high_matches = high if level & 2 else ~high
                waiting = low_matches & high_matches & present & _CORNERS[z_shift, level]
                node, row = next_free[level, 0], next_free[level, 1]
                while waiting:
                    bit = trailing_zeros(waiting)
                    waiting &= waiting - 1
                    z, y, x = z0 + (bit >> 4), y0 + (bit >> 2 & 3), x0 + (bit & 3)
                    size_z, size_y, size_x = node_extent(shape, z_shift, z << z_shift, 2 * y, 2 * x, level)
                    voxels = size_z * size_y * size_x
                    if len(nodes):
                        at = uint64(node)
                        nodes[at, SAMPLE] = sample
                        nodes[at, LEVEL] = level
                        nodes[at, ROW] = row
                        nodes[at, Z], nodes[at, Y], nodes[at, X] = z << z_shift, 2 * y, 2 * x
                        cells[uint64(z), uint64(y), uint64(x)] = row
                        if level:
                            volumes[uint64(row)] = voxels
                        if level > 1:  # the leaf covers several cells
                            last_cell = (size_x - 1) >> 1
                            for i in range((size_z + z_shift) >> z_shift):
                                for j in range((size_y + 1) >> 1):
                                    for k in range(BLOCK):
                                        cells[uint64(z + i), uint64(y + j), uint64(x + min(k, last_cell))] = row
                    node += 1
                    row += 1 if level else voxels
                next_free[level, 0], next_free[level, 1] = node, row


@threaded
def _walk(
    levels: np.ndarray,
    shape: Shape,
    z_shift: int,
    next_free: np.ndarray,
    cells: np.ndarray,
    nodes: np.ndarray,
    volumes: np.ndarray,
) -> None:
    samples, slabs = next_free.shape[:2]
    for task in prange(samples * slabs):
        sample, slab = int64(task) // slabs, int64(task) % slabs
        _walk_slab(levels[sample], shape, z_shift, sample, slab, next_free[sample, slab], cells[sample], nodes, volumes)


def number_leaves(
    levels: np.ndarray, shape: Shape, z_shift: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Give every leaf a row. See `Backend.number_leaves`.

    One walk counts each slab's leaves. That says where its rows start, so a second can number all slabs at once.
    """
    samples = len(levels)
    slabs = -(-levels.shape[1] // BLOCK)
    cells = empty(levels.shape, np.int32)
    counts = np.zeros((samples, slabs, DEPTH + 1, 2), np.int64)
    no_nodes = np.empty((0, ROW + 1), np.int32)
    no_volumes = np.empty(0, np.float32)
    _walk(levels, shape, z_shift, counts, cells, no_nodes, no_volumes)

    # Rows are ordered widest first, then by sample, then by slab.
    in_order = counts.transpose(2, 0, 1, 3)[::-1].reshape(-1, 2)
    starts = np.concatenate([np.zeros((1, 2), np.int64), in_order.cumsum(0)])
    next_free = starts[:-1].reshape(DEPTH + 1, samples, slabs, 2)[::-1].transpose(1, 2, 0, 3).copy()

    node_count, leaves = starts[-1]
    first_voxel_row = starts[DEPTH * samples * slabs, 1]
    nodes = empty((node_count, ROW + 1), np.int32)
    volumes = empty((leaves,), np.float32)
    volumes[first_voxel_row:] = 1
    _walk(levels, shape, z_shift, next_free, cells, nodes, volumes)
    return cells, nodes, volumes, starts[::slabs]


@inner
def _expand_plane(
    cells: np.ndarray, z: int, z_shift: int, first_voxel_row: int, values: np.ndarray, out: np.ndarray
) -> None:
    height, width = out.shape
    for y in range(height):
        for x in range(width):
            row = cells[y >> 1, x >> 1]
            sibling = sibling_index(z, y, x, z_shift, height, width) * (row >= first_voxel_row)  # 0 in a wide leaf
            out[y, x] = values[uint64(row + sibling)]


@threaded
def _expand(cells: np.ndarray, z_shift: int, first_voxel_row: int, values: np.ndarray, out: np.ndarray) -> None:
    depth = out.shape[1]
    for plane in prange(len(cells) * depth):
        sample, z = int64(plane) // depth, int64(plane) % depth
        _expand_plane(cells[sample, z >> z_shift], z, z_shift, first_voxel_row, values, out[sample, z])


def expand(grid: Any, values: np.ndarray) -> np.ndarray:
    """Copy one value for each leaf to its voxels, as (samples, D, H, W)."""
    bits = np.ascontiguousarray(values).view(f"u{values.itemsize}")  # one kernel for all types of a size
    out = np.empty((grid.samples, *grid.shape), bits.dtype)
    _expand(grid.cells, grid.z_shift, grid.first_voxel_row, bits, out)
    return out.view(values.dtype)


@kernel
def _leaf_boxes(nodes: np.ndarray, shape: Shape, z_shift: int, boxes: np.ndarray) -> None:
    for node in range(len(nodes)):
        sample, z, y, x, level, row = nodes[node]
        depth, height, width = node_extent(shape, z_shift, int64(z), int64(y), int64(x), int64(level))
        extent = (depth, height, width) if level else (1, 1, 1)
        # A wide leaf has one box, and a cell of single voxels has one for each.
        for i in range(1 if level else depth):
            for j in range(1 if level else height):
                for k in range(1 if level else width):
                    boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3] = sample, z + i, y + j, x + k
                    boxes[row, 4], boxes[row, 5], boxes[row, 6] = extent
                    row += 1


def leaf_boxes(grid: Any) -> np.ndarray:
    """Build the table that `OctreeGrid.boxes` returns."""
    boxes = empty((7, len(grid)), np.int32).T  # they are read a column at a time
    _leaf_boxes(grid.nodes, grid.shape, grid.z_shift, boxes)
    return boxes
