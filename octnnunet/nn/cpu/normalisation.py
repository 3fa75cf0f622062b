"""The passes over memory of instance normalisation, with the leaky ReLU fused in."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from octnnunet.nn import tables
from octnnunet.nn.cpu.buffers import address_or_zero, empty
from octnnunet.nn.cpu.simd import FLOAT_BYTES, LANES, Vector, address_of, load, splat, store, where_greater
from octnnunet.octree import Grid
from octnnunet.octree.jit import inlined, inner, int64, kernel, threaded, uint64

SPAN = 512  # rows summed in float32 before the totals move to float64
MOMENTS, NORMALISE, GRADIENT_SUMS, GRADIENT = range(4)  # tasks


@inlined
def _term(terms: np.ndarray, term: int, sample: int, first: int) -> Vector:
    """Load one of a sample's terms, from channel `first` on. The last stands in for any that a task does not have."""
    count, samples, channels = terms.shape
    row = min(term, count - 1) * samples + sample
    return load(address_of(terms) + (row * channels + first) * FLOAT_BYTES, channels - first)


@inner
def _span(
    task: int,
    start: int,
    stop: int,
    sample: int,
    x: int,
    gradient: int,
    out: int,
    volumes: np.ndarray,
    terms: np.ndarray,
    slope: float,
    sums: int,
) -> None:
    """Do a task for one sample's rows `start` to `stop`. `x`, `gradient`, `out` and `sums` (2, C) are addresses."""
    channels = terms.shape[2]
    zero, one, leak = splat(0), splat(1), splat(slope)
    for first in range(0, channels, LANES):
        left = channels - first
        mean = _term(terms, int64(0), sample, first)
        scale = _term(terms, int64(1), sample, first)
        shift = _term(terms, int64(2), sample, first)
        offset = _term(terms, int64(3), sample, first)
        drift = _term(terms, int64(4), sample, first)
        total = weighted = zero
        for row in range(uint64(start), uint64(stop)):
            at = (int64(row) * channels + first) * FLOAT_BYTES
            centred = load(x + at, left) - mean
            linear = centred * scale + shift
            if task == NORMALISE:
                store(out + at, linear * where_greater(linear, zero, one, leak), left)
                continue
            if task == MOMENTS:
                value = centred * splat(volumes[row])
            else:
                value = load(gradient + at, left) * where_greater(linear, zero, one, leak)
            if task == GRADIENT:
                store(out + at, value * scale - (centred * drift + offset) * splat(volumes[row]), left)
            else:
                total += value
                weighted += value * centred
        store(sums + first * FLOAT_BYTES, total, left)
        store(sums + (channels + first) * FLOAT_BYTES, weighted, left)


@threaded
def _sweep(
    task: int, spans: np.ndarray, x: int, gradient: int, out: int, volumes: np.ndarray, terms: np.ndarray, slope: float
) -> np.ndarray:
    """Do a task for all spans. Returns their sums, as (spans, 2, C)."""
    sums = np.empty((len(spans), 2, terms.shape[2]), np.float32)
    for span in prange(len(spans)):
        start, stop, sample = spans[span, 0], spans[span, 1], spans[span, 2]
        _span(task, start, stop, sample, x, gradient, out, volumes, terms, slope, address_of(sums[span]))
    return sums


@kernel
def _add_by_sample(sums: np.ndarray, spans: np.ndarray, totals: np.ndarray) -> None:
    for span in range(len(spans)):
        for kind in range(2):
            for channel in range(sums.shape[2]):
                totals[kind, spans[span, 2], channel] += sums[span, kind, channel]


def _run(
    task: int, grid: Grid, x: Tensor, gradient: Tensor, terms: Tensor, slope: float, out: Tensor | None = None
) -> np.ndarray:
    """Call `_sweep` on tensors. A task that takes no `gradient` is given `x` in its place."""
    x = x.contiguous()
    gradient = gradient.contiguous()
    spans = grid.derived(tables.spans, SPAN)
    addresses = x.data_ptr(), gradient.data_ptr(), address_or_zero(out)
    return _sweep(task, spans, *addresses, grid.volumes, terms.contiguous().numpy(), float(slope))


def _sum(task: int, grid: Grid, x: Tensor, gradient: Tensor, terms: Tensor, slope: float) -> Tensor:
    """Run a task that sums, and add up each sample's spans in float64, as (2, samples, C)."""
    by_span = _run(task, grid, x, gradient, terms, slope)
    totals = np.zeros((2, grid.samples, x.shape[1]))
    _add_by_sample(by_span, grid.derived(tables.spans, SPAN), totals)
    return torch.from_numpy(totals)


def moments(grid: Grid, x: Tensor, centre: Tensor) -> Tensor:
    """Sum each sample's `x - centre` and its square, weighted by volume. See `Backend.moments`."""
    return _sum(MOMENTS, grid, x, x, centre[None], slope=1)


def normalise(grid: Grid, x: Tensor, terms: Tensor, slope: float, inplace: bool) -> Tensor:
    """Scale and shift `x`, and apply the leaky ReLU. See `Backend.normalise`."""
    out = x if inplace else empty(*x.shape)
    _run(NORMALISE, grid, x, x, terms, slope, out)
    return out


def gradient_sums(grid: Grid, x: Tensor, gradient: Tensor, terms: Tensor, slope: float) -> Tensor:
    """Sum what the gradient needs over each sample. See `Backend.gradient_sums`."""
    return _sum(GRADIENT_SUMS, grid, x, gradient, terms, slope)


def normalise_backward(grid: Grid, x: Tensor, gradient: Tensor, terms: Tensor, slope: float) -> Tensor:
    """Compute the gradient of `x`. See `Backend.normalise_backward`."""
    out = empty(*x.shape)
    _run(GRADIENT, grid, x, gradient, terms, slope, out)
    return out
