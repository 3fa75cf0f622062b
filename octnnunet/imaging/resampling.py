"""Separable, anti-aliased resizing that keeps the field of view, so that down and up again shifts nothing.

Each operation multiplies the volumes by one matrix for each axis. Volumes are (..., D, H, W).
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from octnnunet.imaging.boxes import Box
from octnnunet.nn.tables import upload

SPATIAL_AXES = (-3, -2, -1)
PART = (32, 64, 64)  # voxels: few classes meet in so small a part, and it stays in the cache
BAND = 16  # rows
LEAST_BANDED_SIZE = 128


def _catmull_rom(distance: np.ndarray) -> np.ndarray:
    near = (1.5 * distance - 2.5) * distance**2 + 1
    far = -0.5 * (distance - 1) * (distance - 2) ** 2
    return np.select([distance < 1, distance < 2], [near, far])


@lru_cache(maxsize=64)
def _resizing_weights(source: int, target: int, cubic: bool) -> Tensor:
    """Return the (target, source) matrix that resizes one axis."""
    ratio = source / target
    centres = (np.arange(target) + 0.5) * ratio - 0.5
    kernel_width = max(ratio, 1)  # wider when shrinking, against aliasing
    distance = np.abs(np.arange(source) - centres[:, None]) / kernel_width
    weights = _catmull_rom(distance) if cubic else np.maximum(1 - distance, 0)
    weights /= weights.sum(axis=1, keepdims=True)
    return torch.from_numpy(weights.astype(np.float32))


@lru_cache(maxsize=64)
def _fitting_weights(source: int, target: int) -> Tensor:
    """Return the (target, source) matrix that undoes a cubic enlargement from `target` voxels to `source`."""
    enlargement = _resizing_weights(target, source, True)
    return torch.linalg.pinv(enlargement.double()).float()


def _multiply_axis(volumes: Tensor, weights: Tensor, axis: int) -> Tensor:
    """Apply a (new size, old size) matrix along one of the `SPATIAL_AXES`."""
    weights = upload(weights, volumes.device).to(volumes.dtype)
    if axis == -1:
        return volumes @ weights.T
    shape = list(volumes.shape)
    shape[axis] = len(weights)
    return (weights @ volumes.flatten(axis + 1)).reshape(shape)


def _read_by(weights: Tensor) -> slice:
    """The voxels that some rows of a resizing's weights read."""
    read = weights.numpy().any(0).nonzero()[0]
    return slice(int(read[0]), int(read[-1]) + 1)


def _bands_pay(volumes: Tensor, axis: int) -> bool:
    return volumes.is_cpu and not volumes.requires_grad and volumes.shape[axis] >= LEAST_BANDED_SIZE


def _multiply_in_bands(volumes: Tensor, weights: Tensor, axis: int) -> Tensor:
    """As `_multiply_axis`, but a few rows of the weights at a time, without the zeros on either side of them."""
    shape = list(volumes.shape)
    shape[axis] = len(weights)
    result = torch.from_numpy(np.empty(shape, volumes.numpy().dtype))  # numpy asks for huge pages
    for start in range(0, len(weights), BAND):
        rows = weights[start : start + BAND]
        read = _read_by(rows)
        part = volumes.narrow(axis, read.start, read.stop - read.start)
        result.narrow(axis, start, len(rows)).copy_(_multiply_axis(part, rows[:, read], axis))
    return result


def resize(
    volumes: Tensor, shape: Sequence[int], *, cubic: bool = False, keep: Sequence[slice] = (slice(None),) * 3
) -> Tensor:
    """Resize the last three axes, differentiably.

    Args:
        volumes: (..., D, H, W), on any device.
        shape: The new (D, H, W).
        cubic: Use the Catmull-Rom kernel in place of the linear one.
        keep: A slice for each axis of the result. Only the voxels that they select are computed.

    >>> resize(torch.ones(2, 8, 8, 8), (4, 16, 5)).shape
    torch.Size([2, 4, 16, 5])
    """
    # The axis that shrinks most goes first, which leaves the least work for the others.
    for axis in sorted(SPATIAL_AXES, key=lambda axis: shape[axis] / volumes.shape[axis]):
        size = volumes.shape[axis]
        if size == shape[axis]:
            volumes = volumes.movedim(axis, 0)[keep[axis]].movedim(0, axis)
        else:
            weights = _resizing_weights(size, shape[axis], cubic)
            multiply = _multiply_in_bands if _bands_pay(volumes, axis) else _multiply_axis
            volumes = multiply(volumes, weights[keep[axis]], axis)
    return volumes


def _source_range(source: int, target: int, start: int, end: int) -> tuple[int, int]:
    """Along one axis: the voxels that a linear resizing reads, for those from `start` up to `end` of its result."""
    if source == target:
        return start, end
    read = _read_by(_resizing_weights(source, target, False)[start:end])
    return read.start, read.stop


def parts_of_resizing(source: Sequence[int], target: Sequence[int]) -> Iterator[tuple[Box, Box]]:
    """Divide a linear resizing from one shape to another into parts: what each reads, and what it makes."""
    by_axis = []
    for source_size, size, side in zip(source, target, PART, strict=True):
        ranges = [(start, min(start + side, size)) for start in range(0, size, side)]
        by_axis.append([(*_source_range(source_size, size, *made), *made) for made in ranges])
    for ranges_of_part in itertools.product(*by_axis):
        read_start, read_end, start, end = np.array(ranges_of_part).T
        yield Box(read_start, read_end), Box(start, end)


def find_source_box(made: Box, source: Sequence[int], target: Sequence[int]) -> Box:
    """Find the voxels that a linear resizing from shape `source` to shape `target` reads for the box `made`."""
    start, end = np.array(list(map(_source_range, source, target, made.start, made.end, strict=True))).T
    return Box(start, end)


def resize_part(volumes: Tensor, read: Box, made: Box, source: Sequence[int], target: Sequence[int]) -> Tensor:
    """One of `parts_of_resizing`: from (..., d, h, w) volumes that fill `read`, to ones that fill `made`."""
    for axis in sorted(SPATIAL_AXES, key=lambda axis: target[axis] / source[axis]):
        if source[axis] != target[axis]:
            weights = _resizing_weights(source[axis], target[axis], False)
            part = weights[made.start[axis] : made.end[axis], read.start[axis] : read.end[axis]]
            volumes = _multiply_axis(volumes, part, axis)
    return volumes


def shift_volumes(volumes: Tensor, offset: Sequence[float]) -> Tensor:
    """Interpolate linearly at each voxel plus `offset`, which is at most 1 along each axis. The edges repeat.

    >>> shift_volumes(torch.tensor([[[0.0, 4, 8]]]), (0, 0, 0.25))
    tensor([[[1., 5., 8.]]])
    """
    for axis, distance in zip(SPATIAL_AXES, offset, strict=True):
        if distance:
            size = volumes.shape[axis]
            starts = (1, size - 1) if distance > 0 else (0, 0)
            lengths = (size - 1, 1) if distance > 0 else (1, size - 1)
            neighbours = torch.cat(list(map(volumes.narrow, (axis, axis), starts, lengths, strict=True)), axis)
            volumes = volumes.lerp(neighbours, abs(distance))
    return volumes


def block_means(volumes: Tensor, factors: Sequence[int]) -> Tensor:
    """Average over blocks of `factors` voxels along the last three axes. The last block on an axis may be short."""
    for axis, factor in zip(SPATIAL_AXES, factors, strict=True):
        blocks = torch.arange(volumes.shape[axis]) // factor
        members = (blocks == blocks.unique()[:, None]).float()
        volumes = _multiply_axis(volumes, members / members.sum(1, keepdim=True), axis)
    return volumes


def fit_smaller(volumes: Tensor, shape: Sequence[int]) -> Tensor:
    """Return the volumes of a smaller `shape` whose cubic enlargement is nearest to these, in least squares."""
    for axis in SPATIAL_AXES:
        if volumes.shape[axis] != shape[axis]:
            volumes = _multiply_axis(volumes, _fitting_weights(volumes.shape[axis], shape[axis]), axis)
    return volumes


def _argmax(maps: Iterable[tuple[int, Tensor]], classes: np.ndarray) -> None:
    """Fill `classes`, which is all 0, with the class whose scores are highest. They come in rising order of class."""
    best = np.full(classes.shape, -np.inf, np.float32)
    for index, scores in maps:
        np.maximum(classes, (scores.numpy() > best) * np.uint8(index), out=classes)
        np.maximum(best, scores.numpy(), out=best)


def resized_argmax(maps: Iterable[Tensor], shape: Sequence[int], *, cubic: bool = False) -> np.ndarray:
    """Resize each class's map of scores, and return the class that is highest in each voxel, as uint8.

    The maps are (D, H, W) on the CPU. They are taken one at a time, so memory does not grow with their number.
    """
    classes = np.zeros(shape, np.uint8)
    _argmax(enumerate(resize(scores, shape, cubic=cubic) for scores in maps), classes)
    return classes


def resized_classes(
    scores_in: Callable[[Box], dict[int, np.ndarray]], source: Sequence[int], target: Sequence[int]
) -> np.ndarray:
    """What `resized_argmax` gives for a linear resizing, at a cost that follows the classes that meet in each part.

    Args:
        scores_in: Gives the scores in a box of the source, by class in rising order. It may leave out those that
            cannot win there. With none, the box is background.
        source: The (D, H, W) of the scores.
        target: That of the result.
    """
    classes = np.zeros(target, np.uint8)
    for read, made in parts_of_resizing(source, target):
        scores = scores_in(read)
        if len(scores) > 1:
            maps = (resize_part(torch.from_numpy(each), read, made, source, target) for each in scores.values())
            _argmax(zip(scores, maps, strict=True), classes[made.slices(target)])
        elif any(scores):
            classes[made.slices(target)] = max(scores)
    return classes
