"""Checking that a label map or a further channel lies where its scan does."""

import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from octnnunet.errors import InputError
from octnnunet.imaging.geometry import Geometry, Placement, as_oriented
from octnnunet.imaging.shear import is_sheared

GRID_TOLERANCE = 0.05  # voxels: far above header rounding, far below a real offset


def _aligned(image: sitk.Image, grid: Geometry) -> sitk.Image:
    """Permute and flip an image's axes to the nearest of a grid's.

    `orient` would not do: at 45°, rounding alone could give two files' orientations different names.
    """
    cosines = np.linalg.solve(grid.axes, Geometry.of(image).axes)
    order = np.abs(cosines).argmax(axis=1).tolist()
    if len(set(order)) < 3:
        return image
    if order != [0, 1, 2]:
        image = sitk.PermuteAxes(image, order)
    flips = cosines[[0, 1, 2], order] < 0
    if flips.any():
        image = sitk.Flip(image, flips.tolist())
    return image


def _cropped_margins(part: Geometry, whole: Geometry) -> np.ndarray | None:
    """Return the voxels of `whole` before and after `part`, as (2, 3), or None if `part` is not a box within it."""
    if part.size == whole.size:
        return None
    before = np.round(np.linalg.solve(whole.affine[:, :3], np.subtract(part.origin, whole.origin)))
    after = np.subtract(whole.size, part.size) - before
    margins = np.array([before, after])
    return margins.astype(int) if margins.min() >= 0 else None


def _difference(own: Geometry, expected: Geometry) -> str | None:
    """Say how a grid differs from the expected one, or return None if it differs only by rounding."""
    if own.size != expected.size:
        return f"its size is {own.size}, not {expected.size}"
    offset = np.abs(own.corners() - expected.corners()).max()
    if offset <= GRID_TOLERANCE * min(expected.spacing):
        return None

    def gap(field: str) -> float:
        return np.abs(np.subtract(getattr(own, field), getattr(expected, field))).max()

    field = max(("spacing", "origin", "direction"), key=gap)
    own_value = np.round(getattr(own, field), 4).tolist()
    expected_value = np.round(getattr(expected, field), 4).tolist()
    return f"its {field} is {own_value}, not {expected_value}, which moves voxels by up to {offset:.3g} mm"


def _fitted(image: sitk.Image, grid: Geometry, may_be_cropped: bool) -> tuple[sitk.Image, str | None]:
    """Return the image with a grid's axes and size, and how it differs from that grid, if it does."""
    image = _aligned(image, grid)
    own = Geometry.of(image)
    margins = _cropped_margins(own, grid) if may_be_cropped else None
    if margins is None:
        return image, _difference(own, grid)
    padded = replace(own, size=grid.size, origin=tuple(own.points(-margins[0])))
    return sitk.ConstantPad(image, *margins.tolist()), _difference(padded, grid)


def _grids_of(place: Placement) -> list[Geometry]:
    """Return the file's grid and, for a tilted scan, the other of its sheared and its straightened one."""
    if is_sheared(place.original.axes):
        return [place.original, place.oriented]
    acquired = place.original.acquired()
    return [place.original, acquired] if acquired else [place.original]


def on_grid(
    image: sitk.Image, path: Path, place: Placement, *, is_mask: bool = True, may_be_cropped: bool = False
) -> np.ndarray:
    """Return the voxels of an image that must lie where another does, as an oriented (D, H, W) array.

    Args:
        image: A label map or a further channel, in any orientation.
        path: Its file, for messages.
        place: Where the other image lies.
        is_mask: Whether it is a label map.
        may_be_cropped: Accept a box within that grid, as Slicer saves it, and pad it with zeros.

    Raises:
        InputError: The grids differ by more than rounding, however the files are read.
    """
    # The likeliest readings come first: a tilted mask that is stacked squarely would also fit the straightened scan.
    stated = Geometry.of(image)
    targets = [(grid, expected) for grid in _grids_of(place) for expected in grid.readings()]
    for as_cropped in (False, True) if may_be_cropped else (False,):
        differences = []
        for own, (grid, expected) in itertools.product(stated.readings(), targets):
            candidate = image if own is stated else own.apply_to(sitk.Image(image))
            fitted, difference = _fitted(candidate, expected, as_cropped)
            if difference is None:
                placed = fitted if Geometry.of(fitted) == grid else grid.apply_to(sitk.Image(fitted))
                return sitk.GetArrayFromImage(as_oriented(placed, is_mask=is_mask))
            differences.append(difference)
    raise InputError(
        f"{path} is not on the same grid as {place.path.name}: {differences[0]}. Resample it to that grid."
    )
