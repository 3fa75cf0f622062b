"""Memory for kernels to fill."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

CACHE_LINE = 64  # bytes
HUGE_PAGE = 1 << 21  # bytes


def empty(shape: Sequence[int], dtype: DTypeLike) -> np.ndarray:
    """Allocate an uninitialised array that starts at a cache line or, if it is large, at a huge page.

    numpy asks the system for huge pages, but a large array's ragged ends would fault in 4 kB at a time.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    unit = HUGE_PAGE if size >= 2 * HUGE_PAGE else CACHE_LINE
    raw = np.empty(size + 2 * unit, np.uint8)
    offset = -raw.ctypes.data % unit
    return np.ndarray(tuple(shape), dtype, raw, offset)
