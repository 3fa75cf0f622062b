import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from oracle import average, blobs, check_convolution, check_normalisation, check_pooling, expand, random_grid
from torch.nn import functional

from octnnunet.errors import InputError
from octnnunet.nn import (
    Architecture,
    OctreeUNet,
    UNet,
    cpu,
    octree_conv3d,
    octree_instance_norm,
    octree_max_pool3d,
    octree_upsample3d,
)
from octnnunet.nn.cpu.simd import LANES
from octnnunet.octree import DenseGrid, Octree

GRIDS = {
    "aligned": lambda: random_grid((24, 32, 32)),
    "odd batch": lambda: random_grid((19, 26, 21), samples=2),
    "flat batch": lambda: random_grid((5, 35, 28), samples=3, flat=True),
    "pooled": lambda: random_grid((30, 33, 38)).coarser(),
    "dense": lambda: DenseGrid(2, (5, 9, 11)),
}


@pytest.fixture(params=GRIDS)
def grid(request):
    torch.manual_seed(0)
    return GRIDS[request.param]()


@pytest.fixture(params=[torch.float32, torch.float64], ids=["numba", "portable"])
def randn(request):
    return lambda *shape: torch.randn(*shape, dtype=request.param, requires_grad=True)


def test_the_test_grids_hold_every_width():
    assert set(GRIDS["aligned"]().volumes) == {1, 8, 64, 512}
    assert {1, 4, 16, 64} <= set(GRIDS["flat batch"]().volumes)


@pytest.mark.parametrize(
    "c_in, c_out, thickness", [(1, 4, 3), (10, 4, 3), (8, 8, 3), (12, 20, 3), (16, 8, 1), (5, 3, 1), (20, 40, 3)]
)
def test_convolution(grid, randn, c_in, c_out, thickness):
    check_convolution(grid, randn(len(grid), c_in), randn(c_out, c_in, thickness, 3, 3), randn(c_out))


@pytest.mark.parametrize("seed", range(24))
def test_winograds_products_on_random_shapes_and_channels(seed, monkeypatch):
    monkeypatch.setattr(cpu.convolution, "MIN_WINOGRAD_VOXELS", 0)
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    shape, (c_in, c_out) = tuple(rng.integers(1, 16, 3).tolist()), (LANES + rng.integers(0, 4 * LANES, 2)).tolist()
    grid = random_grid(shape, 1 + seed % 2, flat=seed % 3 == 0, seed=seed) if seed % 5 else DenseGrid(2, shape)
    x, weight, bias = (
        torch.randn(len(grid), c_in),
        torch.randn(c_out, c_in, 1 if seed % 4 < 2 else 3, 3, 3),
        torch.randn(c_out),
    )
    check_convolution(grid, x.requires_grad_(seed % 7 > 0), weight.requires_grad_(), bias)


def test_convolution_of_an_input_that_needs_no_gradient(grid, randn):
    check_convolution(grid, randn(len(grid), 2).detach(), randn(12, 2, 3, 3, 3), randn(12))


@pytest.mark.parametrize("seed", range(30))
def test_convolution_on_random_shapes_and_channels(seed, randn):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    shape, (c_in, c_out) = tuple(rng.integers(1, 22, 3).tolist()), rng.integers(1, 35, 2).tolist()
    grid = random_grid(shape, 1 + seed % 2, flat=seed % 3 == 0, seed=seed) if seed % 5 else DenseGrid(2, shape)
    weight = randn(c_out, c_in, 1 if seed % 4 == 0 else 3, 3, 3)
    check_convolution(grid, randn(c_in, len(grid)).T, weight, randn(c_out))


@pytest.mark.parametrize("channels, slope", [(4, 1.0), (11, 0.01), (20, 0.2)])
def test_normalisation(grid, randn, channels, slope):
    check_normalisation(grid, randn, channels, slope)


def test_normalisation_keeps_its_precision_far_from_zero(grid):
    x = torch.randn(len(grid), 8) + 1000
    expected = average(functional.instance_norm(expand(x.double(), grid)), grid)
    torch.testing.assert_close(
        octree_instance_norm(x, grid, torch.ones(8), torch.zeros(8)), expected.float(), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("channels", [3, 12, 16])
def test_pooling_and_upsampling(grid, randn, channels):
    check_pooling(grid, randn, channels)


def test_pooling_gives_a_tie_to_one_child(randn):
    grid, x = DenseGrid(1, (2, 2, 2)), randn(8, 3)
    x.data.fill_(1)
    octree_max_pool3d(x, grid)[0].sum().backward()
    assert x.grad.tolist() == [[1] * 3] + [[0] * 3] * 7


def network_gradients(network, x, grid):
    logits = network(x, grid)
    loss = (logits.square() * torch.from_numpy(grid.volumes)[:, None]).mean()
    return [logits, *torch.autograd.grad(loss, list(network.parameters()))]


@pytest.mark.parametrize("flat", [False, True])
def test_at_footprint_one_the_octree_unet_is_the_dense_one(flat):
    torch.manual_seed(0)
    volume = blobs((13, 37, 34), 0).clip(-1, 1)
    volume[:, :16] = 0
    network = UNet(1, 3, Architecture(fvd=4, levels=5, flat_poolings=3 * flat, planar_levels=2 * flat))
    tree, dense = Octree.from_dense(volume, footprint=1, flat=flat), DenseGrid(1, volume.shape)
    on_tree = expand(network(torch.from_numpy(tree.values), tree), tree.grid)
    on_voxels = expand(network.double()(torch.from_numpy(volume).double().view(-1, 1), dense), dense)
    torch.testing.assert_close(on_tree.double(), on_voxels, atol=2e-4, rtol=0)


@pytest.mark.parametrize("fvd", [4, 12, 20])
def test_both_backends_train_the_same_unet(fvd):
    torch.manual_seed(0)
    grid = random_grid((19, 26, 21), samples=2)
    network, x = UNet(2, 3, Architecture(fvd=fvd)), torch.randn(len(grid), 2)
    ours = network_gradients(network, x, grid)
    for value, truth in zip(ours, network_gradients(network.double(), x.double(), grid), strict=True):
        assert (value - truth).norm() <= 5e-3 * truth.norm()


@pytest.mark.parametrize("kind", ["odd batch", "dense"])
def test_the_portable_path_keeps_every_tensor_on_its_device(kind):
    """The meta device computes nothing, but like a GPU it refuses to mix with CPU tensors."""
    grid, network = GRIDS[kind](), UNet(2, 3, Architecture(fvd=4)).to("meta")
    network(torch.empty(len(grid), 2, device="meta"), grid).sum().backward()
    assert all(p.grad.is_meta and p.grad.shape == p.shape for p in network.parameters())


@pytest.mark.parametrize("first", ["pass", "import torch"])
def test_kernels_keep_to_the_thread_limit(first):
    code = f"""{first}
import numba, numpy
from octnnunet.octree import Octree
Octree.from_dense(numpy.zeros((8, 8, 8), "float32"), tau=0)
print(numba.get_num_threads(), {"1" if first == "pass" else "torch.get_num_threads()"})"""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "2"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment).split() == [b"1", b"1"]


@pytest.mark.parametrize("c_in", [4, 16])
def test_results_do_not_depend_on_the_number_of_threads(c_in):
    torch.manual_seed(0)
    grid, threads, results = GRIDS["odd batch"](), torch.get_num_threads(), []
    x, weight = torch.randn(len(grid), c_in, requires_grad=True), torch.randn(20, c_in, 3, 3, 3, requires_grad=True)
    for count in (1, threads):
        torch.set_num_threads(count)
        y = octree_instance_norm(octree_conv3d(x, grid, weight), grid, torch.ones(20), torch.ones(20))
        results.append([y, *torch.autograd.grad(y, (x, weight), y.detach())])
    assert all(map(torch.equal, *results, strict=True))


def test_samples_in_a_batch_do_not_see_each_other():
    torch.manual_seed(0)
    trees = [Octree.from_dense(blobs((17, 16, 23), seed), footprint=0.1 + 0.2 * seed) for seed in range(3)]
    network, (grid, values) = UNet(1, 2, Architecture(fvd=4)), Octree.batch(trees)
    together = expand(network(torch.from_numpy(values), grid), grid)
    alone = torch.cat([expand(network(torch.from_numpy(tree.values), tree), tree.grid) for tree in trees])
    torch.testing.assert_close(together, alone, atol=2e-4, rtol=0)


@pytest.mark.parametrize(
    "call",
    [
        lambda tree, x: octree_conv3d(x[1:], tree, torch.zeros(2, 4, 3, 3, 3)),
        lambda tree, x: octree_conv3d(x, tree, torch.zeros(2, 5, 3, 3, 3)),
        lambda tree, x: octree_conv3d(x, tree, torch.zeros(2, 4, 5, 5, 5)),
        lambda tree, x: octree_conv3d(x, tree, torch.zeros(2, 4, 3, 3, 3), torch.zeros(1)),
        lambda tree, x: octree_conv3d(x, tree, torch.zeros(2, 4, 3, 3, 3).double()),
        lambda tree, x: octree_instance_norm(x, tree, torch.ones(3), torch.ones(3)),
        lambda tree, x: octree_upsample3d(x, tree),
        lambda tree, x: octree_max_pool3d(x, tree, flat=True),
    ],
)
def test_mismatched_operands_never_reach_a_kernel(call):
    tree = Octree.from_dense(blobs((16, 16, 16), 0), footprint=0.3)
    with pytest.raises(InputError):
        call(tree, torch.zeros(len(tree), 4))


def test_the_dense_module_refuses_a_footprint_that_no_tree_reaches():
    with pytest.raises(InputError, match="at least 0.00196"):  # 1 / 8³
        OctreeUNet(1, 2, footprint=0.001, fvd=4)(torch.zeros(1, 1, 16, 16, 16))
