"""The voxels at which a structure is examined: few enough that its size does not matter for the time."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from octnnunet.imaging.boxes import Box
from octnnunet.imaging.masks import bounding_box
from octnnunet.schema.preprocessing import Sampling

MOST_POINTS_INSIDE = 20_000
MOST_POINTS = 1 << 21  # with all that lies between scattered pieces
MARGIN = 2  # points around the structure


def grid_spacing(sampling: Sampling, spacing: tuple[float, ...]) -> np.ndarray:
    """The millimetres between voxels of a preprocessed scan that had this spacing. It may have kept its slices."""
    many = 100_000
    own = np.take(spacing, sampling.axes_for(spacing))
    return own * many / sampling.shape_for([many] * 3, spacing)


def _shared_points(offset: int, size: int, step: int, points: int) -> tuple[slice, slice]:
    """Along one axis, the points in a tile that starts `offset` voxels in: as a slice of the points and of the tile."""
    first = max(-(-offset // step), 0)
    end = min(-(-(offset + size) // step), points)
    if end <= first:
        return slice(0), slice(0)
    return slice(first, end), slice(first * step - offset, end * step - offset, step)


@dataclass(frozen=True)
class Lattice:
    """Every `step`-th voxel of a box, from its first.

    Attributes:
        spacing: The millimetres between these points.
    """

    box: Box
    step: np.ndarray
    spacing: np.ndarray

    @classmethod
    def around(cls, box: Box, voxels: int, spacing: np.ndarray, scan: Box) -> Self:
        """For a structure of so many `voxels` in a `box` of a `scan`, whose voxels are `spacing` apart."""
        thinning = max(voxels / MOST_POINTS_INSIDE, box.voxels / MOST_POINTS)
        step = np.ones(3, int)
        while step.prod() < thinning:
            step[np.argmin(step * spacing)] += 1
        return cls(box.grown(MARGIN * step).within(scan), step, step * spacing)

    @property
    def shape(self) -> list[int]:
        """The points along each axis."""
        return (-(-self.box.size // self.step)).tolist()

    def positions(self, axis: int) -> np.ndarray:
        """The voxels that the points lie at, along one axis."""
        return np.arange(self.box.start[axis], self.box.end[axis], self.step[axis])

    def sample(self, volume: np.ndarray) -> np.ndarray:
        """The points' values in a (..., D, H, W) volume."""
        z, y, x = map(slice, self.box.start, self.box.end, self.step, strict=True)
        return np.ascontiguousarray(volume[..., z, y, x])

    def sample_tiles(self, tiles: Iterable[tuple[Box, np.ndarray]]) -> np.ndarray:
        """The points' values in the sum of arrays that each fill a box."""
        shape = self.shape
        values = np.zeros(shape, np.float32)
        steps = self.step.tolist()
        for box, tile in tiles:
            offsets = (box.start - self.box.start).tolist()
            by_axis = map(_shared_points, offsets, tile.shape, steps, shape, strict=True)
            in_lattice, in_tile = zip(*by_axis, strict=True)
            values[in_lattice] += tile[in_tile]
        return values

    def close_to(self, mask: np.ndarray) -> tuple[Lattice, tuple[slice, ...]]:
        """The part of the lattice that a mask of its points needs, and the slices that select that part."""
        near = bounding_box(mask, MARGIN)
        box = Box.of(near).scaled(self.step).moved(self.box.start).within(self.box)
        return Lattice(box, self.step, self.spacing), near
