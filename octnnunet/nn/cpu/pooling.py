"""Moving rows between a grid and the next coarser one. Each thread owns whole families, so nothing is atomic."""

import numpy as np
from numba import prange
from torch import Tensor

from octnnunet.nn.cpu.buffers import address_or_zero, empty
from octnnunet.nn.cpu.simd import FLOAT_BYTES, LANES, load, splat, store, where_greater
from octnnunet.octree import Grid
from octnnunet.octree.jit import inner, int64, kernel, threaded, uint64

MAX, SUM, SPREAD = range(3)  # tasks
TASK_PARENTS = 256  # that a thread takes at a time


def _families(grid: Grid, flat: bool | None) -> tuple[np.ndarray, np.ndarray]:
    """Sort the rows by parent: parent `p` has the rows `children[starts[p]:starts[p + 1]]`."""
    starts = np.zeros(len(grid.coarser(flat)) + 2, np.int32)
    return _sort_by_parent(grid.parents(flat), starts)


@kernel
def _sort_by_parent(parents: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Do a counting sort in `starts`, which holds two more zeros than there are parents."""
    children = np.empty(len(parents), np.int32)
    for parent in parents:
        starts[parent + 2] += 1
    for parent in range(1, len(starts)):
        starts[parent] += starts[parent - 1]
    for row, parent in enumerate(parents):
        children[starts[parent + 1]] = row
        starts[parent + 1] += 1
    return starts[:-1], children


@inner
def _move(
    task: int,
    first_parent: int,
    starts: np.ndarray,
    children: np.ndarray,
    channels: int,
    fine: int,
    fine_stride: int,
    coarse: int,
    winners: int,
) -> None:
    """Do a task for `TASK_PARENTS` families.

    `fine`, `coarse` and `winners` are addresses. A winner is a child's place in its family, as a float.
    """
    for parent in range(first_parent, min(first_parent + TASK_PARENTS, len(starts) - 1)):
        begin, end = uint64(starts[parent]), uint64(starts[parent + 1])
        for first in range(0, channels, LANES):
            left = channels - first
            here = coarse + (parent * channels + first) * FLOAT_BYTES
            remembered = winners + (parent * channels + first) * FLOAT_BYTES
            if task == SPREAD:
                given = load(here, left)
                winner = load(remembered, left) if winners else splat(0)
                for child in range(begin, end):
                    distance = winner - splat(child - begin)  # 0 in the lanes that this child won
                    value = where_greater(distance * distance, splat(0), splat(0), given) if winners else given
                    store(fine + (children[child] * fine_stride + first) * FLOAT_BYTES, value, left)
                continue
            total = splat(0)
            best = splat(-np.inf)
            winner = splat(0)
            for child in range(begin, end):
                value = load(fine + (children[child] * fine_stride + first) * FLOAT_BYTES, left)
                total += value
                winner = where_greater(value, best, splat(child - begin), winner)
                best = where_greater(best, value, best, value)
            store(here, best if task == MAX else total, left)
            if winners:
                store(remembered, winner, left)


@threaded
def _sweep(
    task: int,
    starts: np.ndarray,
    children: np.ndarray,
    channels: int,
    fine: int,
    fine_stride: int,
    coarse: int,
    winners: int,
) -> None:
    parents = len(starts) - 1
    for block in prange(-(-parents // TASK_PARENTS)):
        _move(task, int64(block) * TASK_PARENTS, starts, children, channels, fine, fine_stride, coarse, winners)


def _run(task: int, grid: Grid, flat: bool | None, fine: Tensor, coarse: Tensor, winners: Tensor | None = None) -> None:
    """Call `_sweep` on tensors. MAX writes the `winners`, and SPREAD gives to them alone.

    `fine` may be some columns of a wider matrix.
    """
    if fine.stride(1) != 1:
        fine = fine.contiguous()
    coarse = coarse.contiguous()
    starts, children = grid.derived(_families, flat)
    channels = fine.shape[1]
    _sweep(
        task, starts, children, channels, fine.data_ptr(), fine.stride(0), coarse.data_ptr(), address_or_zero(winners)
    )


def max_children(grid: Grid, flat: bool | None, x: Tensor, remember: bool) -> tuple[Tensor, Tensor | None]:
    """Take the maximum over each coarser leaf's children and, if asked, remember which holds it."""
    out = empty(len(grid.coarser(flat)), x.shape[1])
    if not remember:
        _run(MAX, grid, flat, x, out)
        return out, None
    winners = empty(*out.shape)
    _run(MAX, grid, flat, x, out, winners)
    return out, winners.byte()


def sum_children(grid: Grid, flat: bool | None, x: Tensor) -> Tensor:
    """Sum over each coarser leaf's children."""
    out = empty(len(grid.coarser(flat)), x.shape[1])
    _run(SUM, grid, flat, x, out)
    return out


def max_children_backward(grid: Grid, flat: bool | None, winners: Tensor, gradient: Tensor) -> Tensor:
    """Give each coarse gradient to the child that `max_children` remembered."""
    out = empty(len(grid), gradient.shape[1])
    float_winners = empty(*winners.shape).copy_(winners)
    _run(SPREAD, grid, flat, out, gradient, float_winners)
    return out


def spread(grid: Grid, flat: bool | None, coarse: Tensor, columns: int) -> Tensor:
    """Copy each leaf's parent row into the first columns of a new (leaves, columns) matrix."""
    out = empty(len(grid), columns)
    _run(SPREAD, grid, flat, out[:, : coarse.shape[1]], coarse)
    return out
