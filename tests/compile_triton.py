"""Compile, for the compute capability given, every kernel that training launches. Needs no GPU, and runs nothing."""

import sys

import torch
import triton
from oracle import random_grid
from triton.backends.compiler import GPUTarget

from octnnunet.nn import backend, octree_conv3d, octree_instance_norm, octree_max_pool3d, octree_upsample3d


class NoDevice:
    def get_current_target(self):
        return GPUTarget("cuda", int(sys.argv[1]), 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def only_compile(function, grid):
    def launch(*arguments, **options):
        kernel = function.warmup(*arguments, grid=grid, **options)
        print(kernel.name, len(kernel.asm["cubin"]), kernel.metadata.shared, int("mma." in kernel.asm["ptx"]))
        if kernel.name == "_key_kernel":  # the host reads its keys
            arguments[2].zero_()

    return launch


triton.runtime.driver.set_active(NoDevice())
triton.JITFunction.__getitem__ = only_compile
backend.runs_triton = lambda device: True
grid = random_grid((9, 17, 18))
for dtype, inputs, outputs in ((torch.bfloat16, 1, 32), (torch.float16, 24, 12), (torch.float32, 64, 128)):
    x = torch.zeros(len(grid), inputs, dtype=dtype, requires_grad=inputs > 1)
    x = octree_conv3d(x, grid, torch.zeros(outputs, inputs, 3, 3, 3, requires_grad=True))
    if dtype == torch.bfloat16:
        x = octree_instance_norm(x, grid, torch.ones(outputs), torch.ones(outputs), negative_slope=0.01)
        x = octree_upsample3d(octree_max_pool3d(x, grid)[0], grid, skip=x)
    x.sum().backward()
