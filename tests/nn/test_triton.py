"""The GPU kernels, in Triton's interpreter against the dense oracle, and compiled for real GPUs."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from oracle import check_convolution, check_normalisation, check_pooling, random_grid
from scipy import ndimage

from octnnunet.nn import Architecture, UNet, backend, octree_conv3d, octree_max_pool3d
from octnnunet.octree import DenseGrid, OctreeGrid
from octnnunet.octree.backend import spread
from octnnunet.octree.cells import halved
from octnnunet.octree.splitting import levels_from_splits

interpreter = pytest.importorskip("triton.runtime.interpreter")
TOLERANCES = {torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(backend, "runs_triton", lambda device: True)
    dot = interpreter.InterpreterBuilder.create_dot

    def widened(tile):
        """The interpreter would multiply the bits of bfloat16 as integers."""
        if not tile.dtype.is_bf16():
            return tile
        return interpreter.TensorHandle((tile.data.astype(np.uint32) << 16).view(np.float32), interpreter.tl.float32)

    monkeypatch.setattr(
        interpreter.InterpreterBuilder, "create_dot", lambda self, a, b, *rest: dot(self, widened(a), widened(b), *rest)
    )


def sampler(dtype):
    return lambda *shape: torch.randn(*shape).to(dtype).requires_grad_()


def every_width(shape, flat=False, samples=1):
    """One block of each leaf width, in turn."""
    z, y, x = np.indices((shape[0] if flat else -(-shape[0] // 2), -(-shape[1] // 2), -(-shape[2] // 2))) // 4
    return OctreeGrid(np.stack([(3 + z + 2 * y + x + sample) % 4 for sample in range(samples)]), shape, flat=flat)


@pytest.mark.parametrize(
    "dtype, shape, flat, c_in, c_out, thickness",
    [
        (torch.float32, (8, 16, 16), False, 3, 2, 3),
        (torch.float32, (2, 11, 13), True, 20, 5, 1),
        (torch.float16, (3, 9, 10), False, 1, 8, 3),
        (torch.float16, (1, 16, 9), True, 4, 70, 1),
        (torch.bfloat16, (5, 10, 11), False, 8, 6, 3),
    ],
)
def test_convolution(dtype, shape, flat, c_in, c_out, thickness):
    grid, randn = every_width(shape, flat, samples=1 + flat), sampler(dtype)
    operands = randn(len(grid), c_in), randn(c_out, c_in, thickness, 3, 3), randn(c_out)
    check_convolution(grid, *operands, tolerance=TOLERANCES[dtype])


@pytest.mark.parametrize("flat", [False, True])
def test_a_wide_leaf_reads_its_shell_as_finely_as_its_finest_neighbour_needs(flat):
    from octnnunet.nn.cuda.groups import extent_and_grain, groups  # it needs Triton, which may be absent

    rng = np.random.default_rng(0)
    shape = (5, 47, 40) if flat else (23, 32, 39)
    splits = [rng.random(halved(shape, flat, level + 1)) < share for level, share in enumerate((0.1, 0.1, 0.15))]
    grid = OctreeGrid(levels_from_splits(splits, flat)[None], shape, flat=flat)
    found = groups(grid, torch.device("cpu"))
    ids = grid.leaf_ids()[0]
    np.testing.assert_array_equal(found.ids[0], np.pad(ids, 1, constant_values=len(grid)))

    finest_nearby = ndimage.minimum_filter(spread(grid.levels[0], shape, flat), 3, mode="nearest")
    expected = ndimage.minimum(finest_nearby, ids, np.arange(len(grid)))
    assert set(expected) == {0, 1, 2, 3}
    for key, (first, end) in zip(found.keys, found.bounds, strict=True):
        extent, grain = extent_and_grain(key)
        rows = found.rows[first:end].numpy()
        assert (expected[rows] == grain).all() and (grid.boxes()[rows, 4:] == extent).all()


def test_the_weight_gradient_alone_over_several_jobs():
    grid, randn = every_width((16, 16, 16)), sampler(torch.float32)
    check_convolution(grid, randn(len(grid), 2).detach(), randn(3, 2, 3, 3, 3), randn(3))


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_normalisation(dtype):
    check_normalisation(random_grid((7, 10, 19), samples=2), sampler(dtype), 36, 0.1, tolerance=TOLERANCES[dtype])


@pytest.mark.parametrize("dtype, channels", list(zip(TOLERANCES, (70, 3, 1), strict=True)))
@pytest.mark.parametrize("grid", [every_width((3, 9, 10), samples=2), DenseGrid(2, (3, 4, 5))], ids=["tree", "dense"])
def test_pooling_and_upsampling(grid, dtype, channels):
    check_pooling(grid, sampler(dtype), channels, tolerance=TOLERANCES[dtype])


def test_pooling_gives_a_tie_to_one_child():
    x = torch.ones(8, 3, requires_grad=True)
    octree_max_pool3d(x, DenseGrid(1, (2, 2, 2)))[0].sum().backward()
    assert x.grad.tolist() == [[1] * 3] + [[0] * 3] * 7


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_unet_under_autocast_on_a_tree_built_in_torch(dtype):
    host = every_width((2, 16, 16), flat=True)
    grid = OctreeGrid(torch.from_numpy(host.levels), host.shape, flat=True)
    network, x = UNet(1, 2, Architecture(fvd=2, levels=2, flat_poolings=3, planar_levels=2)), torch.randn(len(grid), 1)
    with torch.autocast("cpu", dtype):
        assert octree_conv3d(x, grid, torch.ones(1, 1, 1, 3, 3)).dtype == dtype
        logits = network(x, grid)
    ours = torch.autograd.grad(logits.float().square().mean(), list(network.parameters()))
    assert {gradient.dtype for gradient in ours} == {torch.float32}
    truth = torch.autograd.grad(network.double()(x.double(), host).square().mean(), list(network.parameters()))
    ours, truth = (torch.cat([gradient.flatten() for gradient in each]).double() for each in (ours, truth))
    assert torch.cosine_similarity(ours, truth, 0) > 0.98


def test_the_kernels_compile_for_a_consumer_gpu(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    script = Path(__file__).parents[1] / "compile_triton.py"
    lines = subprocess.check_output([sys.executable, script, "86"], env=environment, text=True).splitlines()
    kernels = [(name, *map(int, figures)) for name, *figures in map(str.split, lines)]
    products = {"output_kernel", "weight_kernel"}
    assert {name for name, *_ in kernels} == {*products, "_span_kernel", "_family_kernel", "_id_kernel", "_key_kernel"}
    for name, binary_bytes, shared_bytes, tensor_cores in kernels:
        assert binary_bytes > 0 and shared_bytes <= 99 * 1024  # the least that a GPU since Ampere has
        assert tensor_cores == (name in products)
