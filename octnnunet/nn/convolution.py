"""Convolution on leaves: expand to voxels, `conv3d` with zero padding, average over each leaf; without expanding."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from octnnunet.errors import InputError
from octnnunet.nn import cpu
from octnnunet.nn.backend import backend_for, check_features, grid_of
from octnnunet.nn.portable import precise
from octnnunet.octree import DenseGrid, Grid, Octree

KERNEL_SHAPES = ((3, 3, 3), (1, 3, 3))


class _Convolution(torch.autograd.Function):
    """Both directions call `Backend.convolve`, which takes and gives weights as (taps, source channels, others)."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, grid: Grid) -> Any:
        ctx.save_for_backward(x, weight)
        ctx.grid = grid
        weights = weight.flatten(2).permute(2, 1, 0)
        out, _ = backend_for(x).convolve(grid, x, len(weights), weights=weights, bias=bias)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        wants_x, wants_weight, wants_bias = ctx.needs_input_grad[:3]
        backend = backend_for(x)
        taps = weight[0, 0].numel()
        to_x = to_weight = None
        to_bias = gradient.sum(0, dtype=precise(x)) if wants_bias else None
        if wants_x:
            # The adjoint is volume * conv(gradient / volume) with the kernel mirrored and transposed.
            # The same gathered taps, multiplied by x, give the mirrored weight gradient.
            mirrored = weight.flatten(2).permute(2, 0, 1).flip(0)
            partner = x if wants_weight else None
            to_x, sums = backend.convolve(ctx.grid, gradient, taps, weights=mirrored, partner=partner, adjoint=True)
            if sums is not None:
                to_weight = sums.flip(0).permute(1, 2, 0).reshape(weight.shape)
        elif wants_weight:
            _, sums = backend.convolve(ctx.grid, x, taps, partner=gradient)
            assert sums is not None
            to_weight = sums.permute(2, 1, 0).reshape(weight.shape)
        return to_x, to_weight, to_bias, None


def _torch_convolution(x: Tensor, grid: DenseGrid, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Convolve with torch's own operator, to which features on a dense grid are a channels-last tensor."""
    volumes = x.reshape(grid.samples, *grid.shape, -1).movedim(-1, 1)
    if bias is not None:
        bias = bias.to(x.dtype)
    out = functional.conv3d(volumes, weight.to(x.dtype), bias, padding="same")
    return out.movedim(1, -1).flatten(0, 3)


def octree_conv3d(x: Tensor, tree: Octree | Grid, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Convolve features on a tree, with zero padding. Follows `torch.autocast`.

    Args:
        x: (leaves, C_in)
        tree: What `x` lies on.
        weight: (C_out, C_in, 3, 3, 3) or (C_out, C_in, 1, 3, 3), as for torch's `conv3d`.
        bias: (C_out,)

    Returns:
        (leaves, C_out), on the same tree.

    >>> tree = Octree.from_dense(torch.rand(20, 30, 40), footprint=0.25)
    >>> y = octree_conv3d(torch.from_numpy(tree.values), tree, torch.rand(12, 1, 3, 3, 3))
    >>> y.shape == (len(tree), 12)
    True
    """
    grid = grid_of(tree)
    check_features(x, grid, weight, bias)
    if tuple(weight.shape[2:]) not in KERNEL_SHAPES or weight.shape[1] != x.shape[1] or len(weight) == 0:
        raise InputError(f"Expected a weight of shape (C_out, {x.shape[1]}, 3 or 1, 3, 3), got {tuple(weight.shape)}.")
    if bias is not None and bias.shape != weight.shape[:1]:
        raise InputError(f"Expected a bias of shape ({len(weight)},), got {tuple(bias.shape)}.")
    if x.dtype != torch.float64 and x.device.type in ("cpu", "cuda") and torch.is_autocast_enabled(x.device.type):
        x = x.to(torch.get_autocast_dtype(x.device.type))  # weights stay as they are, and so do their gradients
    if isinstance(grid, DenseGrid) and backend_for(x) is not cpu:
        return _torch_convolution(x, grid, weight, bias)
    return _Convolution.apply(x, weight, bias, grid)
