"""The dense backbone, which all others derive from."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from octnnunet.errors import InputError
from octnnunet.inference.backbones.costs import Cost, rows_by_level, unet_cost
from octnnunet.inference.backbones.sizing import Sizing
from octnnunet.nn import UNet
from octnnunet.nn.backend import runs_triton
from octnnunet.octree import Grid
from octnnunet.octree.backend import backend_for
from octnnunet.octree.cells import Array
from octnnunet.octree.grid import dense_grid
from octnnunet.schema.configuration import NATIVE, Configuration
from octnnunet.schema.fingerprint import Fingerprint
from octnnunet.schema.plan import Plan
from octnnunet.schema.recipe import Recipe
from octnnunet.textfiles.documents import parse
from octnnunet.transform.probabilities import ClassMap, class_maps


class LeafLogits(NamedTuple):
    """A backbone's answer for a batch."""

    grid: Grid
    """Which voxels each leaf stands for."""
    logits: list[Tensor]
    """The first is the answer, as (classes, leaves). Any others, such as a scout's, only go to `against_labels`."""


def mixed_precision(device: torch.device) -> AbstractContextManager[object]:
    """The context to run a U-Net in: bfloat16 where the device has kernels for it."""
    return torch.autocast(device.type, torch.bfloat16) if runs_triton(device) else nullcontext()


def run_unet(unet: UNet, volumes: Array, grid: Grid) -> Tensor:
    """Give a U-Net each leaf's mean of (samples, C, D, H, W) volumes. Returns float32 logits as (classes, leaves)."""
    device = unet.head.weight.device
    with mixed_precision(device):
        means = torch.as_tensor(grid.average(volumes)).to(device)
        return unet(means, grid).T.float()


class Backbone(nn.Module):
    """A U-Net on every voxel, and the base class of all backbones.

    The class methods answer the planner, before any network is built. The other methods train and predict.
    Volumes and labels are numpy arrays, or tensors where the backbone runs on a CUDA device.
    """

    max_step_seconds: ClassVar[float] = 3
    """On a CPU, the planner cuts the patch until a training step takes no longer than this."""
    uses_scout: ClassVar[bool] = False
    """Whether a configuration may give it a `scout`."""
    uses_refiner: ClassVar[bool] = False
    """Whether a configuration may give it a `refiner`."""
    uses_tree: ClassVar[bool] = False
    """Whether `self.unet` runs on an octree, whose first three poolings must all be flat or all be cubic."""
    refines_scout: ClassVar[bool] = False
    """Whether `self.unet` only corrects the scout, and is of no use without it."""

    def __init_subclass__(cls) -> None:
        """Give a plug-in that has its own `probabilities` the `class_maps` that are cut from them."""
        super().__init_subclass__()
        if "probabilities" in vars(cls) and "class_maps" not in vars(cls):
            cls.class_maps = Backbone.class_maps  # type: ignore[method-assign]

    def __init__(self, plan: Plan, configuration: Configuration) -> None:
        super().__init__()
        self.plan = plan
        self.configuration = configuration
        self.channels = len(plan.description.channel_names)
        self.classes = len(plan.description.label_values)
        self.unet = UNet(self.channels + self.extra_channels(configuration), self.classes, configuration.architecture)

    @classmethod
    def extra_channels(cls, configuration: Configuration) -> int:
        """The inputs that `self.unet` takes besides the scan's channels. They count in its cost."""
        return 0

    @classmethod
    def configure(cls, sizing: Sizing) -> Configuration:
        """The default configuration at one of the sizes that the planner tries. The planner adds the recipe."""
        fields = {
            "backbone": sizing.backbone,
            "architecture": sizing.architecture(),
            "downsampling": sizing.downsampling,
            "patch_size": sizing.patch_size,
            "sliding_window": sizing.sliding_window(),
            "batch_size": sizing.batch_size,
            "recipe": Recipe(epochs=1),
        }
        return parse(Configuration, fields, "Bad option")

    @classmethod
    def check(cls, configuration: Configuration) -> None:
        """Raise an `InputError` for a configuration, perhaps edited by hand, that cannot be run as it is written."""
        if configuration.scout and not cls.uses_scout:
            raise InputError(f"The {configuration.backbone} backbone cannot have a scout. Set it to null.")
        if configuration.downsampling != NATIVE and cls.uses_tree:
            raise InputError(f"The {configuration.backbone} backbone needs a downsampling of 1 along each axis.")
        if configuration.refiner and not cls.uses_refiner:
            raise InputError(f"The {configuration.backbone} backbone cannot have a refiner. Set it to null.")

    @classmethod
    def rows(cls, configuration: Configuration, shape: Sequence[int], fingerprint: Fingerprint) -> list[float]:
        """The rows that each level of the U-Net is expected to have, for one sample of this shape."""
        return rows_by_level(configuration.architecture, shape)

    @classmethod
    def cost(cls, configuration: Configuration, shape: Sequence[int], fingerprint: Fingerprint) -> Cost:
        """What one sample of this (D, H, W) shape costs in a training step."""
        rows = cls.rows(configuration, shape, fingerprint)
        return unet_cost(configuration.architecture, rows, fingerprint.channels + cls.extra_channels(configuration))

    def forward(self, volumes: Array) -> LeafLogits:
        """Segment a batch.

        Args:
            volumes: Normalised scans, (samples, C, D, H, W). Labels are not passed, so they cannot shape a tree.

        Returns:
            The grid that was used, and logits on it.
        """
        grid = dense_grid(len(volumes), volumes.shape[2:])
        return LeafLogits(grid, [run_unet(self.unet, volumes, grid)])

    def probabilities(self, volumes: Array) -> Tensor:
        """Each voxel's class probabilities, as (samples, classes, D, H, W) on the CPU.

        Interpolation between wide leaves overshoots and is clipped, so there a voxel's sum can exceed 1.
        """
        grid, logits = self(volumes)
        on_leaves = backend_for(volumes).adopt(logits[0].softmax(0).T, volumes)
        return torch.as_tensor(grid.interpolate(on_leaves)).clamp_(0, 1).cpu()

    def class_maps(self, volumes: Array, negligible: float) -> Iterator[ClassMap]:
        """What `probabilities` gives for a batch of one, but only where a class is likelier than `negligible`."""
        return class_maps(self.probabilities(volumes)[0].numpy(), negligible)

    def against_labels(
        self, answer: LeafLogits, labels: Array, rng: np.random.Generator
    ) -> tuple[list[Tensor], Tensor]:
        """Bring logits and labels to the same points, where the loss is taken.

        Args:
            answer: What `forward` returned.
            labels: The class of each voxel, (samples, D, H, W).
            rng: This step's generator, for a backbone that samples the points.

        Returns:
            The logits, and how many voxels of each class a point stands for. All are (classes, points).
        """
        return answer.logits, self.encode_labels(labels)

    def first_guessers(self) -> Sequence[UNet]:
        """The U-Nets whose logits should start at the classes' shares."""
        unets = [module for module in self.modules() if isinstance(module, UNet)]
        return [unet for unet in unets if unet.head.out_features == self.classes]

    def set_footprint(self, footprint: float) -> None:
        """Predict with another footprint from now on, if the weights allow that."""
        raise InputError(
            f"Only an octree's footprint can change after training; this model is {self.configuration.backbone}."
        )

    def encode_labels(self, labels: Array) -> Tensor:
        """One-hot encode classes, as (classes, voxels). Ignored voxels are in no class."""
        voxels = torch.as_tensor(labels).reshape(-1)
        classes = torch.arange(self.classes, device=voxels.device).byte()
        return (voxels == classes[:, None]).float()
