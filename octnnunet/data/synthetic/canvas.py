"""Paint solids, given by approximate signed distances in millimetres, into a smoothly warped volume."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

WARP_MM = 2.5


@dataclass(frozen=True)
class Solid:
    """A shape in space.

    Attributes:
        distance: Maps points (3, ...) to their distance from the surface, which is negative inside.
        low: The lowest corner of a box that holds the shape.
        high: That box's highest corner.
    """

    distance: Callable[[np.ndarray], np.ndarray]
    low: np.ndarray
    high: np.ndarray

    def cut(self, point: np.ndarray, normal: np.ndarray) -> Solid:
        """Cut with the plane through `point`, and return the part that `normal` points into."""

        def distance(points: np.ndarray) -> np.ndarray:
            return np.maximum(self.distance(points), -_project(points, point, normal))

        return Solid(distance, self.low, self.high)


def unit(vector: np.ndarray) -> np.ndarray:
    """Scale a vector to a length of 1."""
    return vector / np.linalg.norm(vector)


def _project(points: np.ndarray, origin: np.ndarray, axis: np.ndarray) -> np.ndarray:
    """Return the dot product of `axis` with each of the points (3, ...), measured from `origin`."""
    return np.tensordot(axis.astype(np.float32), points, 1) - np.float32(axis @ origin)


def ellipsoid(centre: ArrayLike, radii: ArrayLike, axes: np.ndarray | None = None) -> Solid:
    """Make an ellipsoid. The rows of `axes` are the directions of its radii, by default those of the patient's axes."""
    middle = np.asarray(centre, float)
    lengths = np.asarray(radii, float)
    frame = np.eye(3) if axes is None else axes

    def distance(points: np.ndarray) -> np.ndarray:
        # A level that is 1 on the surface, divided by its slope: exact near the surface, where it matters.
        squares = [_project(points, middle, axis / length) ** 2 for axis, length in zip(frame, lengths, strict=True)]
        level = np.sqrt(sum(squares))
        slope = np.sqrt(sum(square / float(length) ** 2 for square, length in zip(squares, lengths, strict=True)))
        return (level - 1) * (level + 1e-6) / (slope + 1e-7)

    reach = np.linalg.norm(frame * lengths[:, None], axis=0)
    return Solid(distance, middle - reach, middle + reach)


def capsule(start: ArrayLike, end: ArrayLike, radius: float) -> Solid:
    """Make a cylinder with round ends: every point within `radius` of a line segment."""
    first = np.asarray(start, float)
    last = np.asarray(end, float)
    span = last - first

    def distance(points: np.ndarray) -> np.ndarray:
        along = _project(points, first, span / (span @ span)).clip(0, 1)
        squares = [(points[axis] - float(first[axis]) - along * float(span[axis])) ** 2 for axis in range(3)]
        return np.sqrt(sum(squares)) - float(radius)

    return Solid(distance, np.minimum(first, last) - radius, np.maximum(first, last) + radius)


class Canvas:
    """A cube centred on the origin. Points are (left, posterior, superior); arrays are indexed the other way round.

    Args:
        size: Voxels along each side.
        field_of_view: Millimetres along each side.
        hounsfield: The intensity that fills it at first.
        rng: Draws the warp.

    Attributes:
        image: Intensities in HU.
        labels: The label of the last solid that was painted over each voxel.
        voxel: A voxel's width in millimetres.
    """

    def __init__(self, size: int, field_of_view: float, hounsfield: float, rng: np.random.Generator) -> None:
        self.voxel = field_of_view / size
        self.image = np.full((size,) * 3, hounsfield, np.float32)
        self.labels = np.zeros((size,) * 3, np.uint8)
        self._centres = ((np.arange(size) - (size - 1) / 2) * self.voxel).astype(np.float32)

        def wave(positions: np.ndarray) -> np.ndarray:
            return np.sin(positions * rng.uniform(0.05, 0.14) + rng.uniform(0, 7))

        z, y, x = np.ix_(self._centres, self._centres, self._centres)
        warped_x = x + WARP_MM * wave(y) * wave(z)
        warped_y = y + WARP_MM * wave(z) * wave(x)
        warped_z = z + WARP_MM * wave(x) * wave(y)
        self._points = np.stack([warped_x, warped_y, warped_z])

    def paint(self, solid: Solid, hounsfield: float, label: int = 0) -> None:
        """Paint a solid over what is there. Voxels on its surface get a mix of the two intensities."""
        margin = WARP_MM + self.voxel
        starts = self._centres.searchsorted(solid.low - margin)
        ends = self._centres.searchsorted(solid.high + margin)
        box = tuple(map(slice, starts[::-1], ends[::-1], strict=True))
        distance = solid.distance(self._points[:, *box])
        coverage = (0.5 - distance / self.voxel).clip(0, 1)
        self.image[box] += coverage * (float(hounsfield) - self.image[box])
        self.labels[box][distance < 0] = label

    def tube(self, path: Sequence[ArrayLike], radius: float, hounsfield: float, label: int = 0) -> None:
        """Paint a tube along a path of points."""
        for start, end in itertools.pairwise(path):
            self.paint(capsule(start, end, radius), hounsfield, label)
