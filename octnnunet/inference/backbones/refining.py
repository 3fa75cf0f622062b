"""The backbone for short runs: a downsampled U-Net does the bulk, and a shallow octree network corrects it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import override

import numpy as np
import torch
from torch import Tensor

from octnnunet.inference.backbones.dense import LeafLogits, mixed_precision
from octnnunet.inference.backbones.downsampled import on_loss_lattice
from octnnunet.inference.backbones.octree import OctreeBackbone
from octnnunet.inference.backbones.scouting import logits_at_leaves, nearest_rows, run_scout
from octnnunet.inference.backbones.sizing import Sizing
from octnnunet.nn import UNet
from octnnunet.octree.cells import Array
from octnnunet.schema.configuration import Configuration
from octnnunet.schema.plan import Plan

SCOUT_VOXELS_PER_BORDER_VOXEL = 3
LEAST_STD = 1e-3  # so that a blank patch stays blank
FIRST_CORRECTION = 0.1  # of a usual last layer's weights, so that training starts from the scout's answer


class RefiningBackbone(OctreeBackbone):
    """An octree network that corrects its scout's logits, from each leaf's intensities and the scout's features.

    The scout supplies the context, so the octree network needs only the few layers that place a border. A step
    therefore takes about half as long as with a whole U-Net on the leaves.
    """

    refines_scout = True

    def __init__(self, plan: Plan, configuration: Configuration) -> None:
        super().__init__(plan, configuration)
        if configuration.scout:
            with torch.no_grad():
                self.unet.head.weight.mul_(FIRST_CORRECTION)

    @override
    @classmethod
    def extra_channels(cls, configuration: Configuration) -> int:
        return configuration.scout.architecture.fvd if configuration.scout else 0

    @override
    @classmethod
    def configure(cls, sizing: Sizing) -> Configuration:
        scout = sizing.scout(SCOUT_VOXELS_PER_BORDER_VOXEL)
        scout_voxel = scout.footprint ** -(1 / (2 if sizing.fingerprint.flat else 3))
        levels = 1 if scout_voxel < 3 else 2  # it must see further than one of the scout's voxels
        architecture = replace(sizing.architecture(), levels=levels)
        return super().configure(sizing).model_copy(update={"architecture": architecture, "scout": scout})

    @override
    def first_guessers(self) -> Sequence[UNet]:
        return [self.scout if self.configuration.scout else self.unet]

    @override
    def forward(self, volumes: Array) -> LeafLogits:
        scout = self.configuration.scout
        if scout is None:  # the plan has been edited
            return super().forward(volumes)
        device = self.unet.head.weight.device
        standardised = self._standardised(volumes)
        scouted = run_scout(self.scout, standardised, scout.footprint, self.configuration.flat)
        grid = self.split_by_doubt(volumes, scouted.logits)
        with mixed_precision(device):
            means = torch.as_tensor(grid.average(standardised)).to(scouted.features)
            context = scouted.features.index_select(0, nearest_rows(grid, scouted.logits.shape[2:], device))
            features = self.unet.features(torch.cat([means, context], 1), grid)
        # The correction is added in place, since with many classes a second matrix of logits would be dear.
        logits = logits_at_leaves(self.scout, scouted, grid).contiguous()
        logits.addmm_(self.unet.head.weight, features.T.float()).add_(self.unet.head.bias[:, None])
        return LeafLogits(grid, [logits, scouted.logits])

    @override
    def against_labels(
        self, answer: LeafLogits, labels: Array, rng: np.random.Generator
    ) -> tuple[list[Tensor], Tensor]:
        """Judge the scout as a downsampled U-Net is judged. The leaves are further points of the same loss."""
        if self.configuration.scout is None:
            return super().against_labels(answer, labels, rng)
        refined, scouted = answer.logits
        logits, sampled = on_loss_lattice(scouted, labels, self.configuration.flat, rng)
        counts = self.encode_labels(sampled).mul_(math.prod(labels.shape) / math.prod(sampled.shape))
        _, leaf_counts = super().against_labels(answer, labels, rng)
        return [torch.cat([refined, logits], 1)], torch.cat([leaf_counts, counts], 1)

    def _standardised(self, volumes: Array) -> Array:
        """Z-score each sample anew in the channels that are z-scored by scan, so that its field of view drops out."""
        schemes = self.plan.preprocessing.schemes
        if "zscore" not in schemes:
            return volumes
        result = torch.as_tensor(volumes).clone()
        for index, scheme in enumerate(schemes):
            if scheme == "zscore":
                channel = result[:, index]
                channel -= channel.mean((1, 2, 3), keepdim=True)
                channel /= channel.square().mean((1, 2, 3), keepdim=True).sqrt() + LEAST_STD
        return result.numpy() if isinstance(volumes, np.ndarray) else result
