"""The fingerprint: all that the planner and the backbones know of a dataset."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from octnnunet.octree.cells import Shape
from octnnunet.schema.preprocessing import Preprocessing, TypicalIntensities, Window
from octnnunet.textfiles.documents import Document


class IntensityStatistics(Document):
    """Of one channel, in the units of its normalisation scheme."""

    mean: float
    std: float
    percentiles: dict[str, float]


class CurvePoint(Document):
    """The mean octree of a few cases at one footprint, when it is split on intensities alone."""

    footprint: float
    tau: float
    """The tolerance that fills the footprint, in the first channel's units."""
    restored_dice: float
    """Dice of the labels after each leaf takes its most common one."""
    pooled_footprints: tuple[float, float]
    """Leaves ÷ voxels after one pooling, and after two."""


class Curve(Document):
    """What octrees are like at several footprints, for one intensity window."""

    window: Window
    points: list[CurvePoint]

    def at(self, footprint: float) -> CurvePoint:
        """The measured point that is nearest to this footprint."""
        return min(self.points, key=lambda point: abs(point.footprint - footprint))


class Fingerprint(Document):
    """The content of `octnnunetFingerprint.json`."""

    format_version: Literal[4] = 4
    shapes: list[Shape]
    """Of each scan, along its superior, posterior and left axes."""
    spacings: list[tuple[float, float, float]]
    """In millimetres, likewise."""
    pieces: list[list[tuple[Shape, Shape]]]
    """For each scan, the first voxel and the end of the box around each connected piece of its foreground."""
    foreground: list[IntensityStatistics]
    """For each channel, within the structures."""
    border: list[IntensityStatistics]
    """For each channel, on either side of their borders."""
    intensities: list[TypicalIntensities]
    tilt: float
    """Of the most oblique scan, in degrees."""
    median_label_ml: dict[str, float]
    border_share: float
    """Voxels that touch another label, or the background, as a share of the median scan that has any."""
    preprocessing: Preprocessing
    flat: bool
    """Whether the scans have thick slices."""
    curves: list[Curve]
    """One for each window tried, the best first."""
    border_errors: list[tuple[float, float]] = []
    """Voxel sizes in millimetres, each with the fraction of the labels' border band that such voxels get wrong."""

    def estimate_border_error(self, downsampling: Sequence[float]) -> float:
        """Interpolate `border_errors` for the plan's grid after this `downsampling`."""
        spacing = self.preprocessing.sampling.spacing
        sizes, errors = np.transpose([(min(spacing), 0), *self.border_errors])
        voxel_size = np.multiply(spacing, downsampling).min()
        beyond = max(voxel_size / sizes[-1], 1)  # The error grows about in proportion.
        return float(np.interp(voxel_size, sizes, np.maximum.accumulate(errors)) * beyond)

    @property
    def curve(self) -> Curve:
        """The curve of the window that restored the labels best."""
        return self.curves[0]

    @property
    def grid_shapes(self) -> list[Shape]:
        """Each scan's shape on the network's grid."""
        return list(map(self.preprocessing.sampling.shape_for, self.shapes, self.spacings, strict=True))

    @property
    def whole_scan(self) -> Shape:
        """The patch that holds most scans whole: the 75th percentile of their shapes on that grid."""
        depth, height, width = (math.ceil(size) for size in np.percentile(self.grid_shapes, 75, axis=0))
        return depth, height, width

    @property
    def channels(self) -> int:
        """The number of images that a case has."""
        return len(self.preprocessing.normalisation)
