"""The convolution: the tiles that suit a layer's channels, and the launches of its two products."""

import torch
import triton
from torch import Tensor

from octnnunet.nn.cuda.groups import groups
from octnnunet.nn.cuda.products import output_kernel, weight_kernel
from octnnunet.nn.cuda.stencils import MAX_STEP, output_jobs, stencils, weight_jobs
from octnnunet.nn.portable import per_voxel
from octnnunet.octree import Grid, OctreeGrid

OUTPUT_TILE = 128  # leaves or bundles
WEIGHT_TILE = 64
TILE_BYTES = 128  # of each leaf's gathered values in a tile
MAX_WRITE = 64  # output channels of a tile
BUNDLE_COLUMNS = 64
STAGES = 2
WARPS = 4
WEIGHT_PROGRAMS = 2048  # several for each multiprocessor of the largest GPU


def _block(channels: int, largest: int) -> int:
    """Choose the power of two in which to take channels: one that divides them, unless that is under 16."""
    dividing = channels & -channels
    least = min(triton.next_power_of_2(channels), 16)
    return min(max(dividing, least), largest)


class _Product:
    """Launches a kernel on a `source` that is contiguous, and already per voxel for the `adjoint`."""

    def __init__(self, grid: OctreeGrid, source: Tensor, outputs: int, taps: int, adjoint: bool) -> None:
        self.grid = grid
        self.source = source
        self.inputs = source.shape[1]
        self.outputs = outputs
        self.taps = taps
        self.adjoint = adjoint
        tile_values = TILE_BYTES // source.element_size()
        self.read = _block(self.inputs, tile_values)
        self.step = min(tile_values // self.read, MAX_STEP)
        self.write = min(triton.next_power_of_2(outputs), MAX_WRITE)
        self.slots = min(max(BUNDLE_COLUMNS // self.write, 1), 4 if grid.flat else 8)
        self.layout = (taps, self.slots, source.device)
        self.stencils = grid.derived(stencils, *self.layout)

    def output(self, weights: Tensor, bias: Tensor | None) -> Tensor:
        """Compute `T @ weights + bias`."""
        folded = (self.stencils.coverage @ weights.flatten(1).float()).to(self.source.dtype)
        out = self.source.new_empty(len(self.grid), self.outputs)
        jobs = self.grid.derived(output_jobs, *self.layout, OUTPUT_TILE)
        if bias is not None:
            bias = bias.contiguous()
        self._launch(output_kernel, jobs, (folded, bias, out), tile=OUTPUT_TILE, reads=1)
        return out

    def weight_sums(self, partner: Tensor) -> Tensor:
        """Compute `Tᵀ @ partner`."""
        reads = triton.cdiv(self.inputs, self.read)
        wanted_jobs = triton.cdiv(WEIGHT_PROGRAMS, reads * triton.cdiv(self.outputs, self.write))
        jobs, coverage = self.grid.derived(weight_jobs, *self.layout, self.step, wanted_jobs)
        by_point = coverage.new_empty(len(coverage), self.inputs * self.outputs)
        self._launch(weight_kernel, jobs, (partner.contiguous(), by_point), tile=WEIGHT_TILE, reads=reads)
        return (coverage.T @ by_point).view(self.taps, self.inputs, self.outputs)

    def _launch(
        self, kernel: triton.JITFunction, jobs: Tensor, operands: tuple[Tensor | None, ...], *, tile: int, reads: int
    ) -> None:
        """Run a program for each job, each block of output channels, and each of `reads` blocks of input channels."""
        found = self.grid.derived(groups, self.source.device)
        # TF32 is used where torch's own convolution would use it.
        tf32 = self.source.dtype == torch.float32 and torch.backends.cudnn.allow_tf32
        kernel[len(jobs), triton.cdiv(self.outputs, self.write), reads](
            self.source,
            found.ids,
            found.corners,
            self.stencils.offsets,
            found.rows,
            len(self.grid),
            jobs,
            int(self.adjoint),
            *operands,
            INPUTS=self.inputs,
            OUTPUTS=self.outputs,
            TILE=tile,
            STEP=self.step,
            READ=self.read,
            WRITE=self.write,
            SLOTS=self.slots,
            PRECISION="tf32" if tf32 else "ieee",
            num_stages=STAGES,
            num_warps=WARPS,
        )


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
    """Launch one kernel for each product that is asked for. See `Backend.convolve`."""
    assert isinstance(grid, OctreeGrid), "dense grids use torch's own convolution"
    source = per_voxel(grid, source) if adjoint else source.contiguous()
    with torch.cuda.device_of(source), torch.autocast(source.device.type, enabled=False):
        out = sums = None
        if weights is not None:
            out = _Product(grid, source, weights.shape[2], taps, adjoint).output(weights, bias)
        if partner is not None:
            sums = _Product(grid, source, partner.shape[1], taps, adjoint).weight_sums(partner)
    return out, sums
