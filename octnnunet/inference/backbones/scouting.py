"""What the octree backbone takes from its scout: where to split, and logits at the leaves to train it on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from octnnunet.imaging.resampling import resize
from octnnunet.inference.backbones.dense import mixed_precision
from octnnunet.inference.backbones.downsampled import shrink
from octnnunet.nn import UNet
from octnnunet.octree import OctreeGrid, SplitScore
from octnnunet.octree.backend import backend_for
from octnnunet.octree.cells import DEPTH, Array, halved
from octnnunet.octree.scores import extremes_by_width

FEW_CLASSES = 16  # with no more, looking for those that are absent saves nothing
CHUNKS = 4  # of the leaves: on a CPU, `grid_sample` is threaded only over its batch


class Scouted(NamedTuple):
    """What a scout makes of a batch, at its own resolution."""

    logits: Tensor
    """As (classes, samples, d, h, w)."""
    features: Tensor
    """The input of its last layer, as (voxels, FVD)."""


def run_scout(scout: UNet, volumes: Array, footprint: float, flat: bool) -> Scouted:
    """Shrink (samples, C, D, H, W) volumes to `footprint` times their voxels, and run the scout on them."""
    small, grid = shrink(volumes, footprint, flat)
    device = scout.head.weight.device
    with mixed_precision(device):
        features = scout.features(torch.as_tensor(grid.average(small)).to(device), grid)
        return Scouted(scout.classify(features).T.float().reshape(-1, len(volumes), *grid.shape), features)


def _rivals(logits: Tensor, margin: float) -> Tensor:
    """Of many classes' (classes, d, h, w) logits, only those that somewhere come within `margin` of the highest."""
    if len(logits) <= FEW_CLASSES:
        return logits
    best = logits.amax(0)
    lags = torch.stack([(best - each).min() for each in logits])
    return logits[lags <= max(margin, lags.kthvalue(2).values.item())]


def compute_margins(logits: Tensor) -> Tensor:
    """The highest logit minus the second highest, along the first axis. `topk` is slow over so short an axis."""
    best = torch.maximum(logits[0], logits[1])
    second = torch.minimum(logits[0], logits[1])
    for other in logits[2:]:
        second = torch.maximum(second, torch.minimum(best, other))
        best = torch.maximum(best, other)
    return best - second


@dataclass(frozen=True, eq=False)
class DoubtFirst:
    """A split score: first the cells where the scout is unsure, the least sure first, then those of another score."""

    logits: Tensor
    """The scout's for one sample, as (classes, d, h, w) at its own resolution."""
    sure_margin: float
    """As in the plan's `Scout`."""
    edge_margin: float
    """Likewise."""
    then: SplitScore
    """Ranks the cells that the scout is sure of, and says how sharp an edge each holds."""
    floor: float
    """Cells that the scout is unsure of score above this too, so that τ never holds them back."""

    def __call__(self, volume: Array, flat: bool) -> list[Array]:
        """The scores of a (C, D, H, W) volume's cells of width 2, 4 and 8."""
        backend = backend_for(volume)
        edges = self.then(volume, flat)
        sharpest = max(float(edges[-1].max()), 1e-6)
        rivals = _rivals(self.logits, self.sure_margin + self.edge_margin)
        cell_logits = resize(rivals, halved(volume.shape[1:], flat))
        margins = backend.adopt(compute_margins(cell_logits), volume)
        finest = self.sure_margin + self.edge_margin / sharpest * edges[0] - margins
        wider = [highest for _, highest in extremes_by_width(finest, flat, DEPTH - 1)]
        above_all = max(sharpest, self.floor) + 1
        return [
            backend.xp.where(doubt > 0, above_all * (1 + doubt), edge)
            for doubt, edge in zip([finest, *wider], edges, strict=True)
        ]


def at_leaves(maps: Tensor, grid: OctreeGrid) -> Tensor:
    """Interpolate coarse (C, samples, d, h, w) maps of a grid's volumes at each leaf's centre, as (C, leaves)."""
    boxes = torch.as_tensor(grid.boxes()).to(maps.device)
    samples, starts, extents = boxes[:, 0], boxes[:, 1:4], boxes[:, 4:]
    points = maps.new_zeros(math.ceil(len(grid) / CHUNKS) * CHUNKS, 3)
    for axis, size in enumerate(maps.shape[2:]):
        centres = starts[:, axis].float().add_(extents[:, axis], alpha=0.5)
        centres.mul_(size / grid.shape[axis]).clamp_(0.5, size - 0.5)
        if axis == 0:  # samples are stacked along it, and no centre comes near enough to an edge to mix two
            centres.add_(samples, alpha=size).div_(grid.samples)
        points[: len(grid), 2 - axis] = centres.mul_(2 / size).sub_(1)  # from -1 to 1, last axis first
    stacked = maps.flatten(1, 2).expand(CHUNKS, -1, -1, -1, -1)
    chunks = points.view(CHUNKS, 1, 1, -1, 3)
    values = functional.grid_sample(stacked, chunks, padding_mode="border", align_corners=False)
    return values.transpose(0, 1).flatten(1)[:, : len(grid)]


def logits_at_leaves(scout: UNet, scouted: Scouted, grid: OctreeGrid) -> Tensor:
    """The scout's logits at each leaf's centre, as (classes, leaves).

    Its last layer is linear, so where its features are fewer than the classes, they are interpolated instead.
    """
    logits, features = scouted
    if len(logits) <= features.shape[1]:
        return at_leaves(logits, grid)
    maps = features.T.float().reshape(-1, *logits.shape[1:])
    return scout.classify(at_leaves(maps, grid).T).T


def nearest_rows(grid: OctreeGrid, shape: Sequence[int], device: torch.device) -> Tensor:
    """For each leaf, the row of the voxel that holds its centre, in a dense grid of `shape` over the same volumes."""
    boxes = torch.as_tensor(grid.boxes()).to(device)
    rows = boxes[:, 0].clone()
    for axis, size in enumerate(shape):
        half_voxels = 2 * grid.shape[axis]
        holders = (torch.arange(half_voxels, device=device) * size // half_voxels).int()  # quicker than dividing all
        twice_centres = boxes[:, 4 + axis].add(boxes[:, 1 + axis], alpha=2)
        rows.mul_(size).add_(holders.index_select(0, twice_centres))
    return rows.long()
