"""Index tables that several back ends use. Call them through `grid.derived`, so that each is built once."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from octnnunet.octree import Grid, OctreeGrid
from octnnunet.octree.cells import DEPTH
from octnnunet.octree.device import upload


def volumes(grid: Grid, device: torch.device) -> Tensor:
    """Give the number of voxels in each leaf, as a column."""
    return upload(grid.volumes, device)[:, None]


def parents(grid: Grid, flat: bool | None, device: torch.device) -> Tensor:
    """Give each leaf's row in `grid.coarser(flat)`, in int64."""
    return upload(grid.parents(flat), device).long()


def padded_ids(grid: OctreeGrid, device: torch.device) -> Tensor:
    """Give each voxel's row, with a margin of `len(grid)` that the widest leaf's patch cannot overrun."""
    return functional.pad(upload(grid.leaf_ids(), device), (1, 1 << DEPTH) * 3, value=len(grid))


def corners(grid: OctreeGrid, device: torch.device) -> Tensor:
    """Find where each leaf's patch, its box and a shell of one voxel, starts in the flattened `padded_ids`."""
    sample, z, y, x = upload(grid.boxes(), device)[:, :4].T
    _, depth, height, width = grid.derived(padded_ids, device).shape
    return ((sample.long() * depth + z) * height + y) * width + x


def spans(grid: Grid, rows: int) -> np.ndarray:
    """Cut the rows into stretches of at most `rows` that each lie in one sample, as (first row, end row, sample)."""
    starts = np.union1d(np.arange(0, len(grid), rows), grid.run_starts)
    runs = np.searchsorted(grid.run_starts, starts[:-1], "right") - 1
    samples = runs % grid.samples
    return np.stack([starts[:-1], starts[1:], samples], axis=1).astype(np.int64)
