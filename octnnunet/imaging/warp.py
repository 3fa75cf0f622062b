"""Affine resampling of images and label maps, many times as fast as batchgenerators' `SpatialTransform`.

Voxel `i` of a result is read at position `start + matrix @ i` of the source.
"""

import numpy as np
from numba import prange

from octnnunet.imaging.masks import overlap
from octnnunet.octree.jit import inlined, inner, int64, threaded


def _is_integer_shift(matrix: np.ndarray, start: np.ndarray) -> bool:
    return np.array_equal(matrix, np.eye(3)) and not (start % 1).any()


def warp_image(image: np.ndarray, matrix: np.ndarray, start: np.ndarray, fill: np.ndarray, out: np.ndarray) -> None:
    """Resample an image by linear interpolation.

    Args:
        image: The source, float32 (C, D, H, W).
        matrix: Maps steps in `out` to steps in `image`, (3, 3).
        start: The position in `image` of the first voxel of `out`.
        fill: Each channel's value outside `image`.
        out: Receives the result, (C, d, h, w).
    """
    if _is_integer_shift(matrix, start):
        inside, source = overlap(start.astype(int), out.shape[1:], image.shape[1:])
        out[:] = fill[:, None, None, None]
        out[:, *inside] = image[:, *source]
    else:
        _warp_image(image, np.ascontiguousarray(matrix), start, fill, out)


def warp_labels(labels: np.ndarray, matrix: np.ndarray, start: np.ndarray, out: np.ndarray) -> None:
    """Resample uint8 (D, H, W) classes by a weighted vote, which keeps borders smooth. Outside they are background.

    The other arguments are those of `warp_image`.
    """
    if _is_integer_shift(matrix, start):
        inside, source = overlap(start.astype(int), out.shape, labels.shape)
        out[:] = 0
        out[inside] = labels[source]
    else:
        _warp_labels(labels, np.ascontiguousarray(matrix), start, out)


@inlined
def _locate(position: float, size: int) -> tuple[np.uint64, np.uint64, np.float32]:
    """Return the two voxels on either side of a position, and the second one's weight."""
    position = min(max(position, 0.0), size - 1.0)
    low = int(position)
    return np.uint64(low), np.uint64(min(low + 1, size - 1)), np.float32(position - low)


@inlined
def _find_neighbours(
    shape: tuple[int, int, int], matrix: np.ndarray, start: np.ndarray, plane: int, row: int, column: int
) -> tuple:
    """Find the eight source voxels around a result's voxel.

    Returns:
        Whether it lies inside `shape`; four weighted lines (z, y, weight) along the last axis; the two voxels on each
        line; and the second one's weight.
    """
    depth, height, width = shape
    z = start[0] + plane * matrix[0, 0] + row * matrix[0, 1] + column * matrix[0, 2]
    y = start[1] + plane * matrix[1, 0] + row * matrix[1, 1] + column * matrix[1, 2]
    x = start[2] + plane * matrix[2, 0] + row * matrix[2, 1] + column * matrix[2, 2]
    is_inside = -0.5 <= z < depth - 0.5 and -0.5 <= y < height - 0.5 and -0.5 <= x < width - 0.5
    z0, z1, wz = _locate(z, depth)
    y0, y1, wy = _locate(y, height)
    x0, x1, wx = _locate(x, width)
    one = np.float32(1)
    lines = ((z0, y0, (one - wz) * (one - wy)), (z0, y1, (one - wz) * wy), (z1, y0, wz * (one - wy)), (z1, y1, wz * wy))
    return is_inside, lines, x0, x1, wx


@inner
def _warp_image_plane(
    image: np.ndarray, matrix: np.ndarray, start: np.ndarray, fill: np.ndarray, plane: int, out: np.ndarray
) -> None:
    one = np.float32(1)
    for row in range(out.shape[2]):
        for column in range(out.shape[3]):
            is_inside, lines, x0, x1, wx = _find_neighbours(image.shape[1:], matrix, start, plane, row, column)
            for channel in range(len(image)):
                value = np.float32(0)
                for k, j, weight in lines:
                    value += weight * (image[channel, k, j, x0] * (one - wx) + image[channel, k, j, x1] * wx)
                out[channel, plane, row, column] = value if is_inside else fill[channel]


@inner
def _warp_label_plane(labels: np.ndarray, matrix: np.ndarray, start: np.ndarray, plane: int, out: np.ndarray) -> None:
    votes = np.zeros(256, np.float32)  # by class
    one = np.float32(1)
    for row in range(out.shape[1]):
        for column in range(out.shape[2]):
            is_inside, lines, x0, x1, wx = _find_neighbours(labels.shape, matrix, start, plane, row, column)
            # Only on a border do the neighbours disagree, and need to vote.
            winner = labels[lines[0][0], lines[0][1], x0]
            is_mixed = False
            for k, j, _ in lines:
                is_mixed |= (labels[k, j, x0] != winner) | (labels[k, j, x1] != winner)
            if is_mixed:
                for k, j, weight in lines:
                    votes[labels[k, j, x0]] += weight * (one - wx)
                    votes[labels[k, j, x1]] += weight * wx
                best = np.float32(0)
                for k, j, _ in lines:
                    for label in (labels[k, j, x0], labels[k, j, x1]):
                        if votes[label] > best:
                            winner = label
                            best = votes[label]
                        votes[label] = 0
            out[plane, row, column] = winner if is_inside else 0


@threaded
def _warp_image(image: np.ndarray, matrix: np.ndarray, start: np.ndarray, fill: np.ndarray, out: np.ndarray) -> None:
    for plane in prange(out.shape[1]):
        _warp_image_plane(image, matrix, start, fill, int64(plane), out)


@threaded
def _warp_labels(labels: np.ndarray, matrix: np.ndarray, start: np.ndarray, out: np.ndarray) -> None:
    for plane in prange(len(out)):
        _warp_label_plane(labels, matrix, start, int64(plane), out)
