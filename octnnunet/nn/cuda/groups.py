"""Sorting a grid's leaves into groups that share a stencil, and the map in which their points are looked up."""

from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from octnnunet.nn import tables
from octnnunet.octree import OctreeGrid
from octnnunet.octree.cells import DEPTH, Shape

WIDEST = 1 << DEPTH
KEY_SHAPE = (WIDEST, WIDEST, WIDEST, DEPTH + 1)  # how far the extent falls short of the widest, and the grain
WHOLE_CELLS = int(np.prod(KEY_SHAPE))  # the key of single voxels whose cell is not cut short
VOXELS = 1024  # of one program
LEAVES = 128


class Groups(NamedTuple):
    """A grid's leaves, in groups of one extent and *grain*: the lowest level of the leaves that touch them."""

    ids: Tensor
    """Each voxel's row, as (samples, D + 2, H + 2, W + 2) with a margin of `len(grid)`."""
    rows: Tensor
    """The leaves, group by group. The widest come first, because they take longest. Siblings stay together."""
    corners: Tensor
    """Where those leaves' patches, their boxes and a shell of one voxel, start in the flattened `ids`."""
    keys: tuple[int, ...]
    """Of the groups that are not empty. See `extent_and_grain`."""
    bounds: np.ndarray
    """Those groups' first and end positions in `rows`."""


def extent_and_grain(key: int) -> tuple[Shape, int]:
    """Tell what the leaves of a group have in common."""
    if key == WHOLE_CELLS:
        return (1, 1, 1), 0
    *shortfalls, grain = map(int, np.unravel_index(key, KEY_SHAPE))
    depth, height, width = (WIDEST - shortfall for shortfall in shortfalls)
    return (depth, height, width), grain


@triton.jit(do_not_specialize=["leaves", "first_voxel_row", "depth", "height", "width", "z_shift"])
def _id_kernel(
    cells: tl.tensor,
    ids: tl.tensor,
    leaves: tl.tensor,
    first_voxel_row: tl.tensor,
    depth: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    z_shift: tl.tensor,
    VOXELS: tl.constexpr,
) -> None:
    """Write `VOXELS` entries of one slice of `Groups.ids`."""
    plane = tl.program_id(0).to(tl.int64)
    sample = plane // (depth + 2)
    z = tl.full((VOXELS,), tl.program_id(0) % (depth + 2) - 1, tl.int32)
    area = (height + 2) * (width + 2)
    place = tl.program_id(1) * VOXELS + tl.arange(0, VOXELS)
    y = place // (width + 2) - 1
    x = place % (width + 2) - 1
    inside = (z >= 0) & (z < depth) & (y >= 0) & (y < height) & (x >= 0) & (x < width)
    cell_plane = sample * ((depth + z_shift) >> z_shift) + (z >> z_shift)
    cell = (cell_plane * ((height + 1) >> 1) + (y >> 1)) * ((width + 1) >> 1) + (x >> 1)
    row = tl.load(cells + cell, inside, leaves)
    # As in `cells.sibling_index`.
    cell_height = tl.where((y | 1) < height, 2, 1)
    cell_width = tl.where((x | 1) < width, 2, 1)
    sibling = ((z & z_shift) * cell_height + (y & 1)) * cell_width + (x & 1)
    row += tl.where(inside & (row >= first_voxel_row), sibling, 0)
    tl.store(ids + plane * area + place, row, place < area)


@triton.jit(do_not_specialize=["leaves", "first_voxel_row", "depth", "height", "width", "z_shift"])
def _key_kernel(
    boxes: tl.tensor,
    levels: tl.tensor,
    keys: tl.tensor,
    corners: tl.tensor,
    leaves: tl.tensor,
    first_voxel_row: tl.tensor,
    depth: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    z_shift: tl.tensor,
    LEAVES: tl.constexpr,
    DEPTH: tl.constexpr,
    WHOLE_CELLS: tl.constexpr,
) -> None:
    """Write the keys and the corners of `LEAVES` leaves."""
    leaf = tl.program_id(0).to(tl.int64) * LEAVES + tl.arange(0, LEAVES)
    live = leaf < leaves
    box = boxes + leaf * 7
    sample = tl.load(box, live, 0).to(tl.int64)
    z, y, x = tl.load(box + 1, live, 0), tl.load(box + 2, live, 0), tl.load(box + 3, live, 0)
    thick, high, wide = tl.load(box + 4, live, 1), tl.load(box + 5, live, 1), tl.load(box + 6, live, 1)
    tl.store(corners + leaf, ((sample * (depth + 2) + z) * (height + 2) + y) * (width + 2) + x, live)

    # Visit the cells of each wide leaf and those around it. At an edge the last cell is visited again.
    is_wide = leaf < first_voxel_row
    grain = tl.where(is_wide, DEPTH, 0)
    side = tl.max(tl.where(is_wide, (tl.maximum(thick, tl.maximum(high, wide)) + 1) // 2 + 2, 0))
    for step in range(side * side * side):
        near_z = tl.minimum(z + tl.minimum((step // (side * side)) * (1 + z_shift) - 1, thick), depth - 1)
        near_y = tl.minimum(y + tl.minimum(2 * (step // side % side) - 1, high), height - 1)
        near_x = tl.minimum(x + tl.minimum(2 * (step % side) - 1, wide), width - 1)
        cell = sample * ((depth + z_shift) >> z_shift) + (tl.maximum(near_z, 0) >> z_shift)
        cell = cell * ((height + 1) >> 1) + (tl.maximum(near_y, 0) >> 1)
        cell = cell * ((width + 1) >> 1) + (tl.maximum(near_x, 0) >> 1)
        grain = tl.minimum(grain, tl.load(levels + cell, is_wide, 0).to(tl.int32))

    WIDEST: tl.constexpr = 1 << DEPTH
    key = (((WIDEST - thick) * WIDEST + WIDEST - high) * WIDEST + WIDEST - wide) * (DEPTH + 1) + grain
    in_whole_cell = ~is_wide & ((z | z_shift) < depth) & ((y | 1) < height) & ((x | 1) < width)
    tl.store(keys + leaf, tl.where(in_whole_cell, WHOLE_CELLS, key).to(tl.int16), live)


def groups(grid: OctreeGrid, device: torch.device) -> Groups:
    """Sort a grid's leaves into groups. Call it through `grid.derived`."""
    sizes = (len(grid), grid.first_voxel_row, *grid.shape, grid.z_shift)
    depth, height, width = (side + 2 for side in grid.shape)
    ids = torch.empty(grid.samples, depth, height, width, dtype=torch.int32, device=device)
    cells = tables.upload(grid.cells, device).contiguous()
    _id_kernel[grid.samples * depth, triton.cdiv(height * width, VOXELS)](cells, ids, *sizes, VOXELS=VOXELS)

    keys = torch.empty(len(grid), dtype=torch.int16, device=device)
    corners = torch.empty(len(grid), dtype=torch.int64, device=device)
    boxes = tables.upload(grid.boxes(), device).contiguous()
    levels = tables.upload(grid.levels, device)
    _key_kernel[(triton.cdiv(len(grid), LEAVES),)](
        boxes, levels, keys, corners, *sizes, LEAVES=LEAVES, DEPTH=DEPTH, WHOLE_CELLS=WHOLE_CELLS
    )

    keys, rows = keys.sort(stable=True)
    every_key = torch.arange(WHOLE_CELLS + 2, dtype=torch.int16, device=device)
    starts = torch.searchsorted(keys, every_key).cpu().numpy()  # the one wait for the GPU
    present = np.flatnonzero(np.diff(starts))
    bounds = np.stack([starts[present], starts[present + 1]], 1)
    return Groups(ids, rows.int(), corners[rows], tuple(present.tolist()), bounds)
