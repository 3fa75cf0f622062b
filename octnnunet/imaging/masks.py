"""Bounding boxes and morphology for 3D masks. Whole-array shifts are many times as quick as scipy's filters."""

from collections.abc import Iterable, Sequence

import numpy as np


def bounding_box(mask: np.ndarray, margin: int = 0) -> tuple[slice, ...]:
    """Return the three slices that hold every non-zero voxel and a margin, or empty ones if there is none."""
    planes = np.flatnonzero(mask.max(axis=(1, 2), initial=0))
    if len(planes) == 0:
        return (slice(0, 0),) * 3
    projection = mask[planes[0] : planes[-1] + 1].max(axis=0)
    rows = np.flatnonzero(projection.max(axis=1))
    columns = np.flatnonzero(projection.max(axis=0))
    return tuple(
        slice(max(int(occupied[0]) - margin, 0), int(occupied[-1]) + 1 + margin) for occupied in (planes, rows, columns)
    )


def count_classes(classes: np.ndarray) -> np.ndarray:
    """Count the voxels of each of the 256 classes that a (D, H, W) array of uint8 can hold, in one pass."""
    counts = np.zeros(256, int)
    for plane in classes:  # `bincount` would copy all voxels into eight bytes each
        counts += np.bincount(plane[plane > 0], minlength=len(counts))
    counts[0] = classes.size - counts.sum()
    return counts


def overlap(
    start: np.ndarray, size: Sequence[int], shape: Sequence[int]
) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """Find the voxels that a box shares with a volume.

    Args:
        start: The box's first voxel in the volume's indices, which may lie outside it.
        size: The box's shape.
        shape: The volume's shape.

    Returns:
        The shared voxels as slices of the box, and as slices of the volume.
    """
    first = np.clip(-start, 0, size)
    end = np.clip(shape - start, 0, size)
    in_box = tuple(map(slice, first, end, strict=True))
    in_volume = tuple(map(slice, first + start, end + start, strict=True))
    return in_box, in_volume


def with_neighbours(volume: np.ndarray, combine: np.ufunc, axes: Iterable[int]) -> np.ndarray:
    """Combine each voxel with the two beside it, along each axis in turn. Beyond the edge there is nothing.

    Over all three axes, `np.logical_or` dilates a mask with a 3×3×3 element, and `np.logical_and` erodes it.

    >>> with_neighbours(np.array([0, 0, 5, 0, 0]), np.maximum, axes=[0])
    array([0, 5, 5, 5, 0])
    """
    for axis in axes:
        combined = volume.copy()
        source = volume.swapaxes(0, axis)
        target = combined.swapaxes(0, axis)
        combine(target[1:], source[:-1], out=target[1:])
        combine(target[:-1], source[1:], out=target[:-1])
        volume = combined
    return volume
