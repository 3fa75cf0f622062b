"""Time the convolution on a GPU against cuDNN and ocnn, and the U-Net against a dense one, all in bfloat16.

From the checkout: python -m tools.benchmark_cuda. Needs torch, Triton, Numba and numpy; ocnn is timed if installed.
"""

import argparse
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from torch.nn import functional
from triton.testing import do_bench

from octnnunet.nn import Architecture, UNet, octree_conv3d
from octnnunet.octree.grid import dense_grid
from tools.check_cuda import build, synthetic

randn = partial(torch.randn, dtype=torch.bfloat16, device="cuda", requires_grad=True)


def milliseconds(work):
    """The median of many calls after a warm-up. The GPU's cache is flushed before each."""
    return do_bench(work, rep=200, return_mode="median")


def forward_and_training(operator, *operands):
    """Time an operator alone, and together with the gradients of all its operands."""
    gradient = torch.randn_like(operator(*operands))
    with torch.no_grad():
        forward = milliseconds(partial(operator, *operands))
    return forward, milliseconds(lambda: torch.autograd.grad(operator(*operands), operands, gradient))


def time_ours(grid, channels):
    operands = randn(len(grid), channels), randn(channels, channels, 3, 3, 3)
    return forward_and_training(lambda x, weight: octree_conv3d(x, grid, weight), *operands)


def time_cudnn(grid, channels):
    """Time `conv3d` on every voxel, with channels last in memory."""
    voxels = randn(1, *grid.shape, channels).movedim(-1, 1)
    weight = randn(channels, 3, 3, 3, channels).movedim(-1, 1)
    return forward_and_training(partial(functional.conv3d, padding=1), voxels, weight)


def time_ocnn(grid, channels):
    """Time ocnn's self-tuning Triton kernels on the width-1 leaves alone, with the neighbour table built beforehand."""
    from ocnn.nn.octree_conv_t import octree_conv_triton  # ocnn may be absent

    first = grid.first_voxel_row
    ids = functional.pad((grid.leaf_ids()[0] - first).clamp(min=-1), (1,) * 6, value=-1)
    shifts = torch.tensor(list(np.ndindex(3, 3, 3)), device=ids.device)
    points = grid.boxes()[first:, None, 1:4] + shifts
    neighbours = ids[points.unbind(-1)]
    operands = randn(len(grid) - first, channels), randn(channels, 27, channels)
    return forward_and_training(lambda x, weight: octree_conv_triton(x, weight, None, neighbours), *operands)


def time_convolutions(grid, widths):
    peers = {"cuDNN": time_cudnn} | ({"ocnn": time_ocnn} if find_spec("ocnn") else {})
    print("| Channels | Pass | Ours |", " | ".join(peers), "|")
    for channels in widths:
        times = [timer(grid, channels) for timer in (time_ours, *peers.values())]
        for name, (ours, *others) in zip(("Forward", "With gradients"), zip(*times, strict=True), strict=True):
            cells = " | ".join(f"{other:.2f} ms, {other / ours:.1f}×" for other in others)
            print(f"| {channels} | {name} | {ours:.2f} ms | {cells} |", flush=True)


def time_networks(volume, footprint, fvd):
    """Time a U-Net's passes, with the building of its tree, and those of the same U-Net on every voxel."""
    network = UNet(1, 3, Architecture(fvd=fvd, levels=6, light_decoder=True)).cuda()
    dense = dense_grid(1, tuple(volume.shape[2:]))

    def logits(octree):
        grid, values = build(volume, footprint) if octree else (dense, dense.average(volume))
        with torch.autocast("cuda", torch.bfloat16):
            return network(values, grid).float()

    def step(octree):
        logits(octree).square().mean().backward()

    for name, octree in (("Octree", True), ("Dense", False)):
        with torch.no_grad():
            forward = milliseconds(partial(logits, octree))
        both = milliseconds(partial(step, octree))
        torch.cuda.reset_peak_memory_stats()
        step(octree)
        memory = torch.cuda.max_memory_allocated() / 2**30
        print(f"{name} U-Net, FVD {fvd}: forward {forward:.1f} ms, with gradients {both:.1f} ms and {memory:.2f} GB")


def main():
    """Time the tree, convolutions and U-Nets."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--volume", help="a (D, H, W) .npy file to time on (default: synthetic)")
    parser.add_argument("--size", type=int, default=256, help="of the synthetic volume")
    parser.add_argument("--footprint", type=float, default=0.125)
    parser.add_argument("--channels", type=int, nargs="*", default=[8, 16, 32, 64], help="of the convolutions")
    parser.add_argument("--fvd", type=int, nargs="*", default=[8, 32], help="of the U-Nets")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("torch finds no GPU on this machine.")
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    volume = torch.from_numpy(np.load(args.volume))[None, None] if args.volume else synthetic((args.size,) * 3)
    volume = volume.to("cuda", torch.float32)
    grid, _ = build(volume, args.footprint)
    print(f"{torch.cuda.get_device_name()} with torch {torch.__version__}, on {args.volume or 'a synthetic volume'}")
    print(f"{len(grid):,} leaves, {1 - grid.first_voxel_row / len(grid):.0%} of them single voxels")
    print(f"Building the tree: {milliseconds(partial(build, volume, args.footprint)):.1f} ms")
    time_convolutions(grid, args.channels)
    for fvd in args.fvd:
        time_networks(volume, args.footprint, fvd)


if __name__ == "__main__":
    main()
