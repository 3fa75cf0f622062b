"""Which scans look so much alike that they are of one patient.

How alike strangers look depends on the cohort: registered brains differ less than one heart's two phases. So a pair
counts only if it is also much closer than either scan is to the rest.
"""

import base64
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

SIDE = 16  # cells along each axis of a thumbnail
SAMPLES = 4 * SIDE  # along each axis. More voxels hardly change a cell's mean.
MAX_DISTANCE = 0.3  # ACDC's two phases are at most 0.23 apart, and its strangers at least 0.6
NOISE = 0.01  # added to distances, so that the ratio of two tiny ones is no gap
CLEAR_GAP = 2
DOUBTFUL_GAP = 1.6
MAX_NEIGHBOURS = 128
ROWS_AT_ONCE = 512


def _cell_means(volume: np.ndarray, axis: int) -> np.ndarray:
    length = volume.shape[axis]
    starts = np.arange(SIDE) * length // SIDE
    counts = np.maximum(np.diff(starts, append=length), 1)
    return np.add.reduceat(volume, starts, axis) / np.expand_dims(counts, tuple({0, 1, 2} - {axis}))


def _blurred(cells: np.ndarray) -> np.ndarray:
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(cells, 1, "edge"), (SIDE,) * 3)
    return np.mean(windows, axis=(0, 1, 2))


def thumbnail(volume: np.ndarray) -> str:
    """Reduce a (D, H, W) volume to 16³ bytes of local contrast, as text. The intensities' scale and offset drop out."""
    steps = [max(length // SAMPLES, 1) for length in volume.shape]
    cells = volume[tuple(slice(step // 2, None, step) for step in steps)].astype(np.float64)
    for axis in range(3):
        cells = _cell_means(cells, axis)
    contrast = cells - _blurred(cells)  # all patients share the coarse layout
    scaled = np.rint(127 * contrast / (np.abs(contrast).max() or 1))
    return base64.b64encode(scaled.astype(np.int8).tobytes()).decode()


def unit_vectors(thumbnails: Iterable[str]) -> np.ndarray:
    """Return a row for each thumbnail. The product of two rows is their correlation."""
    rows = np.array([np.frombuffer(base64.b64decode(text), np.int8) for text in thumbnails], np.float32)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1)


def gaps(distances: np.ndarray) -> np.ndarray:
    """Measure how far a scan's nearest neighbours stand out from its others.

    Args:
        distances: One minus the correlation, (scans, neighbours), nearest first.

    Returns:
        For each neighbour but the last, the largest factor by which the distance leaps after it, or after a later one
        that is still near. It is 0 for those that are not near.
    """
    leaps = (distances[:, 1:] + NOISE) / (distances[:, :-1] + NOISE)
    leaps[distances[:, :-1] > MAX_DISTANCE] = 0
    return np.maximum.accumulate(leaps[:, ::-1], axis=1)[:, ::-1]


class Pair(NamedTuple):
    """Two cases whose scans look alike."""

    cases: list[str]
    distance: float
    """One minus their correlation."""
    stands_out: bool
    """Whether the rest of the cohort is so much farther that chance is ruled out."""


def _near_neighbours(vectors: np.ndarray) -> Iterator[tuple[int, int, float, float]]:
    """Yield a scan's row, its neighbour's row, their distance, and the gap that sets the neighbour apart."""
    count = min(len(vectors) // 2, MAX_NEIGHBOURS) + 1  # a gap beyond half of the cohort only shows its outliers
    for first in range(0, len(vectors), ROWS_AT_ONCE):
        distances = 1 - vectors[first : first + ROWS_AT_ONCE] @ vectors.T
        np.fill_diagonal(distances[:, first:], np.inf)
        nearest = np.argsort(distances, axis=1)[:, :count]
        distances = np.take_along_axis(distances, nearest, axis=1)
        row_gaps = gaps(distances)
        for row, rank in np.argwhere(row_gaps >= DOUBTFUL_GAP).tolist():
            yield first + row, int(nearest[row, rank]), float(distances[row, rank]), float(row_gaps[row, rank])


def alike_pairs(thumbnails: Mapping[str, str]) -> list[Pair]:
    """Find the cases that are each among the other's outstanding neighbours, given each case's thumbnail."""
    cases = list(thumbnails)
    if len(cases) < 3:  # there is no rest to stand out from
        return []
    neighbours = _near_neighbours(unit_vectors(thumbnails.values()))
    found = {(one, other): (distance, gap) for one, other, distance, gap in neighbours}
    pairs = []
    for (one, other), (distance, gap) in found.items():
        if one < other and (other, one) in found:
            _, other_gap = found[other, one]
            pairs.append(Pair([cases[one], cases[other]], distance, min(gap, other_gap) >= CLEAR_GAP))
    return pairs
