"""The definition of every octree operator: expand to voxels, apply torch's dense operator, average over leaves."""

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

from octnnunet.nn import octree_conv3d, octree_instance_norm, octree_max_pool3d, octree_upsample3d
from octnnunet.octree import Octree


def blobs(shape, seed):
    """Smooth regions and a noisy one, so that a tree has leaves of every width side by side."""
    rng = np.random.default_rng(seed)
    envelope = ndimage.gaussian_filter(rng.standard_normal(shape), 3)
    envelope = (envelope - envelope.mean()) / (envelope.std() + 1e-9)
    return (np.exp(3 * envelope) * rng.standard_normal(shape)).astype(np.float32)


def random_grid(shape, samples=1, flat=False, seed=0):
    volumes = [blobs(shape, seed + sample) for sample in range(samples)]
    return Octree.batch([Octree.from_dense(v, tau=3.0 * (1 + i), flat=flat) for i, v in enumerate(volumes)])[0]


def expand(x, grid):
    return x[torch.from_numpy(grid.leaf_ids()).long()].movedim(-1, 1)


def average(dense, grid):
    ids = torch.from_numpy(grid.leaf_ids()).long().flatten()
    rows = dense.movedim(1, -1).flatten(0, 3)
    return rows.new_zeros(len(grid), rows.shape[1]).index_add(0, ids, rows) / torch.bincount(ids)[:, None]


def assert_matches(operator, oracle, *inputs, tolerance=2e-5):
    """Compare the result and every gradient with the oracle's in float64."""
    exact = [tensor.detach().double().requires_grad_(tensor.requires_grad) for tensor in inputs]
    ours, theirs = operator(*inputs), oracle(*exact)
    seed = torch.randn(theirs.shape, generator=torch.Generator().manual_seed(1))
    given = seed.to(ours.dtype).clone()
    got = [ours, *torch.autograd.grad(ours, [t for t in inputs if t.requires_grad], given)]
    expected = [theirs, *torch.autograd.grad(theirs, [t for t in exact if t.requires_grad], seed.double())]
    assert torch.equal(given, seed.to(ours.dtype)), "the caller's gradient was overwritten"
    for value, truth in zip(got, expected, strict=True):
        torch.testing.assert_close(value.double(), truth, rtol=0, atol=tolerance * max(truth.abs().max().item(), 1))


def check_convolution(grid, x, weight, bias, **options):
    assert_matches(
        lambda x, w, b: octree_conv3d(x, grid, w, b),
        lambda x, w, b: average(functional.conv3d(expand(x, grid), w, b, padding="same"), grid),
        x,
        weight,
        bias,
        **options,
    )


def check_normalisation(grid, randn, channels, slope, **options):
    with torch.no_grad():
        operands = randn(len(grid), channels), grid, randn(channels), randn(channels)
        assert torch.equal(octree_instance_norm(*operands), octree_instance_norm(*operands, overwrite=True))
    assert_matches(
        lambda x, w, b: octree_instance_norm(x, grid, w, b, negative_slope=slope),
        lambda x, w, b: average(
            functional.leaky_relu(functional.instance_norm(expand(x, grid).contiguous(), weight=w, bias=b), slope), grid
        ),
        randn(len(grid), channels),
        randn(channels),
        randn(channels),
        **options,
    )


def check_pooling(grid, randn, channels, **options):
    coarse, size = grid.coarser(), (1 if getattr(grid, "flat", False) else 2, 2, 2)
    assert_matches(
        lambda x: octree_max_pool3d(x, grid)[0],
        lambda x: average(functional.max_pool3d(expand(x, grid), size, ceil_mode=True), coarse),
        randn(len(grid), channels),
        **options,
    )

    def upsampled(x):
        depth, height, width = grid.shape
        return average(functional.interpolate(expand(x, coarse), scale_factor=size)[..., :depth, :height, :width], grid)

    assert_matches(lambda x: octree_upsample3d(x, grid), upsampled, randn(len(coarse), channels), **options)
    assert_matches(
        lambda x, skip: octree_upsample3d(x, grid, skip=skip),
        lambda x, skip: torch.cat([upsampled(x), skip], 1),
        randn(len(coarse), channels),
        randn(len(grid), 5),
        **options,
    )
