"""The backbone of the `octree` configuration: a U-Net on a coarse copy, and an octree network along its border."""

from collections.abc import Sequence
from typing import NamedTuple, override

import torch
from torch import Tensor

from octnnunet.errors import InputError
from octnnunet.inference.backbones.dense import Backbone, LeafLogits, mixed_precision
from octnnunet.inference.backbones.octree import check_flat_poolings, normalise_tau, replace_footprint
from octnnunet.inference.backbones.scouting import compute_margins
from octnnunet.inference.backbones.sizing import Sizing
from octnnunet.nn import UNet
from octnnunet.nn.refiner import RefinerNetwork, average_cells
from octnnunet.octree import OctreeGrid, SplitScore, Splitter, VoxelPriority
from octnnunet.octree.backend import backend_for, spread
from octnnunet.octree.cells import Array
from octnnunet.octree.splitting import levels_from_splits
from octnnunet.runtime.plugins import load_plugin
from octnnunet.schema.configuration import Configuration
from octnnunet.schema.plan import Plan


class CoarseLogits(NamedTuple):
    """The input of the refiner, besides the scan."""

    values: Tensor
    """Interpolated to the scan's voxels, as (classes, samples, D, H, W)."""
    class_indices: list[int]
    """The classes that `values` holds, at least two. All others are absent."""
    max_margin: float = float("inf")
    """No cell with a higher margin is refined, whatever the plan's margins are."""


class RefinedLogits(NamedTuple):
    """The output of the refiner."""

    voxel_indices: Tensor
    """The refined voxels, in a flattened (samples, D, H, W)."""
    values: Tensor
    """Their logits, as (classes, voxels)."""


class CascadeBackbone(Backbone):
    """`self.unet` segments a coarse copy of the scan, and `self.refiner` corrects the voxels that it is uncertain of.

    `Model` makes the copy and calls the two in turn. They are trained one after the other.
    """

    uses_refiner = True

    def __init__(self, plan: Plan, configuration: Configuration) -> None:
        super().__init__(plan, configuration)
        self.split_score: SplitScore = load_plugin("split_score", configuration.split_score)(plan)
        settings = configuration.refiner
        if settings:
            self.refiner = RefinerNetwork(self.channels, self.classes, settings.architecture, settings.cell_shape)

    @override
    @classmethod
    def configure(cls, sizing: Sizing) -> Configuration:
        changes = {"footprint": sizing.footprint, "tau": sizing.choose_edge_tau(), "refiner": sizing.build_refiner()}
        return super().configure(sizing).model_copy(update=changes)

    @override
    @classmethod
    def check(cls, configuration: Configuration) -> None:
        super().check(configuration)
        if configuration.refiner:
            check_flat_poolings(configuration.refiner.architecture)

    @override
    def forward(self, volumes: Array, coarse: CoarseLogits | None = None) -> LeafLogits | RefinedLogits:  # type: ignore[override]
        """Run the U-Net on coarse volumes or, if `coarse` is given, the refiner on volumes of the plan's grid.

        One method serves both, because `DistributedDataParallel` shares only the gradients of a module's `forward`.
        """
        return super().forward(volumes) if coarse is None else self.refine(volumes, coarse)

    def refine(self, volumes: Array, coarse: CoarseLogits) -> RefinedLogits:
        """Refine the uncertain voxels of (samples, C, D, H, W) volumes, whose shape `cell_shape` must divide."""
        cell_logits = average_cells(coarse.values, self.refiner.cell_shape)
        grid = self.build_trees(volumes, compute_margins(cell_logits), coarse.max_margin)
        device = self.unet.head.weight.device
        with mixed_precision(device):
            indices, corrections = self.refiner(torch.as_tensor(volumes), cell_logits, grid, coarse.class_indices)
        return RefinedLogits(indices, corrections + coarse.values.flatten(1).index_select(1, indices).to(device))

    def build_trees(self, volumes: Array, margins: Tensor, max_margin: float) -> OctreeGrid:
        """Split each sample's cells wherever their (samples, d, h, w) `margins` are too low."""
        settings = self.configuration.refiner
        assert settings
        flat = settings.architecture.flat_poolings > 0
        backend = backend_for(volumes)
        sure_limit = min(settings.sure_margin, max_margin)
        edge_limit = min(settings.sure_margin + settings.edge_margin, max_margin)
        cell_means = backend.adopt(average_cells(torch.as_tensor(volumes), settings.cell_shape), volumes)
        levels = []
        for cells, cell_margins in zip(cell_means, backend.adopt(margins, volumes), strict=True):
            is_edge = self._find_edges(cells, flat)
            is_uncertain = (cell_margins < sure_limit) | (is_edge & (cell_margins < edge_limit))
            splits = [score > 0 for score in VoxelPriority(is_uncertain)(cells, flat)]
            levels.append(levels_from_splits(splits, flat))
        _, depth, height, width = margins.shape
        return OctreeGrid(backend.xp.stack(levels), (depth, height, width), flat=flat, trusted=True)

    def _find_edges(self, cells: Array, flat: bool) -> Array:
        """Mark the (C, d, h, w) cells whose split score exceeds τ. Without a τ, the one that fills the footprint."""
        splitter = Splitter(cells, score=self.split_score, flat=flat)
        tau = normalise_tau(self.plan, self.configuration)
        if self.configuration.tau is None:
            tau = splitter.tau_for(max(self.configuration.footprint, splitter.smallest_footprint))
        return spread(splitter.scores[0] > tau, cells.shape[1:], flat)

    @override
    def first_guessers(self) -> Sequence[UNet]:
        return [self.unet]

    @override
    def set_footprint(self, footprint: float) -> None:
        if not self.configuration.refiner:
            raise InputError("The footprint cannot change, because this model's refiner is null.")
        self.configuration = replace_footprint(self.configuration, footprint, self.configuration.tau)
