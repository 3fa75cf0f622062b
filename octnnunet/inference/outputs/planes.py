"""The three planes through a mask that show best whether it is right."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from octnnunet.data.description import Structure
from octnnunet.imaging.masks import bounding_box
from octnnunet.imaging.scans import Scan

ANATOMICAL_NAMES = ("Axial by its header", "Coronal by its header", "Sagittal by its header")  # which may be wrong
MAX_TILT_DEGREES = 15  # beyond this, a plane is oblique
THICK_SLICES = 2.5  # times the pixels' width
SURROUNDINGS = 1.5  # the view's width, over that of the mask
MIN_VIEW = 0.3  # of the scan's longest side


class Plane(NamedTuple):
    """One plane of a scan and its mask, as radiologists view it.

    Attributes:
        name: What it is known to be, such as "Acquired slice".
        intensities: The scan's first channel, as (rows, columns).
        classes: The mask, likewise.
        view: The square to show, in pixels: left, top, right and bottom. It may reach beyond the scan.
    """

    name: str
    intensities: np.ndarray
    classes: np.ndarray
    view: tuple[float, float, float, float]


def _plane_names(scan: Scan) -> list[str]:
    """Name the plane across each axis. Converted stacks, such as the heart's short axis, often claim to be axial."""
    thickest = int(np.argmax(scan.spacing))
    is_stack = scan.spacing[thickest] > THICK_SLICES * np.median(scan.spacing)
    if is_stack:
        return ["Acquired slice" if axis == thickest else "Across the slices" for axis in range(3)]
    is_upright = np.abs(scan.oriented.axes.diagonal()[::-1]) >= np.cos(np.radians(MAX_TILT_DEGREES))
    return [name if upright else "Oblique" for name, upright in zip(ANATOMICAL_NAMES, is_upright, strict=True)]


def _middle(mask: np.ndarray) -> list[int]:
    """Find the median voxel along each axis. Unlike the mean, it never falls into the gap between two pieces."""
    per_line = np.count_nonzero(mask, axis=2)
    per_plane = [per_line.sum(1), per_line.sum(0), np.count_nonzero(mask, axis=(0, 1))]
    return [int(np.searchsorted(counts.cumsum(), counts.sum() / 2)) for counts in per_plane]


def _crossing(classes: np.ndarray, box: tuple[slice, ...], structures: Sequence[Structure]) -> np.ndarray:
    """Find the middle of the first structure that is there, or else that of the scan."""
    for structure in structures:
        mask = structure.mask(classes[box])
        if mask.any():
            return np.add([side.start for side in box], _middle(mask))
    return np.array(classes.shape) // 2


def _view(box: tuple[slice, ...], scan: Scan) -> tuple[np.ndarray, np.ndarray]:
    """Find the start and end, in voxels, of a cube that holds the box and as much of the scan as it can."""
    shape = np.array(scan.channels.shape[1:])
    start = np.array([side.start for side in box])
    end = np.array([side.stop for side in box])
    scan_mm = (shape * scan.spacing).max()
    mask_mm = ((end - start) * scan.spacing).max() or scan_mm
    size = np.clip(SURROUNDINGS * mask_mm, MIN_VIEW * scan_mm, scan_mm) / np.array(scan.spacing)
    spare = shape - size
    first = np.where(spare > 0, np.clip((start + end - size) / 2, 0, spare), spare / 2)
    return first, first + size


def cut_planes(scan: Scan, classes: np.ndarray, structures: Sequence[Structure]) -> list[Plane]:
    """Cut three planes that cross in the first of the structures that the (D, H, W) `classes` hold.

    The planes are copies, so they keep no scan in memory.
    """
    box = bounding_box(classes)
    crossing = _crossing(classes, box, structures)
    start, end = _view(box, scan)
    planes = []
    for axis, name in enumerate(_plane_names(scan)):
        index = (slice(None),) * axis + (crossing[axis],)
        intensities = scan.channels[0][index].copy()
        plane_classes = classes[index].astype(np.uint8)
        top, left = np.delete(start, axis).tolist()
        bottom, right = np.delete(end, axis).tolist()
        if axis > 0:  # its rows run towards the head
            intensities = intensities[::-1]
            plane_classes = plane_classes[::-1]
            top, bottom = len(intensities) - bottom, len(intensities) - top
        planes.append(Plane(name, intensities, plane_classes, (left, top, right, bottom)))
    return planes
