"""Max pooling, and nearest-neighbour upsampling with concatenation, between a grid and `grid.coarser()`."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from octnnunet.nn.backend import backend_for, check_features, grid_of
from octnnunet.octree import Grid, Octree


class _MaxPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, grid: Grid, flat: bool | None, remember: bool) -> Tensor:
        out, ctx.winners = backend_for(x).max_children(grid, flat, x, remember)
        ctx.grid = grid
        ctx.flat = flat
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        to_x = backend_for(gradient).max_children_backward(ctx.grid, ctx.flat, ctx.winners, gradient)
        return to_x, None, None, None


class _Upsample(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, coarse: Tensor, skip: Tensor | None, grid: Grid, flat: bool | None) -> Tensor:
        channels = coarse.shape[1]
        ctx.grid = grid
        ctx.flat = flat
        ctx.channels = channels
        skip_channels = 0 if skip is None else skip.shape[1]
        out = backend_for(coarse).spread(grid, flat, coarse, channels + skip_channels)
        if skip is not None:
            out[:, channels:] = skip
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        to_coarse = backend_for(gradient).sum_children(ctx.grid, ctx.flat, gradient[:, : ctx.channels])
        to_skip = gradient[:, ctx.channels :] if ctx.needs_input_grad[1] else None
        return to_coarse, to_skip, None, None


def octree_max_pool3d(x: Tensor, tree: Octree | Grid, *, flat: bool | None = None) -> tuple[Tensor, Grid]:
    """Halve the resolution by taking maxima, and round odd sizes up.

    Args:
        x: (leaves, C)
        tree: What `x` lies on.
        flat: Whether to spare the first axis. By default, only in a flat tree.

    Returns:
        The pooled features, and the coarser grid that they lie on.
    """
    grid = grid_of(tree)
    check_features(x, grid)
    remember_winners = x.requires_grad and torch.is_grad_enabled()
    return _MaxPool.apply(x, grid, flat, remember_winners), grid.coarser(flat)


def octree_upsample3d(
    x: Tensor, tree: Octree | Grid, *, skip: Tensor | None = None, flat: bool | None = None
) -> Tensor:
    """Bring pooled features back to `tree`, by copying each to its children.

    Args:
        x: (coarser leaves, C), on the grid that pooling `tree` gives.
        tree: What the result lies on.
        skip: Features on `tree`, whose channels are appended to the result.
        flat: As it was for the pooling.
    """
    grid = grid_of(tree)
    check_features(x, grid.coarser(flat), skip)
    if skip is not None:
        check_features(skip, grid)
    return _Upsample.apply(x, skip, grid, flat)
