"""One model of a plan: its backbone, network, patch and recipe."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from octnnunet.imaging.formats import MAX_VOXELS
from octnnunet.nn import Architecture
from octnnunet.octree.cells import Shape
from octnnunet.schema.recipe import Recipe
from octnnunet.textfiles.documents import Document, parse

Footprint = Annotated[float, Field(gt=0, le=1)]
"""The rows that a network works on, as a share of the scan's voxels."""
Factor = Annotated[float, Field(ge=1, le=1024)]
CellSide = Annotated[int, Field(ge=1, le=8)]
NATIVE = (1, 1, 1)
MAX_LEVELS = 10
MAX_WIDTH = 4096


class Estimate(Document):
    """What the planner expects training to take."""

    memory_gb: float
    step_seconds: float


class Scout(Document):
    """A small downsampled U-Net. Its doubt decides where an octree splits."""

    footprint: Footprint
    architecture: Architecture
    sure_margin: NonNegativeFloat = 5
    """The scout is sure of a cell if its two highest logits differ by this. At 5, the odds are 150 to 1."""
    edge_margin: NonNegativeFloat = 4
    """How much more it takes on the scan's sharpest edge, since a misplaced border probably belongs on an edge."""


class Refiner(Document):
    """An octree network that corrects the border of a coarse prediction, at the plan's resolution."""

    architecture: Architecture
    cell_shape: tuple[CellSide, CellSide, CellSide] = NATIVE
    """The voxels in the smallest leaf. Each has its own inputs and logits, so a larger leaf loses no resolution."""
    sure_margin: NonNegativeFloat = 3
    """A leaf is refined if the two highest coarse logits differ by less than this."""
    edge_margin: NonNegativeFloat = 1
    """Added to `sure_margin` where the split score exceeds τ."""
    time_fraction: float = Field(gt=0, lt=1)
    """The fraction of a run, at its end, that trains the refiner."""
    block_shape: tuple[PositiveInt, PositiveInt, PositiveInt]
    """The size of one training block, in units of `cell_shape`."""
    block_count: PositiveInt
    """The blocks in one training step."""

    @property
    def block_size(self) -> np.ndarray:
        """The size of one training block, in voxels."""
        return np.multiply(self.block_shape, self.cell_shape)


class ShortRun(Document):
    """A size that learns sooner, for a run that is given too few minutes to train the configuration's own."""

    below_minutes: NonNegativeFloat
    fvd: PositiveInt
    batch_size: PositiveInt
    changes: dict[str, Any] = {}
    """Further keys of the configuration, such as `downsampling`. Nested objects are merged key by key."""
    estimate: Estimate | None = None


class Crop(Document):
    """The network sees one patch, centred on a structure. All that lies outside it is background."""

    label: str
    locator: str
    """The configuration that finds the structure wherever labels may not be used."""


class Regions(Document):
    """The network sees only patches around what a quick, coarse network finds. All the rest is background."""

    locator: Configuration
    """That network. It is trained first, in the same run."""
    margin: tuple[PositiveInt, PositiveInt, PositiveInt]
    """The voxels on either side of a usual region. Pieces that are nearer than twice this form one region."""
    largest: tuple[PositiveInt, PositiveInt, PositiveInt] | None = None
    """Pieces are joined only while their region stays within this size, so a stray piece cannot blow up the box."""
    threshold: float = Field(default=0.5, gt=0, le=1)
    """A class is located where its probability reaches this share of its highest in the scan."""
    smallest_piece: float = Field(default=0.1, ge=0, le=1)
    """A located piece is passed over if it has less than this share of the voxels of its class's largest."""
    corrections: int = Field(default=2, ge=0, le=10)
    """How often at most a region is segmented again, in a box about what the network has found."""
    most: PositiveInt | None = None
    """The most regions that a scan is expected to have."""
    least_support: float = Field(default=0.75, ge=0, le=1)
    """Beyond that many, a box keeps a class only where the locator supports it by this share of its best support."""

    @model_validator(mode="after")
    def _locator_sees_whole_scans(self) -> Self:
        if self.locator.regions or self.locator.crop:
            raise ValueError("a locator can have neither regions nor a crop")
        return self


class SlidingWindow(Document):
    """How a scan that is larger than the patch is predicted."""

    one_pass_slack: float = Field(default=1.25, ge=1)
    """An axis up to this many times as long as the patch's is taken whole."""
    overlap: float = Field(default=0.5, ge=0, lt=1)
    """The share of a window that the next one covers too."""
    sigma: PositiveFloat = 0.125
    """Windows are blended with Gaussian weights. This is their standard deviation, as a share of the window."""
    skip_below: float = Field(default=0, ge=0, lt=1)
    """Windows that just cover the scan go first. The others run only where those found a structure this likely."""


def _check_architecture(architecture: Architecture) -> None:
    sizes = architecture.fvd, architecture.levels, architecture.max_channels
    if min(sizes) < 1 or min(architecture.flat_poolings, architecture.planar_levels) < 0:
        raise ValueError(f"the architecture needs positive sizes, got {architecture}")
    if not (0 <= architecture.negative_slope <= 1 and 0 < architecture.epsilon <= 1):
        raise ValueError(f"the architecture needs a negative_slope and an epsilon from 0 to 1, got {architecture}")
    if architecture.levels > MAX_LEVELS or max(architecture.fvd, architecture.max_channels) > MAX_WIDTH:
        raise ValueError(f"the architecture may have {MAX_LEVELS} levels and {MAX_WIDTH} channels, got {architecture}")


def _narrowed(architecture: Architecture, fvd: int) -> Architecture:
    """Released models are built by this rule, so its figures never change."""
    if architecture.fvd <= fvd:
        return architecture
    return replace(architecture, fvd=fvd, max_channels=min(architecture.max_channels, max(4 * fvd, 64)))


def _merge_changes(content: Any, changes: Any) -> Any:
    if not (isinstance(content, dict) and isinstance(changes, dict)):
        return changes
    return content | {key: _merge_changes(content.get(key), value) for key, value in changes.items()}


def _divide_shape(shape: Sequence[int], factors: Sequence[float]) -> Shape:
    depth, height, width = (math.ceil(round(size / factor, 6)) for size, factor in zip(shape, factors, strict=True))
    return depth, height, width


def _downsample_regions(regions: Regions, factors: Sequence[float]) -> Regions:
    """Convert `regions` to voxels that are `factors` times as wide. The locator keeps its field of view."""
    locator = regions.locator
    coarsening = np.maximum(np.round(np.divide(locator.coarsening, factors)), 1).astype(int)
    patch_size = _divide_shape(locator.patch_size, coarsening * factors / locator.coarsening)
    changes = {
        "locator": locator.model_copy(update={"coarsening": tuple(coarsening.tolist()), "patch_size": patch_size}),
        "margin": _divide_shape(regions.margin, factors),
        "largest": regions.largest and _divide_shape(regions.largest, factors),
    }
    return regions.model_copy(update=changes)


class Configuration(Document):
    """A model that can be trained. Whether its backbone can run it is for `Backbone.check` to say."""

    backbone: str
    """cascade, octree, downsampled, dense, or a plug-in's."""
    split_score: str = "intensity_range"
    footprint: Footprint = 1
    tau: NonNegativeFloat | None = None
    """If set, intensities split a cell only above it and the footprint is a cap. In the first channel's units."""
    architecture: Architecture
    scout: Scout | None = None
    refiner: Refiner | None = None
    downsampling: tuple[Factor, Factor, Factor] = NATIVE
    """The width of the U-Net's voxels along each axis, in voxels of the plan's grid."""
    crop: Crop | None = None
    regions: Regions | None = None
    coarsening: tuple[PositiveInt, PositiveInt, PositiveInt] = (1, 1, 1)
    """Only for a locator: how many voxels of its owner's grid make one of its own, along each axis."""
    patch_size: tuple[PositiveInt, PositiveInt, PositiveInt]
    """The voxels of one training sample, on the plan's grid."""
    sliding_window: SlidingWindow = SlidingWindow()
    batch_size: PositiveInt
    recipe: Recipe
    estimate: Estimate | None = None
    short_runs: list[ShortRun] = []
    """A run that is given in minutes takes the first of these that it is short enough for."""

    @model_validator(mode="after")
    def _sizes_are_within_limits(self) -> Self:
        _check_architecture(self.architecture)
        if self.scout:
            _check_architecture(self.scout.architecture)
        if self.refiner:
            _check_architecture(self.refiner.architecture)
            if self.refiner.block_count * math.prod(self.refiner.block_size.tolist()) > MAX_VOXELS:
                raise ValueError(f"the refiner's blocks may hold {MAX_VOXELS:,} voxels in total")
        if self.batch_size * math.prod(self.patch_size) > MAX_VOXELS * math.prod(self.downsampling):
            raise ValueError(f"a batch may hold {MAX_VOXELS:,} voxels, got {self.batch_size} × {self.patch_size}")
        return self

    @model_validator(mode="after")
    def _is_located_in_one_way(self) -> Self:
        if self.crop and self.regions:
            raise ValueError("a configuration can have a crop or regions, but not both")
        if self.crop and self.downsampling != NATIVE:
            raise ValueError(f"a configuration with a crop needs a downsampling of 1, got {self.downsampling}")
        return self

    @property
    def flat(self) -> bool:
        """Whether the scans have thick slices, which leaves and the first poolings never merge."""
        return self.architecture.flat_poolings > 0

    def for_short_run(self, short: ShortRun) -> Self:
        """The configuration that such a run trains."""
        content = _merge_changes(self.model_dump(), short.changes) | {"estimate": short.estimate}
        return parse(type(self), content, "Bad entry in short_runs").narrowed(short.fvd, short.batch_size)

    def to_network_grid(self) -> Self:
        """Convert `patch_size` and `regions` from voxels of the plan's grid to those of the U-Net."""
        if self.downsampling == NATIVE:
            return self
        changes = {
            "patch_size": _divide_shape(self.patch_size, self.downsampling),
            "regions": self.regions and _downsample_regions(self.regions, self.downsampling),
        }
        return self.model_copy(update=changes)

    def narrowed(self, fvd: int, batch_size: int) -> Self:
        """A copy whose networks have at most this FVD, and whose batch has at most this size."""
        scout = self.scout
        if scout:
            scout = scout.model_copy(update={"architecture": _narrowed(scout.architecture, fvd)})
        changes = {
            "architecture": _narrowed(self.architecture, fvd),
            "scout": scout,
            "batch_size": min(self.batch_size, batch_size),
        }
        return self.model_copy(update=changes)

    def window_for(self, shape: Sequence[int]) -> list[int]:
        """The voxels that the network sees at once when it predicts a scan of this shape. Never less than the patch."""
        slack = self.sliding_window.one_pass_slack
        return [
            max(size, side) if size <= slack * side else side for size, side in zip(shape, self.patch_size, strict=True)
        ]


def downsampled_shape(shape: Sequence[int], footprint: float, flat: bool) -> Shape:
    """The shape with `footprint` times the voxels. Thick slices are all kept."""
    zoom = footprint ** (1 / (2 if flat else 3))
    depth, height, width = (max(round(size * zoom), 1) for size in shape)
    return (shape[0] if flat else depth), height, width
