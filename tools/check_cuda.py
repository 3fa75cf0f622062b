"""Check trees and operators on a GPU against the host in float64. Needs only torch, Triton, Numba and numpy.

From the checkout: python -m tools.check_cuda
"""

import argparse
from functools import partial

import torch
from torch.nn import functional

from octnnunet.nn import (
    Architecture,
    UNet,
    backend,
    octree_conv3d,
    octree_instance_norm,
    octree_max_pool3d,
    octree_upsample3d,
)
from octnnunet.octree import IntensityRange, OctreeGrid

TOLERANCES = {"float32": 3e-3, "bfloat16": 2e-2, "float16": 3e-3}  # float32 is multiplied as TF32
NETWORK_TOLERANCES = {"float32": 0.1, "bfloat16": 0.5, "float16": 0.2}  # rounding flips ReLUs and maxima
BATCHES = {"odd": (2, (37, 45, 52), False), "flat": (3, (5, 61, 70), True), "tiny": (1, (1, 3, 9), False)}
CHANNELS = ((1, 8), (12, 20), (16, 16), (64, 32), (40, 80))


def synthetic(shape, samples=1):
    """Make (samples, 1, D, H, W) volumes of smooth regions with sharp edges between them, and noise."""
    field = functional.interpolate(torch.randn(samples, 1, 9, 9, 9), shape, mode="trilinear")
    return field.sign() + 0.05 * torch.randn_like(field)


def build(volumes, footprint, flat=False):
    """Build the trees of a (samples, 1, D, H, W) tensor where it lies. Returns the grid and the leaves' values."""
    volumes = volumes.numpy() if volumes.is_cpu else volumes
    grid = OctreeGrid.of(volumes, [IntensityRange()] * len(volumes), footprint, flat=flat)
    return grid, torch.as_tensor(grid.average(volumes))


def with_gradients(y, inputs):
    """List `y` and its gradients with respect to `inputs`, along a fixed random direction."""
    direction = torch.randn(y.shape, generator=torch.Generator().manual_seed(0)).to(y)
    return [y, *torch.autograd.grad(y, inputs, direction)]


def expect(name, ours, truth, tolerance):
    """Print the largest relative error between two lists of tensors, and exit if it is above `tolerance`."""
    errors = [(found.cpu().double() - exact).norm() / exact.norm() for found, exact in zip(ours, truth, strict=True)]
    error = torch.stack(errors).max().item()  # unlike Python's max, this keeps a NaN
    print(f"{name}: relative error {error:.1e}")
    if not error <= tolerance:
        raise SystemExit(f"That is above {tolerance}.")


def convolve_by_definition(host, x, weight, bias):
    """Expand to voxels, apply `conv3d`, and average over each leaf of a grid on the host."""
    ids = torch.from_numpy(host.leaf_ids()).long()
    voxels = functional.conv3d(x[ids].movedim(-1, 1), weight, bias, padding="same").movedim(1, -1).flatten(0, 3)
    sums = voxels.new_zeros(len(host), len(weight)).index_add(0, ids.flatten(), voxels)
    return sums / torch.from_numpy(host.volumes)[:, None]


def convolve(grid, x, weight, bias):
    return octree_conv3d(x, grid, weight, bias)


def normalise(grid, x, weight, bias):
    return octree_instance_norm(x, grid, weight, bias, negative_slope=0.01)


def pool_and_upsample(grid, x):
    return octree_upsample3d(octree_max_pool3d(x, grid)[0], grid, skip=x)


def check_operator(name, ours, reference, shapes, device, precision):
    """Compare an operator's result and gradients with those of a `reference` on the host, for random operands."""
    operands = [torch.randn(shape).to(getattr(torch, precision)) for shape in shapes]
    exact = [operand.double().requires_grad_() for operand in operands]
    given = [operand.to(device).requires_grad_() for operand in operands]
    truth = with_gradients(reference(*exact), exact)
    expect(name, with_gradients(ours(*given), given), truth, TOLERANCES[precision])


def check_network(grid, host, values, precision):
    """Compare a U-Net's logits and its whole gradient, under autocast unless the precision is float32."""
    planar = 2 if grid.flat else 0
    architecture = Architecture(fvd=12, flat_poolings=3 if grid.flat else 0, planar_levels=planar, light_decoder=True)
    network = UNet(1, 3, architecture)

    def results(x, tree):
        logits, *gradients = with_gradients(network(x, tree), list(network.parameters()))
        return logits, torch.cat([gradient.flatten() for gradient in gradients])

    network.double()
    truth = results(values.cpu().double(), host)
    network.to(values.device, torch.float32)
    autocast = torch.autocast(values.device.type, getattr(torch, precision), enabled=precision != "float32")
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False), autocast:
        ours = results(values, grid)
    expect("U-Net's logits", ours[:1], truth[:1], NETWORK_TOLERANCES[precision] / 8)
    expect("U-Net's gradient", ours[1:], truth[1:], NETWORK_TOLERANCES[precision])


def check_batch(samples, shape, flat, device, precision):
    """Check the trees of one synthetic batch, and every operator on them."""
    volumes = synthetic(shape, samples)
    grid, values = build(volumes.to(device), 0.3, flat)
    host, host_values = build(volumes, 0.3, flat)
    if not torch.equal(torch.as_tensor(grid.leaf_ids()).cpu(), torch.from_numpy(host.leaf_ids())):
        raise SystemExit("The tree built on the device is not the host's.")
    smooth = torch.as_tensor(grid.interpolate(values))
    truth = [host_values, torch.from_numpy(host.interpolate(host_values.numpy()))]
    expect("Leaf means and interpolation", [values, smooth], truth, 1e-5)

    def check(name, operator, reference, *shapes):
        check_operator(name, partial(operator, grid), partial(reference, host), shapes, device, precision)

    for index, (inputs, outputs) in enumerate(CHANNELS):
        kernel = (outputs, inputs, 1 if flat and index % 2 == 0 else 3, 3, 3)
        check(f"Convolution {kernel}", convolve, convolve_by_definition, (len(host), inputs), kernel, (outputs,))
    check("Normalisation", normalise, normalise, (len(host), 20), (20,), (20,))
    check("Pooling and upsampling", pool_and_upsample, pool_and_upsample, (len(host), 20))
    if min(shape) > 1:  # normalising a single voxel leaves nothing to compare
        check_network(grid, host, values, precision)


def main():
    """Check every batch in every precision."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precisions", nargs="+", choices=TOLERANCES, default=list(TOLERANCES))
    parser.add_argument("--batches", nargs="+", choices=BATCHES, default=list(BATCHES))
    parser.add_argument("--portable", action="store_true", help="check the kernels of GPUs that Triton does not serve")
    parser.add_argument("--device", type=torch.device, default="cuda", help="cpu only tries this script out")
    args = parser.parse_args()
    if args.device.type == "cuda":
        if not torch.cuda.is_available():
            raise SystemExit("torch finds no GPU on this machine.")
        print(torch.cuda.get_device_name(args.device), "with torch", torch.__version__)
    if args.portable:
        backend.runs_triton = lambda device: False
    triton = backend.runs_triton(args.device)
    for precision in args.precisions if triton else ["float32"]:
        for name in args.batches:
            print(f"\nThe {name} batch in {precision}, {'with' if triton else 'without'} Triton")
            torch.manual_seed(0)
            check_batch(*BATCHES[name], args.device, precision)
    print("\nAll agree.")


if __name__ == "__main__":
    main()
