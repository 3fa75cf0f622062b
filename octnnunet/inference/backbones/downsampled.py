"""The downsampled backbone: the baseline that an octree has to beat."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import override

import numpy as np
import torch
from torch import Tensor

from octnnunet.imaging.resampling import resize
from octnnunet.inference.backbones.class_maps import enlarged_maps
from octnnunet.inference.backbones.costs import Cost, rows_by_level
from octnnunet.inference.backbones.dense import Backbone, LeafLogits, run_unet
from octnnunet.inference.backbones.sizing import Sizing
from octnnunet.octree import Grid
from octnnunet.octree.cells import Array, Shape
from octnnunet.octree.grid import dense_grid
from octnnunet.schema.configuration import Configuration, downsampled_shape
from octnnunet.schema.fingerprint import Fingerprint
from octnnunet.transform.probabilities import ClassMap

MAX_LOSS_VOXELS = 1 << 17  # of a sample; beyond it the loss takes every second voxel


def shrink(volumes: Array, footprint: float, flat: bool) -> tuple[Tensor, Grid]:
    """Resize (samples, C, D, H, W) volumes to `footprint` times their voxels. Returns them and their grid."""
    shape = downsampled_shape(volumes.shape[2:], footprint, flat)
    return resize(torch.as_tensor(volumes), shape, cubic=True), dense_grid(len(volumes), shape)


def _loss_strides(shape: Sequence[int], flat: bool) -> Shape:
    """The distance along each axis between the voxels at which the loss is taken."""
    stride = 1 if math.prod(shape) <= MAX_LOSS_VOXELS else 2
    return (1 if flat else stride), stride, stride


def _as_volumes(answer: LeafLogits) -> Tensor:
    """The logits on a dense grid, as (classes, samples, d, h, w)."""
    return answer.logits[0].reshape(len(answer.logits[0]), -1, *answer.grid.shape)


def on_loss_lattice(logits: Tensor, labels: Array, flat: bool, rng: np.random.Generator) -> tuple[Tensor, Array]:
    """Interpolate downsampled (classes, samples, d, h, w) logits at the voxels where the loss is taken.

    A lattice with a random offset samples the native loss without bias, at an eighth of its cost.

    Returns:
        The logits as (classes, points), and those voxels' labels.
    """
    shape = labels.shape[1:]
    lattice = []
    for stride, size in zip(_loss_strides(shape, flat), shape, strict=True):
        offset = int(rng.integers(min(stride, size)))
        lattice.append(slice(offset, None, stride))
    return resize(logits, shape, keep=lattice).flatten(1), labels[:, *lattice]


class DownsampledBackbone(Backbone):
    """A U-Net on an anti-aliased smaller scan. Its logits are interpolated to the native grid, in training too."""

    max_step_seconds = 12

    @override
    @classmethod
    def configure(cls, sizing: Sizing) -> Configuration:
        changes = {"footprint": sizing.footprint, "architecture": sizing.architecture(sizing.footprint)}
        return super().configure(sizing).model_copy(update=changes)

    @override
    @classmethod
    def rows(cls, configuration: Configuration, shape: Sequence[int], fingerprint: Fingerprint) -> list[float]:
        seen = downsampled_shape(shape, configuration.footprint, configuration.flat)
        return rows_by_level(configuration.architecture, seen)

    @override
    @classmethod
    def cost(cls, configuration: Configuration, shape: Sequence[int], fingerprint: Fingerprint) -> Cost:
        loss_points = math.prod(shape) / math.prod(_loss_strides(shape, configuration.flat))
        return replace(super().cost(configuration, shape, fingerprint), loss_points=loss_points)

    @override
    def forward(self, volumes: Array) -> LeafLogits:
        small, grid = shrink(volumes, self.configuration.footprint, self.configuration.flat)
        return LeafLogits(grid, [run_unet(self.unet, small, grid)])

    @override
    def probabilities(self, volumes: Array) -> Tensor:
        logits = resize(_as_volumes(self(volumes)), volumes.shape[2:])
        return logits.softmax(0).transpose(0, 1).cpu()

    @override
    def class_maps(self, volumes: Array, negligible: float) -> Iterator[ClassMap]:
        return enlarged_maps(_as_volumes(self(volumes))[:, 0], volumes.shape[2:], negligible)

    @override
    def against_labels(
        self, answer: LeafLogits, labels: Array, rng: np.random.Generator
    ) -> tuple[list[Tensor], Tensor]:
        logits, sampled = on_loss_lattice(_as_volumes(answer), labels, self.configuration.flat, rng)
        return [logits], self.encode_labels(sampled)
