"""The `Backend` for tensors on a GPU, in plain torch operators. It waits for the GPU only for τ and for leaf counts."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from octnnunet.octree.cells import BLOCK, DEPTH, LEVEL, ROW, Shape, X, Z, sibling_index

xp = torch


def upload(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Make an array a tensor on `device`. The host does not wait for a GPU's queue to drain."""
    return torch.as_tensor(array).to(device, non_blocking=device.type == "cuda")


def adopt(array: np.ndarray | Tensor, like: Tensor) -> Tensor:
    """Make an array a tensor on the device of `like`."""
    return upload(array, like.device)


def repeat(array: Tensor, counts: Tensor | int, axis: int, total: int | None = None) -> Tensor:
    """Repeat as `numpy.repeat` does, to a length of `total` if that is known."""
    return array.repeat_interleave(counts, axis, output_size=total)


def extremes(low: Tensor, high: Tensor, flat: bool) -> tuple[Tensor, Tensor]:
    """Find each cell's minimum of `low` and maximum of `high`, with one pooling."""
    cell = (1 if flat else 2, 2, 2)
    negated_lowest, highest = functional.max_pool3d(torch.stack([-low, high]), cell, ceil_mode=True)
    return -negated_lowest, highest


def lowest_threshold(parts: Sequence[Tensor], gains: np.ndarray, budget: int) -> float:
    """Find the lowest τ within a budget of leaves, by sorting all scores. See `Backend.lowest_threshold`."""
    scores = torch.cat([part.ravel() for part in parts])
    ranked, order = scores.sort(descending=True)
    added_leaves = adopt(gains, scores)[order].cumsum(0)
    fitting = (added_leaves <= budget).sum(0, keepdim=True)
    return float(ranked[fitting.clamp(max=len(scores) - 1)])


@lru_cache(maxsize=2 * DEPTH)
def _in_block_order(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """List every cell's sample, z, y and x, block by block, as (4, cells)."""
    axes = [torch.arange(size, device=device).int() for size in shape]
    places = torch.stack(torch.meshgrid(axes, indexing="ij")).flatten(1)
    block = places[0].long()
    for index, size in zip(places[1:], shape[1:], strict=True):
        block = block * size + index // BLOCK
    return places[:, block.argsort(stable=True)]


def _extents(nodes: Tensor, shape: Shape, z_shift: int) -> list[Tensor]:
    """Measure the box that each node covers along z, y and x, cut at the volume's edge."""
    width = 1 << nodes[:, LEVEL].clamp(min=1)
    thickness = width if z_shift else torch.ones_like(width)
    sides = (thickness, width, width)
    return [torch.minimum(sides[axis], shape[axis] - nodes[:, Z + axis]) for axis in range(3)]


def number_leaves(levels: Tensor, shape: Shape, z_shift: int) -> tuple[Tensor, Tensor, Tensor, np.ndarray]:
    """Give every leaf a row, by sorting the cells into runs. See `Backend.number_leaves`."""
    samples = len(levels)
    runs = (DEPTH + 1) * samples
    sample, z, y, x = _in_block_order(tuple(levels.shape), levels.device)
    level = levels[sample, z, y, x].int()

    # Each cell's node, in place of the cell itself.
    inner = ((1 << level) - 1) >> 1  # the bits of a cell's index that vary within its node
    first_z, first_y, first_x = z & ~(inner * z_shift), y & ~inner, x & ~inner
    nodes = torch.stack([sample, first_z << z_shift, 2 * first_y, 2 * first_x, level], 1)

    # Only a node's first cell is kept: the others sort behind the last run.
    is_first = ((z * z_shift | y | x) & inner) == 0
    run, order = torch.where(is_first, (DEPTH - level) * samples + sample, runs).sort(stable=True)
    nodes = nodes[order]
    depth, height, width = _extents(nodes, shape, z_shift)
    voxels = depth * height * width
    row_counts = torch.where(nodes[:, LEVEL] > 0, 1, voxels)
    rows = functional.pad(row_counts.cumsum(0, dtype=torch.int32), (1, 0))

    first_nodes = torch.searchsorted(run, torch.arange(runs + 1, dtype=run.dtype, device=run.device))
    starts = torch.stack([first_nodes, rows[first_nodes]], 1).cpu().numpy()
    node_count, leaves = starts[-1].tolist()
    wide_leaves = int(starts[DEPTH * samples, 0])

    cells = torch.empty_like(levels, dtype=torch.int32)
    cells[sample[order], z[order], y[order], x[order]] = rows[:-1]
    cells[sample, z, y, x] = cells[sample, first_z, first_y, first_x]
    volumes = functional.pad(voxels[:wide_leaves].float(), (0, leaves - wide_leaves), value=1)
    node_table = torch.cat([nodes[:node_count], rows[:node_count, None]], 1)
    return cells, node_table, volumes, starts


def expand(grid: Any, values: Tensor) -> Tensor:
    """Copy one value for each leaf to its voxels, as (samples, D, H, W)."""
    z, y, x = [torch.arange(size, dtype=torch.int32, device=values.device) for size in grid.shape]
    z, y = z[:, None, None], y[:, None]
    rows = grid.cells[:, z >> grid.z_shift, y >> 1, x >> 1]
    sibling = sibling_index(z, y, x, grid.z_shift, *grid.shape[1:])
    return values[torch.where(rows >= grid.first_voxel_row, rows + sibling, rows)]


def leaf_boxes(grid: Any) -> Tensor:
    """Build the table that `OctreeGrid.boxes` returns."""
    nodes = repeat(grid.nodes, grid.node_rows(), 0, len(grid))
    extents = torch.stack(_extents(nodes, grid.shape, grid.z_shift), 1)
    boxes = torch.cat([nodes[:, : X + 1], extents], 1)
    # So far a single voxel has the box of its cell.
    first = grid.first_voxel_row
    sibling = torch.arange(first, len(grid), dtype=torch.int32, device=nodes.device) - nodes[first:, ROW]
    _, height, width = extents[first:].T
    within_cell = [sibling // (height * width), sibling // width % height, sibling % width]
    boxes[first:, Z : X + 1] += torch.stack(within_cell, 1)
    boxes[first:, X + 1 :] = 1
    return boxes


def _cell_sums(dense: Tensor, z_shift: int) -> Tensor:
    """Sum (samples, C, D, H, W) volumes over each cell."""
    depth, height, width = dense.shape[2:]
    even = functional.pad(dense, (0, width % 2, 0, height % 2, 0, depth % 2 * z_shift))
    return functional.avg_pool3d(even, (1 + z_shift, 2, 2), divisor_override=1)


def leaf_means(grid: Any, dense: Tensor) -> Tensor:
    """Average (samples, C, D, H, W) volumes over each leaf, as (leaves, C)."""
    sums = dense.to(torch.promote_types(dense.dtype, torch.float32))
    level_ends = grid.run_starts[:: grid.samples].tolist()[::-1]  # rows come widest first
    boxes = grid.boxes()
    by_level = []
    for level in range(grid.depth + 1):
        if level:
            sums = _cell_sums(sums, grid.z_shift)
        sample, z, y, x = boxes[level_ends[level + 1] : level_ends[level], : X + 1].T
        by_level.append(sums.movedim(1, -1)[sample, z >> (level * grid.z_shift), y >> level, x >> level])
    return torch.cat(by_level[::-1]) / grid.volumes[:, None]


def class_counts(grid: Any, labels: Tensor, classes: int) -> Tensor:
    """Count each leaf's voxels by class. See `OctreeGrid.class_counts`."""
    counts = torch.zeros(classes + 1, len(grid), device=labels.device)  # the last is for voxels in no class
    places = grid.leaf_ids().long().add_(labels.clamp(max=classes), alpha=len(grid)).ravel()
    counts.view(-1).index_add_(0, places, counts.new_ones(1).expand(len(places)))
    return counts[:classes]


def node_means(grid: Any, values: Tensor, order: Tensor) -> Tensor:
    """Average each node's rows of `values`, into the row that `order` gives the node."""
    means = values.new_empty(len(order), values.shape[1])
    means[order] = torch.segment_reduce(values, "mean", lengths=grid.node_rows(), unsafe=True)
    return means


def refine(grid: Any, coarse: Tensor, values: Tensor) -> Tensor:
    """Double the resolution of `coarse`, and put in the voxels that are leaves. See `Backend.refine`."""
    depth, height, width = grid.shape
    fine = functional.interpolate(coarse, scale_factor=(1 + grid.z_shift, 2, 2), mode="trilinear")
    sample, z, y, x = grid.boxes()[grid.first_voxel_row :, : X + 1].T
    fine.movedim(1, -1)[sample, z, y, x] = values[grid.first_voxel_row :]
    return fine[..., :depth, :height, :width]
