"""Averaging over leaves: halve a volume's resolution once for each width, then pick out each leaf's value."""

from typing import Any

import numpy as np
from numba import prange

from octnnunet.octree.cells import DEPTH, LEVEL, ROW, SAMPLE, Shape, X, Y, Z, halved
from octnnunet.octree.host.memory import empty
from octnnunet.octree.jit import inlined, inner, int64, kernel, threaded, uint64

TASKS = 64  # nodes are dealt out in turn, because voxels come last and cost more
RUN = 256  # nodes in a task's turn


@inlined
def _mix(first: Any, second: Any, weight: Any) -> Any:
    """Move from `first` towards `second` by `weight`, in a way that keeps the mean of a constant leaf exact."""
    return first + (second - first) * weight


@inner
def _halve_plane(
    near: np.ndarray, far: np.ndarray, z_weight: Any, last: np.ndarray, line: np.ndarray, out: np.ndarray
) -> None:
    """Average the cells that two planes form into `out`. `line` is scratch memory; for `last` see `_halve`."""
    height, width = near.shape
    real = line.dtype.type
    count = out.shape[1]
    for y in range(len(out)):
        y0, y1 = 2 * y, min(2 * y + 1, height - 1)
        y_weight = last[1] if y == len(out) - 1 else real(0.5)
        for x in range(width):
            here = _mix(real(near[y0, x]), real(near[y1, x]), y_weight)
            beyond = _mix(real(far[y0, x]), real(far[y1, x]), y_weight)
            line[x] = _mix(here, beyond, z_weight)
        for x in range(count - 1):
            out[y, x] = _mix(line[2 * x], line[2 * x + 1], real(0.5))
        out[y, count - 1] = _mix(line[2 * count - 2], line[width - 1], last[2])


@threaded
def _halve(fine: np.ndarray, z_shift: int, last: np.ndarray, lines: np.ndarray, out: np.ndarray) -> None:
    """Average (volumes, D, H, W) over each cell.

    `last` is the weight of the second child in the last cell of each axis, and then that in the others.
    """
    depth = out.shape[1]
    for plane in prange(len(lines)):
        volume, z = int64(plane) // depth, int64(plane) % depth
        near = fine[volume, z << z_shift]
        far = fine[volume, min((z << z_shift) + z_shift, fine.shape[1] - 1)]
        z_weight = last[0 if z == depth - 1 else 3]
        _halve_plane(near, far, z_weight, last, lines[plane], out[volume, z])


@inner
def _pick_nodes(dense: np.ndarray, pyramid: tuple, nodes: np.ndarray, z_shift: int, means: np.ndarray) -> None:
    """Copy each wide leaf's mean from its level of `pyramid`, and each single voxel from `dense`."""
    channels = means.shape[1]
    depth, height, width = dense.shape[1:]
    for channel in range(channels):
        for node in range(len(nodes)):
            volume = uint64(nodes[node, SAMPLE] * channels + channel)
            level = nodes[node, LEVEL]
            row = nodes[node, ROW]
            z, y, x = nodes[node, Z], nodes[node, Y], nodes[node, X]
            if level:
                at = volume, uint64(z >> (level * z_shift)), uint64(y >> level), uint64(x >> level)
                if level == 1:
                    mean = pyramid[0][at]
                elif level == 2:
                    mean = pyramid[1][at]
                else:
                    mean = pyramid[2][at]
                means[uint64(row), channel] = mean
                continue
            for sibling in range(8):
                i, j, k = sibling >> 2, sibling >> 1 & 1, sibling & 1
                if i <= z_shift and z + i < depth and y + j < height and x + k < width:
                    means[uint64(row), channel] = dense[volume, uint64(z + i), uint64(y + j), uint64(x + k)]
                    row += 1


@threaded
def _pick(
    dense: np.ndarray,
    two: np.ndarray,
    four: np.ndarray,
    eight: np.ndarray,
    nodes: np.ndarray,
    z_shift: int,
    means: np.ndarray,
) -> None:
    """Pick every leaf's mean, given the means over all cells that are `two`, `four` and `eight` voxels wide."""
    for task in prange(TASKS):
        for start in range(task * RUN, len(nodes), TASKS * RUN):
            _pick_nodes(dense, (two, four, eight), nodes[start : start + RUN], z_shift, means)


def _second_child_weights(shape: Shape, level: int) -> np.ndarray:
    """Compute `last` of `_halve`, for children of this level. The volume's edge may cut the second one short."""
    child_width = 1 << level
    last_cell_extent = (np.array(shape) - 1) % (2 * child_width) + 1
    return np.append(np.maximum(1 - child_width / last_cell_extent, 0), 0.5)


def leaf_means(grid: Any, dense: np.ndarray) -> np.ndarray:
    """Average (samples, C, D, H, W) volumes over each leaf, as (leaves, C)."""
    means = empty((len(grid), dense.shape[1]), np.result_type(dense, np.float32))
    source = dense.view(np.uint8) if dense.dtype == bool else dense.astype(means.dtype, copy=False)
    pyramid = [np.ascontiguousarray(source).reshape(-1, *grid.shape)]
    for level in range(DEPTH):
        out = empty((len(pyramid[0]), *halved(grid.shape, grid.flat, level + 1)), means.dtype)
        last = _second_child_weights(grid.shape, level).astype(means.dtype)
        lines = np.empty((len(out) * out.shape[1], pyramid[-1].shape[3]), means.dtype)
        _halve(pyramid[-1], grid.z_shift, last, lines, out)
        pyramid.append(out)
    _pick(*pyramid, grid.nodes, grid.z_shift, means)
    return means


@kernel
def _node_means(nodes: np.ndarray, values: np.ndarray, order: np.ndarray, means: np.ndarray) -> None:
    for node in range(len(nodes)):
        start = nodes[node, ROW]
        stop = nodes[node + 1, ROW] if node + 1 < len(nodes) else len(values)
        for channel in range(values.shape[1]):
            total = np.float32(0)
            for row in range(start, stop):
                total += values[row, channel]
            means[order[node], channel] = total / np.float32(stop - start)


def node_means(grid: Any, values: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Average each node's rows of `values`, into the row that `order` gives the node."""
    means = np.empty((len(order), values.shape[1]), np.float32)
    _node_means(grid.nodes, values, order, means)
    return means
