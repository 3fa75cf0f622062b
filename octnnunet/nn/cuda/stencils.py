"""Stencils: what turns the convolution of a leaf of any width into one gathered matrix product.

A leaf's result is linear in its own row and the rows of the leaves around it, with coefficients that depend only on
its extent and on how fine those are. So each of the `groups` gets a list of *points* to read and, for each point, how
often every tap of the kernel covers it. The box filter then folds into the weights.

Single voxels that are siblings read mostly the same points. With few output channels they are therefore computed in
*bundles* of 2, 4 or 8 *slots*, whose results lie side by side in one row of the product.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from octnnunet.nn import tables
from octnnunet.nn.cuda.groups import WHOLE_CELLS, extent_and_grain, groups
from octnnunet.octree import OctreeGrid
from octnnunet.octree.cells import Shape

MAX_STEP = 32  # points that a kernel takes at once; stencils are padded to a multiple
BUNDLES = {2: (1, 1, 2), 4: (1, 2, 2), 8: (2, 2, 2)}  # their extents, by slots
JOB_LEAVES = 256  # the weight kernel's jobs take a multiple of this for each slot
FIRST_LEAF, END_LEAF, FIRST_POINT, END_POINT, VOLUME, SLOTS, FIRST_SUM = range(7)  # columns of jobs


class Stencils(NamedTuple):
    """The stencils of a grid's groups, end to end. A bundle's comes first."""

    offsets: Tensor
    """How far each point lies from a corner."""
    coverage: Tensor
    """How often each tap covers each point, as (points, taps). A bundle has a row for each point and slot."""
    columns: np.ndarray
    """For each group, the columns of its jobs from `FIRST_POINT` on."""


def _patch_coverage(extent: Shape, taps: int) -> np.ndarray:
    """Tell whether each shifted box covers each voxel of a leaf's patch, as (D + 2, H + 2, W + 2, taps)."""
    along_z, along_y, along_x = [np.tri(side + 2, 3) - np.tri(side + 2, 3, -side) for side in extent]
    if taps == 9:
        along_z = along_z[:, 1:2]
    return np.kron(along_z, np.kron(along_y, along_x)).reshape(*np.add(extent, 2), taps)


@lru_cache(maxsize=1024)
def _leaf_stencil(key: int, flat: bool, taps: int) -> tuple[np.ndarray, np.ndarray]:
    """List a group's points (z, y, x) in the patch, and their coverage as (points, 1, taps)."""
    extent, grain = extent_and_grain(key)
    points = np.argwhere(np.ones(np.add(extent, 2)))
    within = (points > 0) & (points <= extent)
    # Of the voxels that must share a row, the first stands for all.
    widths = np.array([1 if flat else 1 << grain, 1 << grain, 1 << grain])
    firsts = np.where(within, points - (points - 1) % widths, points)
    firsts[within.all(1)] = 1
    points, merged = np.unique(firsts, axis=0, return_inverse=True)
    coverage = np.zeros((len(points), taps))
    np.add.at(coverage, merged, _patch_coverage(extent, taps).reshape(-1, taps))
    return points, coverage[:, None]


@lru_cache
def _bundle_stencil(slots: int, taps: int) -> tuple[np.ndarray, np.ndarray]:
    """List a bundle's points (z, y, x) in its first voxel's patch, and their coverage as (points, slots, taps)."""
    patch = np.add(BUNDLES[slots], 2)
    coverage = np.zeros((*patch, slots, taps))
    for slot, (z, y, x) in enumerate(np.ndindex(BUNDLES[slots])):
        coverage[z : z + 3, y : y + 3, x : x + 3, slot] = _patch_coverage((1, 1, 1), taps)
    return np.argwhere(np.ones(patch)), coverage.reshape(-1, slots, taps)


@lru_cache(maxsize=64)  # the patches of a training mostly have the same groups
def _stencils(
    keys: tuple[int, ...], strides: tuple[int, ...], flat: bool, taps: int, slots: int, device: torch.device
) -> Stencils:
    offsets = []
    coverages = []
    columns = []
    first_point = 0
    for key in reversed(keys):
        own_slots = slots if key == WHOLE_CELLS else 1
        points, coverage = _bundle_stencil(slots, taps) if own_slots > 1 else _leaf_stencil(key, flat, taps)
        used = np.flatnonzero(coverage.any((1, 2)))
        coverage = np.pad(coverage[used], [(0, -len(used) % MAX_STEP), (0, 0), (0, 0)]).reshape(-1, taps)
        coverages.append(coverage)
        offsets.append(np.pad(points[used] @ strides, (0, len(coverage) - len(used))))
        extent, _ = extent_and_grain(key)
        columns.append((first_point, first_point + len(used), np.prod(extent), own_slots, 0))
        first_point += len(coverage)
    return Stencils(
        offsets=tables.upload(np.concatenate(offsets), device),
        coverage=tables.upload(np.concatenate(coverages).astype(np.float32), device),
        columns=np.array(columns[::-1]),
    )


def stencils(grid: OctreeGrid, taps: int, slots: int, device: torch.device) -> Stencils:
    """Give the stencils of a grid's groups, for a kernel of 9 or 27 `taps` and bundles of so many `slots`."""
    found = grid.derived(groups, device)
    return _stencils(found.keys, found.ids.stride()[1:], grid.flat, taps, slots, device)


def _whole_groups(grid: OctreeGrid, taps: int, slots: int, device: torch.device) -> np.ndarray:
    """Make one job of each group."""
    return np.hstack([grid.derived(groups, device).bounds, stencils(grid, taps, slots, device).columns])


def _cut(jobs: np.ndarray, column: int, sizes: np.ndarray | int) -> np.ndarray:
    """Divide each job's range, from `column` to the next one, into jobs of at most its size."""
    lengths = jobs[:, column + 1] - jobs[:, column]
    counts = -(-lengths // sizes)
    sizes = np.broadcast_to(sizes, len(jobs)).repeat(counts)
    pieces = jobs.astype(np.int32).repeat(counts, 0)
    first_pieces = (counts.cumsum() - counts).repeat(counts)
    pieces[:, column] += sizes * (np.arange(len(pieces)) - first_pieces)
    pieces[:, column + 1] = np.minimum(pieces[:, column + 1], pieces[:, column] + sizes)
    return pieces


def output_jobs(grid: OctreeGrid, taps: int, slots: int, device: torch.device, tile: int) -> Tensor:
    """Cut the groups into jobs of `tile` leaves or bundles, each with all their points."""
    jobs = _whole_groups(grid, taps, slots, device)
    return tables.upload(_cut(jobs, FIRST_LEAF, tile * jobs[:, SLOTS]), device)


def weight_jobs(
    grid: OctreeGrid, taps: int, slots: int, device: torch.device, step: int, wanted: int
) -> tuple[Tensor, Tensor]:
    """Cut the groups into about `wanted` jobs, each with many leaves and `step` points.

    Returns:
        The jobs, and the coverage (sums, taps) of what they write: a sum for each of their points and slots.
    """
    jobs = _cut(_whole_groups(grid, taps, slots, device), FIRST_POINT, step)
    work = int(((jobs[:, END_LEAF] - jobs[:, FIRST_LEAF]) // jobs[:, SLOTS]).sum())
    job_leaves = (work // (JOB_LEAVES * wanted) + 1) * JOB_LEAVES
    jobs = _cut(jobs, FIRST_LEAF, job_leaves * jobs[:, SLOTS])
    counts = step * jobs[:, SLOTS]
    jobs[:, FIRST_SUM] = counts.cumsum() - counts
    shifts = jobs[:, FIRST_POINT] * jobs[:, SLOTS] - jobs[:, FIRST_SUM]
    points = np.arange(counts.sum()) + shifts.repeat(counts)
    return tables.upload(jobs, device), stencils(grid, taps, slots, device).coverage[tables.upload(points, device)]
