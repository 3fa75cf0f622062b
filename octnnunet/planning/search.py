"""Finding the largest configuration of a backbone that fits a device."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from octnnunet.imaging.formats import MAX_VOXELS
from octnnunet.inference.backbones import Sizing, backbone_class
from octnnunet.octree.cells import Shape
from octnnunet.planning.costs import CostModel
from octnnunet.planning.options import Options
from octnnunet.schema.configuration import NATIVE, Configuration, Regions

USEFUL_FVD = 8
GOOD_FVD = 16
WIDER_FVDS_ON_GPU = (32, 24, 20, 16, 12)
WIDER_FVDS_ON_CPU = (32, 24, 16)  # whole registers: the widths between take as long as the next
LAST_RESORT_FVD = 4
HEADROOM = 1.15  # the estimate's stated error
SKIP_BELOW = 0.1  # no structure is likelier than this in a window that is skipped
MIN_PATCH_SIDE = 32
QUICK_STEP = 0.3  # seconds: on a CPU, a network is widened only while a step stays this quick
MODERATE_STEP = 1.0  # seconds: but it gets the good FVD while a step stays within this


class Size(NamedTuple):
    """How large a model is, whatever its backbone."""

    fvd: int
    patch_size: Shape
    batch_size: int
    downsampling: tuple[float, float, float] = NATIVE

    @classmethod
    def of(cls, configuration: Configuration) -> Size:
        """The size of an existing configuration."""
        return cls(
            configuration.architecture.fvd,
            configuration.patch_size,
            configuration.batch_size,
            configuration.downsampling,
        )


class SizeSearch:
    """Asks backbones for their configurations and costs at ever smaller sizes.

    Attributes:
        largest_patch: The one to try first. It holds most scans whole, or most regions.
        regions: What every configuration gets, if the networks are to see regions.
    """

    def __init__(
        self, costs: CostModel, budget_gb: float, options: Options, largest_patch: Shape, regions: Regions | None
    ) -> None:
        self.costs = costs
        self.budget_gb = budget_gb
        self.options = options
        self.on_cpu = costs.cores is not None
        self.largest_patch = largest_patch
        self.regions = regions

    def configure(self, backbone: str, footprint: float, size: Size) -> Configuration:
        """A backbone's default configuration at this footprint and size."""
        sizing = Sizing(
            backbone=backbone,
            footprint=footprint,
            fvd=size.fvd,
            patch_size=size.patch_size,
            batch_size=size.batch_size,
            fingerprint=self.costs.fingerprint,
            on_cpu=self.on_cpu,
            scout_footprint=self.options.scout_footprint,
            downsampling=size.downsampling,
            uses_tree=backbone_class(backbone).uses_tree,
        )
        configuration = backbone_class(backbone).configure(sizing)
        windows = configuration.sliding_window.model_copy(update={"skip_below": SKIP_BELOW})
        return configuration.model_copy(update={"regions": self.regions, "sliding_window": windows})

    def needed_gb(self, configuration: Configuration) -> float:
        """The smallest budget that a configuration fits."""
        return self.costs.estimate(configuration).memory_gb * HEADROOM

    def fits(self, configuration: Configuration, max_step_seconds: float = math.inf) -> bool:
        """Whether a configuration is within the memory budget and, on a CPU, within this time for a step."""
        if self.needed_gb(configuration) > self.budget_gb:
            return False
        return not self.on_cpu or self.costs.estimate(configuration).step_seconds <= max_step_seconds

    def patches(self) -> list[Shape]:
        """The largest patch, then ever smaller patches, each cut along its physically longest side."""
        spacing = self.costs.fingerprint.preprocessing.sampling.spacing
        patches = [self.largest_patch]
        while max(patches[-1]) > MIN_PATCH_SIDE:
            sides = list(patches[-1])
            long_axes = [axis for axis in range(3) if sides[axis] > MIN_PATCH_SIDE]
            longest = long_axes[np.argmax([sides[axis] * spacing[axis] for axis in long_axes])]
            sides[longest] = max(int(sides[longest] * 0.9) // 8 * 8, MIN_PATCH_SIDE)
            patches.append((sides[0], sides[1], sides[2]))
        return patches

    def size(self, fvd: int, patch: Shape, batch_size: int) -> Size:
        """A size as given, but for what the user has fixed."""
        return Size(self.options.fvd or fvd, patch, self.options.batch_size or batch_size)

    def smallest_size(self) -> Size:
        """The last size that `largest` tries."""
        return self.size(LAST_RESORT_FVD, self.patches()[-1], 1)

    def _sizes(self, slowest_step: float) -> Iterator[tuple[Size, float]]:
        """Sizes from the best to the worst, each with the longest step in seconds at which it is still worth it."""
        patches = self.patches()
        for patch in patches:
            if not self.options.fvd:
                for fvd in WIDER_FVDS_ON_CPU if self.on_cpu else WIDER_FVDS_ON_GPU:
                    yield self.size(fvd, patch, 2), QUICK_STEP
                if self.on_cpu:
                    yield self.size(GOOD_FVD, patch, 1), MODERATE_STEP
            yield self.size(USEFUL_FVD, patch, 2), MODERATE_STEP
            yield self.size(USEFUL_FVD, patch, 1), slowest_step
        for patch in patches:
            yield self.size(LAST_RESORT_FVD, patch, 1), math.inf

    def largest(
        self,
        backbone: str,
        footprint: float,
        downsampling: tuple[float, float, float] = NATIVE,
    ) -> Configuration | None:
        """The best configuration that fits, if any does. Context comes first, then a batch of two, then width.

        Args:
            backbone: Its name.
            footprint: The share of the voxels that it is offered as rows.
            downsampling: The width of its U-Net's voxels, in those of the plan's grid.
        """
        for size, max_step_seconds in self._sizes(backbone_class(backbone).max_step_seconds):
            if size.batch_size * math.prod(size.patch_size) > MAX_VOXELS * math.prod(downsampling):
                continue
            size = size._replace(downsampling=downsampling)
            configuration = self.configure(backbone, footprint, size)
            if self.fits(configuration, max_step_seconds):
                return configuration
        return None
