"""The passes over memory of instance normalisation, with the leaky ReLU fused in."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from octnnunet.nn import tables
from octnnunet.octree import Grid

SPAN = 256  # rows of one program
MAX_BLOCK = 32  # channels of one program


@triton.jit(do_not_specialize=["samples"])
def _span_kernel(
    x: tl.tensor,
    gradient: tl.tensor,
    out: tl.tensor,
    spans: tl.tensor,
    volumes: tl.tensor,
    terms: tl.tensor,
    samples: tl.tensor,
    slope: tl.tensor,
    TASK: tl.constexpr,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Do one of the four tasks for one span and one block of channels. Sums go to `out` as (spans, 2, CHANNELS)."""
    span = spans + tl.program_id(0) * 3
    row = tl.load(span) + tl.arange(0, ROWS)[:, None]
    channel = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    live = row < tl.load(span + 1)
    exists = channel < CHANNELS
    at = row * CHANNELS + channel
    term = terms + tl.load(span + 2) * CHANNELS + channel  # the sample's mean, and its other terms at each `stride`
    stride = samples * CHANNELS
    centred = tl.load(x + at, live & exists, 0.0).to(tl.float32) - tl.load(term, exists, 0.0)
    if TASK == "moments":
        value = centred * tl.load(volumes + row, live, 0.0)
    else:
        scale = tl.load(term + stride, exists, 0.0)
        linear = centred * scale + tl.load(term + 2 * stride, exists, 0.0)
        value = linear if TASK == "normalise" else tl.load(gradient + at, live & exists, 0.0).to(tl.float32)
        value = tl.where(linear > 0, value, value * slope)
        if TASK == "gradient":
            correction = centred * tl.load(term + 4 * stride, exists, 0.0) + tl.load(term + 3 * stride, exists, 0.0)
            value = value * scale - correction * tl.load(volumes + row, live, 0.0)
    if TASK == "normalise" or TASK == "gradient":
        tl.store(out + at, value.to(out.dtype.element_ty), live & exists)
    else:
        sums = out + tl.program_id(0) * (2 * CHANNELS) + channel
        tl.store(sums, tl.sum(value, 0, keep_dims=True), exists)
        tl.store(sums + CHANNELS, tl.sum(value * centred, 0, keep_dims=True), exists)


def _spans(grid: Grid, device: torch.device) -> tuple[Tensor, Tensor]:
    """Give the spans, and a mask (samples, spans, 1, 1) of those that belong to each sample."""
    spans = tables.upload(tables.spans(grid, SPAN), device)
    members = spans[:, 2] == torch.arange(grid.samples, device=device)[:, None]
    return spans, members[:, :, None, None]


def _launch(task: str, grid: Grid, x: Tensor, gradient: Tensor, terms: Tensor, slope: float, out: Tensor) -> None:
    """Run the kernel over all spans. A task that takes no `gradient` is given `x` in its place."""
    spans, _ = grid.derived(_spans, x.device)
    channels = x.shape[1]
    block = min(triton.next_power_of_2(channels), MAX_BLOCK)
    with torch.cuda.device_of(x):
        _span_kernel[len(spans), triton.cdiv(channels, block)](
            x.contiguous(),
            gradient.contiguous(),
            out,
            spans,
            grid.derived(tables.volumes, x.device),
            terms.contiguous(),
            grid.samples,
            float(slope),
            TASK=task,
            CHANNELS=channels,
            ROWS=SPAN,
            BLOCK=block,
            num_warps=8,
        )


def _sum(task: str, grid: Grid, x: Tensor, gradient: Tensor, terms: Tensor, slope: float) -> Tensor:
    """Run a task that sums, and add up each sample's spans, as (2, samples, C)."""
    spans, members = grid.derived(_spans, x.device)
    by_span = terms.new_empty(len(spans), 2, x.shape[1])
    _launch(task, grid, x, gradient, terms, slope, by_span)
    return torch.where(members, by_span, 0).sum(1).transpose(0, 1)


def moments(grid: Grid, x: Tensor, centre: Tensor) -> Tensor:
    """Sum each sample's `x - centre` and its square, weighted by volume. See `Backend.moments`."""
    return _sum("moments", grid, x, x, centre, slope=1)


def normalise(grid: Grid, x: Tensor, terms: Tensor, slope: float, inplace: bool) -> Tensor:
    """Scale and shift `x`, and apply the leaky ReLU. See `Backend.normalise`."""
    out = x if inplace else x.new_empty(x.shape)
    _launch("normalise", grid, x, x, terms, slope, out)
    return out


def gradient_sums(grid: Grid, x: Tensor, gradient: Tensor, terms: Tensor, slope: float) -> Tensor:
    """Sum what the gradient needs over each sample. See `Backend.gradient_sums`."""
    return _sum("gradient_sums", grid, x, gradient, terms, slope)


def normalise_backward(grid: Grid, x: Tensor, gradient: Tensor, terms: Tensor, slope: float) -> Tensor:
    """Compute the gradient of `x`. See `Backend.normalise_backward`."""
    out = x.new_empty(x.shape)
    _launch("gradient", grid, x, gradient, terms, slope, out)
    return out
