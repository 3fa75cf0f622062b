"""What split scores are made of, and the search for their threshold."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
from numba import prange

from octnnunet.octree.cells import halved
from octnnunet.octree.host.memory import empty
from octnnunet.octree.jit import inner, int64, threaded


@inner
def _plane_extremes(
    low: np.ndarray, high: np.ndarray, z0: int, z1: int, lines: np.ndarray, lowest: np.ndarray, highest: np.ndarray
) -> None:
    """Find the extremes of the cells that planes `z0` and `z1` form. `lines` is scratch memory."""
    _, height, width = low.shape
    below, above = lines[0], lines[1]
    for y in range(len(lowest)):
        y0, y1 = 2 * y, min(2 * y + 1, height - 1)
        for x in range(width):
            below[x] = min(min(low[z0, y0, x], low[z0, y1, x]), min(low[z1, y0, x], low[z1, y1, x]))
            above[x] = max(max(high[z0, y0, x], high[z0, y1, x]), max(high[z1, y0, x], high[z1, y1, x]))
        below[width], above[width] = below[width - 1], above[width - 1]  # completes a cell that is cut short
        for x in range(lowest.shape[1]):
            lowest[y, x] = min(below[2 * x], below[2 * x + 1])
            highest[y, x] = max(above[2 * x], above[2 * x + 1])


@threaded
def _extremes(low: np.ndarray, high: np.ndarray, z_shift: int, lines: np.ndarray, out: np.ndarray) -> None:
    for z in prange(len(lines)):
        z0 = int64(z) << z_shift
        z1 = min(z0 + z_shift, len(low) - 1)
        _plane_extremes(low, high, z0, z1, lines[z], out[0, z], out[1, z])


def extremes(low: np.ndarray, high: np.ndarray, flat: bool) -> tuple[np.ndarray, np.ndarray]:
    """Find each cell's minimum of `low` and maximum of `high`, which are (D, H, W) volumes."""
    out = empty((2, *halved(low.shape, flat)), low.dtype)
    lines = np.empty((out.shape[1], 2, low.shape[2] + 1), low.dtype)
    _extremes(np.ascontiguousarray(low), np.ascontiguousarray(high), int(not flat), lines, out)
    return out[0], out[1]


def lowest_threshold(parts: Sequence[np.ndarray], gains: np.ndarray, budget: int) -> float:
    """Find the lowest τ within a budget of leaves. See `Backend.lowest_threshold`."""
    scores = np.concatenate(parts, None, out=empty(gains.shape, np.result_type(*parts)))
    # The gain is the same everywhere but in cells that the volume's edge cuts short, so few scores need sorting.
    gain = max(int(gains.max()), 1)
    cut = np.flatnonzero(gains != gain)
    cut_scores = scores[cut]
    shortfall = gain - gains[cut]
    most_splits = budget // gain + len(cut)
    too_low = max(len(scores) - most_splits - 1, 0)
    scores.partition(too_low)
    candidates = np.sort(scores[too_low:]) if len(cut) else scores[too_low : too_low + 1]

    def fits(tau: np.floating) -> bool:
        splits = len(candidates) - int(candidates.searchsorted(tau, "right"))
        return gain * splits - int(shortfall[cut_scores > tau].sum()) <= budget

    return float(candidates[bisect_left(candidates, True, key=fits)])
