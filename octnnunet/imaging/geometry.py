"""Where an image's voxels lie in the patient.

ITK lists sizes and spacings as (x, y, z), and arrays are indexed the other way round, as (D, H, W).
"""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from octnnunet.imaging.shear import Straightening, is_sheared, without_shear
from octnnunet.runtime.threads import thread_count

ORIENTATION = "LPS"  # x runs towards the patient's left, y towards posterior and z towards superior
NOTE = "octnnunet_"  # begins the keys of an image's metadata that are `Geometry.notes`
_READINGS_NOTE = f"{NOTE}other_readings"
_ACQUIRED_NOTE = f"{NOTE}acquired_grid"


@dataclass(frozen=True)
class Geometry:
    """An image's grid, in ITK's (x, y, z) order.

    Attributes:
        size: Voxels along each axis.
        spacing: Millimetres between voxels along each axis.
        origin: The first voxel's centre, in the patient's coordinates.
        direction: The matrix `axes`, row by row.
        notes: How the image's file described the grid, so that a mask's file can do the same.
    """

    size: tuple[int, ...]
    spacing: tuple[float, ...]
    origin: tuple[float, ...]
    direction: tuple[float, ...]
    notes: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def of(cls, image: sitk.Image) -> Geometry:
        """Return an image's grid."""
        notes = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys() if key.startswith(NOTE)}
        return cls(image.GetSize(), image.GetSpacing(), image.GetOrigin(), image.GetDirection(), notes)

    @classmethod
    def from_steps(cls, size: Sequence[int], steps: np.ndarray, origin: np.ndarray) -> Geometry:
        """Return a 3D grid, given the millimetres from one voxel to the next as the columns of (3, 3)."""
        spacing = np.linalg.norm(steps, axis=0)
        direction = (steps / spacing).ravel()
        return cls(tuple(size), tuple(spacing.tolist()), tuple(origin.tolist()), tuple(direction.tolist()))

    def with_frames(self, count: int, interval: float = 1, start: float = 0) -> Geometry:
        """Return a 3D grid with time as a fourth axis."""
        axes = np.eye(4)
        axes[:3, :3] = self.axes
        direction = tuple(axes.ravel().tolist())
        return Geometry((*self.size, count), (*self.spacing, interval), (*self.origin, start), direction, self.notes)

    def noting(self, notes: Mapping[str, str], other_readings: Sequence[np.ndarray] = ()) -> Geometry:
        """Return the grid with further notes. `other_readings` are the `affine`s that other programs give its file."""
        if other_readings:
            notes = {**notes, _READINGS_NOTE: json.dumps(np.array(other_readings).tolist())}
        return replace(self, notes={**self.notes, **notes})

    def readings(self) -> Iterator[Geometry]:
        """Yield this 3D grid, and then those that other programs give its file. Labels may be drawn on any."""
        yield self
        for affine in np.array(json.loads(self.notes.get(_READINGS_NOTE, "[]"))):
            if np.isfinite(affine).all() and np.linalg.det(affine[:, :3]):
                yield Geometry.from_steps(self.size, affine[:, :3], affine[:, 3])
        if is_sheared(self.axes):  # ITK stacks tilted slices squarely, at either of their two distances
            square = Geometry.from_steps(self.size, without_shear(self.affine[:, :3]), self.affine[:, 3])
            yield square
            yield replace(square, spacing=self.spacing)

    def acquired(self) -> Geometry | None:
        """Return the sheared grid that this one was `straightened` from, if it was."""
        if _ACQUIRED_NOTE not in self.notes:
            return None
        size, spacing, origin, direction = map(tuple, json.loads(self.notes[_ACQUIRED_NOTE]))
        return Geometry(size, spacing, origin, direction)

    def apply_to(self, image: sitk.Image) -> sitk.Image:
        """Give an image this spacing, origin, direction and notes, in place, and return it."""
        for key, value in self.notes.items():
            image.SetMetaData(key, value)
        image.SetSpacing(self.spacing)
        image.SetOrigin(self.origin)
        image.SetDirection(self.direction)
        return image

    def join(self, frames: Sequence[sitk.Image]) -> sitk.Image:
        """Return the frames as one image on this grid. A 3D grid has one frame."""
        if len(self.size) > 3:
            return self.apply_to(sitk.JoinSeries(frames))
        return frames[0]

    @property
    def axes(self) -> np.ndarray:
        """The direction of each axis of space in the patient, as the columns of a (3, 3) matrix."""
        return np.reshape(self.direction, (len(self.size), -1))[:3, :3]

    @property
    def affine(self) -> np.ndarray:
        """The (3, 4) matrix that takes (x, y, z, 1) to the patient's coordinates."""
        return np.column_stack([self.axes * self.spacing[:3], self.origin[:3]])

    def points(self, indices: np.ndarray) -> np.ndarray:
        """Convert (x, y, z) indices, of shape (..., 3), to the patient's coordinates in millimetres."""
        return (indices * self.spacing) @ self.axes.T + self.origin

    def enclosing(self, other: Geometry) -> Geometry:
        """Return this 3D grid with as many more voxels on each side as it needs to hold another's."""
        ends = np.array(list(itertools.product(*[(0, size - 1) for size in other.size])))
        indices = np.linalg.solve(self.affine[:, :3], (other.points(ends) - self.origin).T).round().astype(int)
        first = np.minimum(indices.min(axis=1), 0)
        end = np.maximum(indices.max(axis=1) + 1, self.size)
        return Geometry.from_steps((end - first).tolist(), self.affine[:, :3], self.points(first))

    def corners(self) -> np.ndarray:
        """Return the points at which every index is 0 or the size, as (8, 3)."""
        ends = [(0, size) for size in self.size]
        return self.points(np.array(list(itertools.product(*ends))))


@dataclass(frozen=True)
class Placement:
    """Where an image's voxels lie, both as its file stores them and as the package's arrays do.

    Attributes:
        path: The file, for messages.
        original: The file's own grid.
        oriented: That grid, permuted and flipped so that an array's axes run towards superior, posterior and left, as
            nearly as they can without resampling. A sheared grid is straightened first.
    """

    path: Path
    original: Geometry
    oriented: Geometry

    @property
    def spacing(self) -> tuple[float, ...]:
        """Millimetres between voxels, along an oriented array's (D, H, W)."""
        return self.oriented.spacing[::-1]

    @property
    def tilt(self) -> float:
        """The angle by which the oriented axes are rotated from the patient's, in degrees."""
        cosine = (self.oriented.axes.trace() - 1) / 2
        return float(np.degrees(np.arccos(np.clip(cosine, -1, 1))))

    def as_stored(self, oriented: np.ndarray) -> sitk.Image:
        """Turn an oriented (D, H, W) array into an image on exactly the file's grid."""
        image = sitk.GetImageFromArray(oriented)
        image.SetDirection(self.oriented.direction)
        if not is_sheared(self.original.axes):
            return self.original.apply_to(orient(image, self.original))
        straightening, straight_grid = _straightening(self.original)
        straight = sitk.GetArrayFromImage(orient(image, straight_grid))
        return self.original.apply_to(sitk.GetImageFromArray(straightening.undo(straight)))

    def within_scan(self, classes: np.ndarray) -> np.ndarray:
        """Clear the oriented classes that lie beyond the file's voxels, in the corners that straightening added."""
        if not is_sheared(self.original.axes):
            return classes
        return sitk.GetArrayFromImage(as_oriented(self.as_stored(classes), is_mask=True))


def frames_of(image: sitk.Image) -> Iterator[sitk.Image]:
    """Yield the 3D frames of a 4D image, or a 3D image itself."""
    if image.GetDimension() == 3:
        yield image
        return
    for index in range(image.GetSize()[3]):
        yield image[:, :, :, index]


def _straightening(grid: Geometry) -> tuple[Straightening, Geometry]:
    """Return the way from a sheared grid to a right-angled one, and that grid."""
    straightening = Straightening(grid.size, grid.affine[:, :3])
    origin = grid.origin + straightening.offset
    return straightening, Geometry.from_steps(straightening.size, straightening.steps, origin)


def straightened(image: sitk.Image, *, is_mask: bool) -> sitk.Image:
    """Put a 3D image on a right-angled grid, if it is not. The corners that this adds are 0 in a mask, else dark."""
    grid = Geometry.of(image)
    if not is_sheared(grid.axes):
        return image
    straightening, straight_grid = _straightening(grid)
    voxels = sitk.GetArrayViewFromImage(image)
    straight = straightening.apply(voxels, fill=0 if is_mask else voxels.min())
    acquired = json.dumps([grid.size, grid.spacing, grid.origin, grid.direction])
    return straight_grid.noting({_ACQUIRED_NOTE: acquired}).apply_to(sitk.GetImageFromArray(straight))


def as_oriented(image: sitk.Image, *, is_mask: bool) -> sitk.Image:
    """Put a 3D image on its `Placement.oriented` grid."""
    return orient(straightened(image, is_mask=is_mask))


def orient(image: sitk.Image, like: Geometry | None = None) -> sitk.Image:
    """Permute and flip an image's axes to the orientation of `like`, or by default to the package's."""
    orientation_of = sitk.DICOMOrientImageFilter.GetOrientationFromDirectionCosines
    wanted = orientation_of(like.direction) if like else ORIENTATION
    if orientation_of(image.GetDirection()) == wanted:
        return image
    turn = sitk.DICOMOrientImageFilter()
    turn.SetDesiredCoordinateOrientation(wanted)
    turn.SetNumberOfThreads(thread_count())
    return turn.Execute(image)
