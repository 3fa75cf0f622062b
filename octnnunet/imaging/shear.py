"""Grids whose axes are not at right angles, as after a gantry tilt."""

from collections.abc import Iterator, Sequence

import numpy as np

SHEAR_TOLERANCE = 0.005  # a cosine: above rounding to three decimals, and below a gantry tilted by half a degree
MIN_VOXEL_SHARE = 0.5  # of the box with the same edges: a tilt of 60°, twice what a gantry reaches


def _unit_columns(steps: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return steps / np.linalg.norm(steps, axis=0)


def is_sheared(steps: np.ndarray, tolerance: float = SHEAR_TOLERANCE) -> bool:
    """Tell whether the columns of a (3, 3) matrix fail to be at right angles."""
    axes = _unit_columns(steps)
    return bool(np.abs(axes.T @ axes - np.eye(3)).max() > tolerance)


def check_axes(steps: np.ndarray) -> None:
    """Raise a `ValueError` with a clause if the columns of a (3, 3) matrix cannot be a scan's axes."""
    axes = _unit_columns(steps)
    if not np.isfinite(axes).all() or abs(np.linalg.det(axes)) < MIN_VOXEL_SHARE:
        raise ValueError("its axes are not valid, or are sheared by more than 60°. Export it again")


def without_shear(steps: np.ndarray) -> np.ndarray:
    """Take from each column its parts along those before it. A voxel keeps its volume, and a slice its plane."""
    axes, triangle = np.linalg.qr(steps)
    return axes * triangle.diagonal()


class Straightening:
    """Puts a sheared grid's voxels on a right-angled one, by shifting rows and slices by whole voxels.

    Each voxel ends within half a voxel of its true place. None is blurred or lost, so volumes stay exact and the way
    back restores a mask to the very voxels that the network saw.

    Args:
        size: The sheared grid's voxels along x, y and z.
        steps: Its millimetres from one voxel to the next along each, as the columns of (3, 3).

    Attributes:
        size: The right-angled grid's size. It is larger, so as to hold every voxel.
        steps: Its steps.
        offset: The millimetres from the sheared grid's origin to its own.
    """

    def __init__(self, size: Sequence[int], steps: np.ndarray) -> None:
        # The axes keep their order, unless one is much coarser than a later one. Shifts along it would be too rough.
        order = np.argsort(np.linalg.norm(steps, axis=0) * [1, 1.1, 2], kind="stable")
        columns, rows, slices = (size[axis] for axis in order)
        self._array_axes = 2 - order[::-1]
        self._shape = (slices, rows, columns)
        self.steps = without_shear(steps[:, order])

        slopes = np.linalg.solve(self.steps, steps[:, order])
        slice_indices, row_indices = np.ogrid[:slices, :rows]
        column_shifts = np.rint(slopes[0, 1] * row_indices + slopes[0, 2] * slice_indices).astype(int)
        row_shifts = np.rint(slopes[1, 2] * slice_indices).astype(int)
        self.offset = self.steps @ [column_shifts.min(), row_shifts.min(), 0]
        self._column_shifts = column_shifts - column_shifts.min()
        self._row_shifts = row_shifts - row_shifts.min()
        self.size = (columns + int(self._column_shifts.max()), rows + int(self._row_shifts.max()), slices)

    def _places(self) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield, for each sheared slice, the indices of its voxels on the right-angled grid."""
        slices, rows, columns = self._shape
        for index in range(slices):
            row_indices = np.arange(rows) + self._row_shifts[index]
            yield index, row_indices[:, None], np.arange(columns) + self._column_shifts[index][:, None]

    def apply(self, sheared: np.ndarray, fill: float) -> np.ndarray:
        """Return a (z, y, x) array on the right-angled grid, with `fill` where the scan does not reach."""
        straight = np.full(self.size[::-1], fill, sheared.dtype)
        for place, plane in zip(self._places(), sheared.transpose(self._array_axes), strict=True):
            straight[place] = plane
        return straight

    def undo(self, straight: np.ndarray) -> np.ndarray:
        """Return a (z, y, x) array on the sheared grid."""
        sheared = np.stack([straight[place] for place in self._places()])
        return np.ascontiguousarray(sheared.transpose(np.argsort(self._array_axes)))
