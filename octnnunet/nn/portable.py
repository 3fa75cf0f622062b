"""The `Backend` for every other device and type, in plain torch operators."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from octnnunet.nn import tables
from octnnunet.octree import Grid, OctreeGrid
from octnnunet.octree.cells import DEPTH, Shape

CHUNK_ELEMENTS = 1 << 24  # of gathered patches at a time


def precise(x: Tensor) -> torch.dtype:
    """Choose the type in which sums over `x` are kept."""
    return torch.promote_types(x.dtype, torch.float32)


def per_voxel(grid: Grid, x: Tensor) -> Tensor:
    """Divide each row of `x` by its leaf's volume, into a contiguous matrix of the same type."""
    return torch.div(x, grid.derived(tables.volumes, x.device), out=x.new_empty(x.shape))


def _box_sums(patch: Tensor, inside: Tensor) -> Tensor:
    """Sum wide leaves' patches (leaves, D, H, W, C) over their 27 shifted boxes, as (leaves, 3, 3, 3, C).

    A leaf that the volume's edge cuts short covers only the part of its box that is `inside` (leaves, D, H, W).
    """
    for mask in (inside[:, 1:-1, 1, 1], inside[:, 1, 1:-1, 1], inside[:, 1, 1, 1:-1]):
        windows = torch.stack([functional.pad(mask, (shift, 2 - shift)) for shift in range(3)], 1)
        patch = torch.einsum("nts,nsabc->nabtc", windows.to(patch.dtype), patch)  # the next axis moves to the front
    return patch


def _patch_offsets(ids: Tensor, box: Shape) -> Tensor:
    """Find how far each voxel of a box and its shell lies from the shell's corner, in the flattened `ids`."""
    z, y, x = [torch.arange(side + 2, device=ids.device) for side in box]
    return z[:, None, None] * ids.stride(1) + y[:, None] * ids.stride(2) + x


def _octree_taps(grid: OctreeGrid, source: Tensor, taps: int) -> Iterator[tuple[slice, Tensor]]:
    """Yield chunks of rows, with the sums (rows, taps × C) of `source` over their shifted boxes."""
    channels = source.shape[1]
    ids = grid.derived(tables.padded_ids, source.device)
    corners = grid.derived(tables.corners, source.device)
    source = functional.pad(source, (0, 0, 0, 1))  # a row of zeros, for voxels outside the volume
    bounds = grid.run_starts[:: grid.samples].tolist()
    for level, first, end in zip(range(DEPTH, -1, -1), bounds[:-1], bounds[1:], strict=True):
        width = 1 << level
        offsets = _patch_offsets(ids, (1 if grid.flat else width, width, width))
        chunk = max(CHUNK_ELEMENTS // (offsets.numel() * channels), 1)
        for start in range(first, end, chunk):
            rows = slice(start, min(start + chunk, end))
            patch_ids = ids.view(-1)[corners[rows, None] + offsets.flatten()].view(-1, *offsets.shape)
            patch = source.index_select(0, patch_ids.flatten()).view(*patch_ids.shape, channels)
            if level:
                patch = _box_sums(patch, inside=patch_ids != len(grid))
            if taps == 9:
                patch = patch[:, 1]
            yield rows, patch.flatten(1)


def convolve(
    grid: Grid,
    source: Tensor,
    taps: int,
    *,
    weights: Tensor | None = None,
    bias: Tensor | None = None,
    partner: Tensor | None = None,
    adjoint: bool = False,
) -> tuple[Tensor | None, Tensor | None]:
    """Gather taps a chunk at a time, and multiply them. See `Backend.convolve`."""
    assert isinstance(grid, OctreeGrid), "dense grids use torch's own convolution"
    channels = source.shape[1]
    out = sums = None
    if weights is not None:
        out = source.new_empty(len(grid), weights.shape[2])
        matrix = weights.flatten(0, 1).to(source.dtype).T
    if bias is not None:
        bias = bias.to(source.dtype)
    if partner is not None:
        sums = source.new_zeros(taps, channels, partner.shape[1], dtype=precise(source))
    if adjoint:
        source = per_voxel(grid, source)
    for rows, gathered in _octree_taps(grid, source, taps):
        if not adjoint:
            gathered /= grid.derived(tables.volumes, source.device)[rows]
        if out is not None:
            out[rows] = functional.linear(gathered, matrix, bias)
        if sums is not None and partner is not None:
            sums.view(taps * channels, -1).addmm_(gathered.T.to(sums.dtype), partner[rows].to(sums.dtype))
    return out, sums


def _runs(grid: Grid) -> Iterator[tuple[slice, int]]:
    """Yield the rows and the sample of every run that is not empty."""
    starts = grid.run_starts.tolist()
    for run in range(len(starts) - 1):
        if starts[run] < starts[run + 1]:
            yield slice(starts[run], starts[run + 1]), run % grid.samples


def _through_relu(x: Tensor, gradient: Tensor, terms: Tensor, slope: float) -> tuple[Tensor, Tensor]:
    """Compute `x - mean`, and take `gradient` back through the leaky ReLU, for one sample's `terms`."""
    mean, scale, shift = terms[:3]
    centred = x - mean
    is_positive = torch.addcmul(shift, centred, scale) > 0
    return centred, torch.where(is_positive, gradient, gradient * slope)


def moments(grid: Grid, x: Tensor, centre: Tensor) -> Tensor:
    """Sum each sample's `x - centre` and its square, weighted by volume. See `Backend.moments`."""
    sums = centre.new_zeros(2, *centre.shape)
    for rows, sample in _runs(grid):
        centred = x[rows] - centre[sample]
        weighted = centred * grid.derived(tables.volumes, x.device)[rows]
        first = weighted.sum(0)
        second = weighted.mul_(centred).sum(0)
        sums[:, sample] += torch.stack([first, second])
    return sums


def normalise(grid: Grid, x: Tensor, terms: Tensor, slope: float, inplace: bool) -> Tensor:
    """Scale and shift `x`, and apply the leaky ReLU. See `Backend.normalise`."""
    out = x if inplace else torch.empty_like(x)
    for rows, sample in _runs(grid):
        mean, scale, shift = terms[:, sample]
        out[rows] = functional.leaky_relu_((x[rows] - mean).mul_(scale).add_(shift), slope)
    return out


def gradient_sums(grid: Grid, x: Tensor, gradient: Tensor, terms: Tensor, slope: float) -> Tensor:
    """Sum what the gradient needs over each sample. See `Backend.gradient_sums`."""
    sums = torch.zeros_like(terms[:2])
    for rows, sample in _runs(grid):
        centred, passed = _through_relu(x[rows], gradient[rows], terms[:, sample], slope)
        sums[:, sample] += torch.stack([passed.sum(0), centred.mul_(passed).sum(0)])
    return sums


def normalise_backward(grid: Grid, x: Tensor, gradient: Tensor, terms: Tensor, slope: float) -> Tensor:
    """Compute the gradient of `x`. See `Backend.normalise_backward`."""
    out = torch.empty_like(x)
    for rows, sample in _runs(grid):
        _, scale, _, offset, drift = terms[:, sample]
        centred, passed = _through_relu(x[rows], gradient[rows], terms[:, sample], slope)
        volumes = grid.derived(tables.volumes, x.device)[rows]
        correction = centred.mul_(drift).add_(offset).mul_(volumes)
        out[rows] = passed * scale - correction
    return out


def _reduce(grid: Grid, flat: bool | None, x: Tensor, how: str) -> Tensor:
    """Reduce over each coarser leaf's children, in a way that `scatter_reduce` knows."""
    parents = grid.derived(tables.parents, flat, x.device)[:, None].expand_as(x)
    out = x.new_empty(len(grid.coarser(flat)), x.shape[1])
    return out.scatter_reduce_(0, parents, x, how, include_self=False)


def max_children(grid: Grid, flat: bool | None, x: Tensor, remember: bool) -> tuple[Tensor, Tensor | None]:
    """Take the maximum over each coarser leaf's children and, if asked, remember which holds it."""
    out = _reduce(grid, flat, x, "amax")
    if not remember:
        return out, None
    rows = torch.arange(len(x), dtype=torch.int32, device=x.device)[:, None]
    parents = grid.derived(tables.parents, flat, x.device)
    holders = torch.where(x < out[parents], len(x), rows)  # the others get a row past the last
    return out, _reduce(grid, flat, holders, "amin")


def sum_children(grid: Grid, flat: bool | None, x: Tensor) -> Tensor:
    """Sum over each coarser leaf's children."""
    return _reduce(grid, flat, x, "sum")


def max_children_backward(grid: Grid, flat: bool | None, winners: Tensor, gradient: Tensor) -> Tensor:
    """Give each coarse gradient to the child that `max_children` remembered."""
    return gradient.new_zeros(len(grid), gradient.shape[1]).scatter_(0, winners.long(), gradient)


def spread(grid: Grid, flat: bool | None, coarse: Tensor, columns: int) -> Tensor:
    """Copy each leaf's parent row into the first columns of a new (leaves, columns) matrix."""
    out = coarse.new_empty(len(grid), columns)
    out[:, : coarse.shape[1]] = coarse[grid.derived(tables.parents, flat, coarse.device)]
    return out
