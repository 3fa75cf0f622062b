"""Instance normalisation on leaves, each weighted by its volume."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from octnnunet.errors import InputError
from octnnunet.nn.backend import backend_for, check_features, grid_of
from octnnunet.nn.portable import precise
from octnnunet.nn.tables import upload
from octnnunet.octree import Grid, Octree


def _typical_rows(grid: Grid, device: torch.device) -> Tensor:
    """Pick one row from the middle of each sample's longest run."""
    starts = grid.run_starts[:-1].reshape(-1, grid.samples)
    lengths = np.diff(grid.run_starts).reshape(-1, grid.samples)
    middles = starts + lengths // 2
    return upload(middles[lengths.argmax(0), np.arange(grid.samples)], device)


def _statistics(x: Tensor, grid: Grid, weight: Tensor, bias: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """Compute the `terms` of `Backend.normalise`, and 1 ÷ the standard deviation as (samples, C)."""
    # Moments about a typical value keep their precision when the mean dwarfs the spread.
    centre = x[grid.derived(_typical_rows, x.device)].to(precise(x))
    first, second = backend_for(x).moments(grid, x, centre) / math.prod(grid.shape)
    variance = (second - first * first).clamp_(min=0)
    precision = (variance + eps).rsqrt_()
    mean = centre + first
    scale = weight * precision
    shift = bias.expand_as(first).to(first)
    return torch.stack([mean, scale, shift]).to(centre.dtype), precision


class _InstanceNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, grid: Grid, eps: float, slope: float) -> Tensor:
        terms, precision = _statistics(x, grid, weight, bias, eps)
        ctx.save_for_backward(x, terms, precision)
        ctx.grid = grid
        ctx.slope = slope
        return backend_for(x).normalise(grid, x, terms, slope, inplace=False)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, terms, precision = ctx.saved_tensors
        backend = backend_for(x)
        gradient = gradient.contiguous()
        total, along_x = backend.gradient_sums(ctx.grid, x, gradient, terms, ctx.slope)
        # Every voxel also moves the mean and the variance. The offset and the drift carry that back.
        scale_per_voxel = terms[1] / math.prod(ctx.grid.shape)
        offset_and_drift = torch.stack([total, along_x * precision * precision]) * scale_per_voxel
        all_terms = torch.cat([terms, offset_and_drift.to(terms.dtype)])
        to_x = backend.normalise_backward(ctx.grid, x, gradient, all_terms, ctx.slope)
        to_weight = (along_x * precision).sum(0)
        to_bias = total.sum(0)
        return to_x, to_weight, to_bias, None, None, None


def octree_instance_norm(
    x: Tensor,
    tree: Octree | Grid,
    weight: Tensor,
    bias: Tensor,
    *,
    eps: float = 1e-5,
    negative_slope: float = 1.0,
    overwrite: bool = False,
) -> Tensor:
    """Normalise each sample's channels over its voxels, then apply a leaky ReLU.

    Args:
        x: (leaves, C)
        tree: What `x` lies on.
        weight: Each channel's scale after normalising, as (C,).
        bias: Each channel's shift, as (C,).
        eps: Added to the variance.
        negative_slope: Of the leaky ReLU. At 1 there is none.
        overwrite: Whether the result may take the place of `x` while gradients are off.
    """
    grid = grid_of(tree)
    check_features(x, grid, weight, bias)
    if not weight.shape == bias.shape == x.shape[1:]:
        raise InputError(f"Expected weight and bias of shape ({x.shape[1]},), got {weight.shape} and {bias.shape}.")
    if overwrite and not torch.is_grad_enabled() and x.is_contiguous():
        terms, _ = _statistics(x, grid, weight, bias, eps)
        return backend_for(x).normalise(grid, x, terms, negative_slope, inplace=True)
    return _InstanceNorm.apply(x, weight, bias, grid, eps, negative_slope)
