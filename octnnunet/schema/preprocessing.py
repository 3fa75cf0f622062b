"""How a plan has scans resampled and normalised."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from octnnunet.imaging.intensities import Scheme
from octnnunet.octree.cells import Shape
from octnnunet.schema.migrations import STACK_RATIO_OF_VERSION_2
from octnnunet.textfiles.documents import Document

Axis = Literal[0, 1, 2]
THICK_SLICE_RATIO = 3
"""A scan has thick slices if one spacing is this many times the next."""
THICK_SLICE_TOLERANCE = 2
"""Interpolating between thick slices blurs anatomy more than this factor in thickness confuses a network."""
Window = list[tuple[float, float]]
"""For each channel, in its units, the lowest and highest intensity whose differences make an octree's cell split."""
OUTSIDE_WINDOW = 2**-8
"""The weight of other differences in a new plan: enough to break ties, so that leaves left over are still spent."""


def thick_axis(spacing: Sequence[float], ratio: float = THICK_SLICE_RATIO) -> int | None:
    """The axis whose spacing is at least `ratio` times that of both others, if there is one."""
    _, middle, largest = sorted(spacing)
    if largest < ratio * middle:
        return None
    return list(spacing).index(largest)


def with_first(axis: int) -> tuple[int, ...]:
    """The three axes, with `axis` moved to the front."""
    return axis, *(other for other in range(3) if other != axis)


class Sampling(Document):
    """The grid that the network sees."""

    axes: tuple[Axis, Axis, Axis] = (0, 1, 2)
    """Order of the superior, posterior and left axes. A thick-slice axis comes first."""
    spacing: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    """In millimetres, along those axes."""
    slice_tolerance: float = Field(default=1, ge=1)
    """Slices within this factor of the target thickness are kept as they are."""
    stack_ratio: float = Field(default=1.5, ge=1)
    """Where that factor exceeds 1, a scan's own slices come first if their spacing is this many times the next."""

    @model_validator(mode="after")
    def _axes_are_a_permutation(self) -> Self:
        if len(set(self.axes)) != 3:
            raise ValueError(f"axes must hold each of 0, 1 and 2, got {self.axes}")
        return self

    def axes_for(self, spacing: Sequence[float]) -> tuple[int, ...]:
        """The order in which to take the axes of a scan that has this spacing.

        Oblique stacks differ in the anatomical axis nearest to their slices', so each scan's own comes first.
        """
        if self.slice_tolerance == 1:
            return self.axes
        thick = thick_axis(spacing, self.stack_ratio)
        if thick is None or thick == self.axes[0]:
            return self.axes
        return with_first(thick)

    def get_downsampling(self, voxel_size: float, spacing: Sequence[float] | None = None) -> tuple[float, float, float]:
        """Return the factors that widen voxels of `spacing`, by default this grid's, to `voxel_size` millimetres.

        No axis is refined, and slices that scans keep as they are stay so.
        """
        depth, height, width = (max(round(voxel_size / mm, 2), 1.0) for mm in spacing or self.spacing)
        return (1.0 if self.slice_tolerance >= THICK_SLICE_TOLERANCE else depth), height, width

    def shape_for(self, shape: Sequence[int], spacing: Sequence[float]) -> Shape:
        """The shape on this grid of a scan that has not been transposed yet."""
        axes = self.axes_for(spacing)
        zooms = [spacing[axis] / target for axis, target in zip(axes, self.spacing, strict=True)]
        if max(zooms[0], 1 / zooms[0]) <= self.slice_tolerance * 1.001:  # headers round the spacing
            zooms[0] = 1
        depth, height, width = (max(round(shape[axis] * zoom), 1) for axis, zoom in zip(axes, zooms, strict=True))
        return depth, height, width


class Normalisation(Document):
    """How one channel reaches the network: to the scheme's units, then `clip`, then `(value - mean) / std`."""

    scheme: Scheme
    clip: tuple[float, float] | None = None
    mean: float = 0
    std: PositiveFloat = 1

    @model_validator(mode="after")
    def _clip_is_ordered(self) -> Self:
        if self.clip and self.clip[0] >= self.clip[1]:
            raise ValueError(f"clip is (low, high), got {self.clip}")
        return self

    def apply(self, values: np.ndarray) -> np.ndarray:
        """A normalised copy of floating-point values that are in the scheme's units."""
        low, high = self.clip or (-np.inf, np.inf)
        values = values.clip(low, high)
        values -= self.mean
        values /= self.std
        return values


class Preprocessing(Document):
    """All that turns a scan into the network's input."""

    sampling: Sampling
    normalisation: list[Normalisation]
    """One for each channel."""

    @property
    def schemes(self) -> list[Scheme]:
        """Each channel's scheme."""
        return [channel.scheme for channel in self.normalisation]

    def scale_spacing(self, factors: Sequence[float]) -> Self:
        """Return a copy for voxels that are `factors` times as wide."""
        spacing = tuple(np.multiply(self.sampling.spacing, factors).tolist())
        return self.model_copy(update={"sampling": self.sampling.model_copy(update={"spacing": spacing})})

    def cache_key(self) -> str:
        """The text that caches are named after. For a released plan it must never change, or they are not found."""
        if self.sampling.stack_ratio == STACK_RATIO_OF_VERSION_2:
            return self.model_dump_json(exclude={"sampling": {"stack_ratio"}})
        return self.model_dump_json()


class TypicalIntensities(Document):
    """One channel of the training scans, in the files' own values."""

    low: float
    """The median of the scans' 0.5th percentiles."""
    high: float
    """The median of their 99.5th percentiles."""
    lowest: float
    """The least of their 0.5th percentiles."""
    signed: bool
    """Whether a CT without negative values would be unlike them: most hold air, or all hold fat."""
