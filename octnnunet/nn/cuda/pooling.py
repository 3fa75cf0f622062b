"""Moving rows between a grid and the next coarser one. Each program owns whole families, so nothing is atomic."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from octnnunet.nn import tables
from octnnunet.octree import Grid

TILE = 1024  # values of one program
MAX_BLOCK = 64  # channels of one program


@triton.jit(do_not_specialize=["parents"])
def _family_kernel(
    fine: tl.tensor,
    coarse: tl.tensor,
    winners: tl.tensor,
    starts: tl.tensor,
    children: tl.tensor,
    parents: tl.tensor,
    TASK: tl.constexpr,
    CHANNELS: tl.constexpr,
    STRIDE: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Do "max", "sum" or "spread" for `ROWS` parents and `BLOCK` channels. Rows of `fine` lie `STRIDE` apart."""
    parent = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    channel = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    live = parent < parents
    exists = channel < CHANNELS
    begin, end = tl.load(starts + parent, live, 0), tl.load(starts + parent + 1, live, 0)
    here = parent * CHANNELS + channel
    if TASK == "spread":
        given = tl.load(coarse + here, live & exists, 0.0)
        if winners is not None:
            winner = tl.load(winners + here, live & exists, 0)
        for child in tl.static_range(8):
            present = begin + child < end
            row = tl.load(children + begin + child, present, 0).to(tl.int64)
            share = given if winners is None else tl.where(winner == child, given, tl.zeros_like(given))
            tl.store(fine + row * STRIDE + channel, share, present & exists)
    else:
        total = tl.full((ROWS, BLOCK), 0.0 if TASK == "sum" else float("-inf"), tl.float32)
        winner = tl.zeros((ROWS, BLOCK), tl.int32)
        for child in tl.static_range(8):
            present = begin + child < end
            row = tl.load(children + begin + child, present, 0).to(tl.int64)
            value = tl.load(fine + row * STRIDE + channel, present & exists, 0.0).to(tl.float32)
            if TASK == "sum":
                total += value
            else:
                winner = tl.where(present & (value > total), child, winner)
                total = tl.where(present & ~(value <= total), value, total)  # so that a NaN is taken
        tl.store(coarse + here, total.to(coarse.dtype.element_ty), live & exists)
        if winners is not None:
            tl.store(winners + here, winner.to(tl.uint8), live & exists)


def _families(grid: Grid, flat: bool | None, device: torch.device) -> tuple[Tensor, Tensor]:
    """Sort the rows by parent: parent `p` has the rows `children[starts[p]:starts[p + 1]]`."""
    parents, children = tables.upload(grid.parents(flat), device).sort(stable=True)
    every_parent = torch.arange(len(grid.coarser(flat)) + 1, dtype=parents.dtype, device=device)
    starts = torch.searchsorted(parents, every_parent, out_int32=True)
    return starts, children.int()


def _run(task: str, grid: Grid, flat: bool | None, fine: Tensor, coarse: Tensor, winners: Tensor | None = None) -> None:
    """Launch the kernel. "max" writes the `winners`, and "spread" gives to them alone.

    `fine` may be some columns of a wider matrix.
    """
    if fine.stride(1) != 1:
        fine = fine.contiguous()
    parents, channels = coarse.shape
    starts, children = grid.derived(_families, flat, fine.device)
    block = min(triton.next_power_of_2(channels), MAX_BLOCK)
    rows = TILE // block
    with torch.cuda.device_of(fine):
        _family_kernel[triton.cdiv(parents, rows), triton.cdiv(channels, block)](
            fine,
            coarse.contiguous(),
            winners,
            starts,
            children,
            parents,
            TASK=task,
            CHANNELS=channels,
            STRIDE=fine.stride(0),
            ROWS=rows,
            BLOCK=block,
        )


def max_children(grid: Grid, flat: bool | None, x: Tensor, remember: bool) -> tuple[Tensor, Tensor | None]:
    """Take the maximum over each coarser leaf's children and, if asked, remember which holds it."""
    out = x.new_empty(len(grid.coarser(flat)), x.shape[1])
    winners = torch.empty_like(out, dtype=torch.uint8) if remember else None
    _run("max", grid, flat, x, out, winners)
    return out, winners


def sum_children(grid: Grid, flat: bool | None, x: Tensor) -> Tensor:
    """Sum over each coarser leaf's children."""
    out = x.new_empty(len(grid.coarser(flat)), x.shape[1])
    _run("sum", grid, flat, x, out)
    return out


def max_children_backward(grid: Grid, flat: bool | None, winners: Tensor, gradient: Tensor) -> Tensor:
    """Give each coarse gradient to the child that `max_children` remembered."""
    out = gradient.new_empty(len(grid), gradient.shape[1])
    _run("spread", grid, flat, out, gradient, winners)
    return out


def spread(grid: Grid, flat: bool | None, coarse: Tensor, columns: int) -> Tensor:
    """Copy each leaf's parent row into the first columns of a new (leaves, columns) matrix."""
    out = coarse.new_empty(len(grid), columns)
    _run("spread", grid, flat, out[:, : coarse.shape[1]], coarse)
    return out
