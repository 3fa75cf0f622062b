"""The octree backbone: native resolution where it matters, and wide leaves elsewhere."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import override

import numpy as np
import torch
from torch import Tensor

from octnnunet.errors import InputError
from octnnunet.inference.backbones.class_maps import interpolated_maps
from octnnunet.inference.backbones.costs import Cost, rows_by_level, unet_cost
from octnnunet.inference.backbones.dense import Backbone, LeafLogits, run_unet
from octnnunet.inference.backbones.scouting import DoubtFirst, logits_at_leaves, run_scout
from octnnunet.inference.backbones.sizing import Sizing
from octnnunet.nn import Architecture, UNet
from octnnunet.octree import OctreeGrid, SplitScore
from octnnunet.octree.cells import DEPTH, Array, smallest_footprint
from octnnunet.runtime.plugins import load_plugin
from octnnunet.schema.configuration import Configuration, downsampled_shape
from octnnunet.schema.fingerprint import Fingerprint
from octnnunet.schema.plan import Plan
from octnnunet.textfiles.documents import parse
from octnnunet.transform.probabilities import ClassMap, class_maps
from octnnunet.transform.window import window_score

NODE_BYTES = 29  # of the node table. A level has as many nodes as the next one has rows.
TREE_BYTES_PER_VOXEL = 0.7  # of the maps from cells to rows


def intensity_range(plan: Plan) -> SplitScore:
    """The default split score: a cell's range of intensities, above all within the plan's window."""
    return window_score(plan.window, plan.preprocessing.normalisation, plan.outside_window)


def check_flat_poolings(architecture: Architecture) -> None:
    """Raise an `InputError` if a U-Net's first poolings suit neither a flat octree nor a cubic one."""
    if 0 < architecture.flat_poolings < min(DEPTH, architecture.levels - 1):
        raise InputError(f"An octree needs flat_poolings of 0 or at least {DEPTH}, got {architecture.flat_poolings}.")


def normalise_tau(plan: Plan, configuration: Configuration) -> float:
    """Convert the configuration's τ to normalised units. Every score exceeds a τ of None."""
    return -math.inf if configuration.tau is None else configuration.tau / plan.preprocessing.normalisation[0].std


def replace_footprint(configuration: Configuration, footprint: float, tau: float | None) -> Configuration:
    """Return a validated copy of `configuration` with this `footprint` and `tau`."""
    return parse(Configuration, configuration.model_dump() | {"footprint": footprint, "tau": tau}, "Bad option")


class OctreeBackbone(Backbone):
    """A U-Net on the leaves of a tree that is built anew for each sample.

    With a scout, the tree is finest where that small downsampled U-Net is unsure. The scout shapes the tree and
    nothing else. Leaves that are left over, or all without a scout, go where the split score is highest.
    """

    max_step_seconds = 12
    uses_scout = True
    uses_tree = True

    def __init__(self, plan: Plan, configuration: Configuration) -> None:
        super().__init__(plan, configuration)
        self.split_score: SplitScore = load_plugin("split_score", configuration.split_score)(plan)
        if configuration.scout:
            self.scout = UNet(self.channels, self.classes, configuration.scout.architecture)

    @override
    @classmethod
    def configure(cls, sizing: Sizing) -> Configuration:
        changes = {
            "footprint": sizing.footprint,
            "tau": sizing.fingerprint.curve.at(sizing.footprint).tau,
            "scout": sizing.scout(),
        }
        return super().configure(sizing).model_copy(update=changes)

    @override
    @classmethod
    def check(cls, configuration: Configuration) -> None:
        super().check(configuration)
        check_flat_poolings(configuration.architecture)
        smallest = smallest_footprint(configuration.patch_size, configuration.flat)
        if configuration.footprint < smallest:
            raise InputError(
                f"A patch of shape {configuration.patch_size} needs a footprint of at least "
                f"{math.ceil(smallest * 1e5) / 1e5:g}, got {configuration.footprint:g}."
            )

    @override
    @classmethod
    def rows(cls, configuration: Configuration, shape: Sequence[int], fingerprint: Fingerprint) -> list[float]:
        pooled = fingerprint.curve.at(configuration.footprint).pooled_footprints
        return rows_by_level(configuration.architecture, shape, [configuration.footprint, *pooled])

    @override
    @classmethod
    def cost(cls, configuration: Configuration, shape: Sequence[int], fingerprint: Fingerprint) -> Cost:
        cost = super().cost(configuration, shape, fingerprint)
        nodes = sum(cls.rows(configuration, shape, fingerprint)[1 : DEPTH + 1])
        tree_bytes = NODE_BYTES * nodes + TREE_BYTES_PER_VOXEL * math.prod(shape)
        cost = replace(cost, table_bytes=cost.table_bytes + tree_bytes)
        scout = configuration.scout
        if scout is None:
            return cost
        rows = rows_by_level(scout.architecture, downsampled_shape(shape, scout.footprint, configuration.flat))
        cost = cost.with_network(unet_cost(scout.architecture, rows, fingerprint.channels))
        return replace(cost, loss_points=2 * cost.loss_points)  # the scout's loss is taken at the leaves too

    @override
    def forward(self, volumes: Array) -> LeafLogits:
        scout = self.configuration.scout
        if self._keeps_every_voxel:
            return super().forward(volumes)
        if scout is None:
            grid = self._split(volumes, [self.split_score] * len(volumes))
            return LeafLogits(grid, [self.segment_leaves(volumes, grid)])
        scouted = run_scout(self.scout, volumes, scout.footprint, self.configuration.flat)
        grid = self.split_by_doubt(volumes, scouted.logits)
        logits = [self.segment_leaves(volumes, grid)]
        if scouted.logits.requires_grad:  # only the loss reads these
            logits.append(logits_at_leaves(self.scout, scouted, grid))
        return LeafLogits(grid, logits)

    def split_by_doubt(self, volumes: Array, scouted: Tensor) -> OctreeGrid:
        """Build the trees of (samples, C, D, H, W) volumes from the scout's (classes, samples, d, h, w) logits."""
        scout = self.configuration.scout
        assert scout
        scores = [
            DoubtFirst(sample, scout.sure_margin, scout.edge_margin, self.split_score, self._tau)
            for sample in scouted.detach().unbind(1)
        ]
        return self._split(volumes, scores)

    def segment_leaves(self, volumes: Array, grid: OctreeGrid) -> Tensor:
        """Logits as (classes, leaves), for (samples, C, D, H, W) volumes whose trees are built already."""
        return run_unet(self.unet, volumes, grid)

    @override
    def class_maps(self, volumes: Array, negligible: float) -> Iterator[ClassMap]:
        grid, logits = self(volumes)
        if isinstance(grid, OctreeGrid):
            return interpolated_maps(grid, logits[0], negligible)
        return class_maps(logits[0].softmax(0).reshape(-1, *grid.shape).numpy(force=True), negligible)

    @override
    def against_labels(
        self, answer: LeafLogits, labels: Array, rng: np.random.Generator
    ) -> tuple[list[Tensor], Tensor]:
        if not isinstance(answer.grid, OctreeGrid):
            return super().against_labels(answer, labels, rng)
        return answer.logits, torch.as_tensor(answer.grid.class_counts(labels, self.classes))

    @override
    def set_footprint(self, footprint: float) -> None:
        configuration = replace_footprint(self.configuration, footprint, tau=None)  # τ would cap the leaves
        self.check(configuration)
        self.configuration = configuration

    @property
    def _keeps_every_voxel(self) -> bool:
        """Then no tree need be built, since a dense grid gives the same result sooner."""
        configuration = self.configuration
        return configuration.footprint == 1 and configuration.tau is None and configuration.scout is None

    @property
    def _tau(self) -> float:
        """The configuration's τ in normalised units."""
        return normalise_tau(self.plan, self.configuration)

    def _split(self, volumes: Array, scores: Sequence[SplitScore]) -> OctreeGrid:
        flat = self.configuration.flat
        # `check` holds for the patch. A scan of another shape may have more leaves cut short at its edges.
        footprint = max(self.configuration.footprint, smallest_footprint(volumes.shape[2:], flat))
        return OctreeGrid.of(volumes, scores, footprint, tau=self._tau, flat=flat)
