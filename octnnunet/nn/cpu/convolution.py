"""The threaded convolution: choose walks and products for a grid's leaves, and lay out their memory."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from numba import prange
from torch import Tensor

from octnnunet.nn.cpu import walks, winograd
from octnnunet.nn.cpu.buffers import address_or_zero, empty
from octnnunet.nn.cpu.filters import SCRATCH_BYTES, filter_patch
from octnnunet.nn.cpu.patches import CELL_PATCH_BYTES, MAX_SIDE, Lookup, fill_patch, sampling_steps
from octnnunet.nn.cpu.products import TILE_LEAVES, Operands, multiply_chunk, pack_weights, padded, pairing
from octnnunet.nn.cpu.routines import call, record
from octnnunet.nn.cpu.simd import ADDRESS_BYTES, FLOAT_BYTES, LANES
from octnnunet.nn.cpu.walks import VOXEL_CHUNK, WIDE_CHUNK, Walk
from octnnunet.octree import Grid, OctreeGrid
from octnnunet.octree.cells import DEPTH, halved
from octnnunet.octree.host.memory import CACHE_LINE
from octnnunet.octree.jit import int64, threaded
from octnnunet.runtime.threads import thread_count

# The leaves are dealt out in *parts*, and each part has weight sums of its own.
MAX_PARTS = 64
MIN_PART_LEAVES = 512
MAX_SUM_FLOATS = 1 << 22  # of all parts together
MIN_WINOGRAD_VOXELS = 2048  # to repay transforming the weights


class _Job(NamedTuple):
    """One call of `convolve`. Kernels take addresses, so its tensors are contiguous, apart from `weights`."""

    grid: Grid
    taps: int
    lookup: np.ndarray
    """A `Lookup`, as a record."""
    inputs: int
    outputs: int
    weights: Tensor | None
    bias: Tensor | None
    out: Tensor | None
    partner: Tensor | None
    scales: int
    """See `Operands`."""


class _Product(NamedTuple):
    """How the chunks that a walk tabulates are multiplied."""

    routine: int
    taps: int
    """Or the positions of Winograd's transform."""
    packed_weights: Tensor | None
    sum_floats: int
    """The size of one part's weight sums."""
    passes: int = 0
    """The address of Winograd's passes."""


class _ScratchBytes(NamedTuple):
    """The sizes of the areas of `Walk`."""

    entries: int
    table: int
    buffer: int
    taps: int = 0


@threaded
def _walk(plan: int, routines: np.ndarray, bounds: np.ndarray, sums: np.ndarray, scratch: np.ndarray) -> None:
    """Run each of the `routines` over its range, from one of the `bounds` to the next.

    Each part takes one share of every range, so all cost the same, and a part's leaves lie near each other. `sums`
    holds an address for each part, and `scratch` one for each thread.
    """
    parts = len(sums)
    threads = len(scratch)
    for thread in prange(threads):
        for part in range(int64(thread), parts, threads):
            for kind in range(len(routines)):
                first = bounds[kind]
                count = bounds[kind + 1] - first
                start = first + count * part // parts
                stop = first + count * (part + 1) // parts
                if start < stop:
                    call(routines[kind], (plan, start, stop, sums[part], scratch[thread]))


def _row_addresses(matrix: Tensor) -> np.ndarray:
    return np.arange(matrix.shape[0]) * (matrix.shape[1] * FLOAT_BYTES) + matrix.data_ptr()


def _part_sums(job: _Job, sum_floats: int, threads: int) -> Tensor:
    """Choose the number of parts, and make a row of zeros for each. Without a partner the rows are empty."""
    leaves = len(job.grid)
    if job.partner is None:
        parts_per_thread = leaves // (threads * 64 * MIN_PART_LEAVES)
        return empty(threads * min(max(parts_per_thread, 1), MAX_PARTS), 0)
    # The number of partial sums ignores the number of threads, so the result does too.
    pairs = min(MAX_PARTS, leaves // MIN_PART_LEAVES, MAX_SUM_FLOATS // sum_floats) // 2
    return empty(2 * max(pairs, 1), sum_floats).zero_()


def _run(job: _Job, routines: list[int], bounds: Sequence[int], product: _Product, areas: _ScratchBytes) -> Tensor:
    """Give each thread scratch memory, and walk. Returns the total of the parts' sums."""
    grid = job.grid
    threads = thread_count()
    sums = _part_sums(job, product.sum_floats, threads)
    sizes = (27 * ADDRESS_BYTES, *areas)  # the taps' offsets come first
    entries, table, buffer, taps, scratch_bytes = accumulate(size + -size % CACHE_LINE for size in sizes)
    scratch = empty(threads, scratch_bytes // FLOAT_BYTES)
    operands = record(
        Operands(
            taps=product.taps,
            source_channels=job.inputs,
            channels=job.outputs,
            weights=address_or_zero(product.packed_weights),
            bias=address_or_zero(job.bias),
            out=address_or_zero(job.out),
            partner=address_or_zero(job.partner),
            scales=job.scales,
        )
    )
    walk = Walk(
        operands=operands.ctypes.data,
        lookup=job.lookup.ctypes.data,
        multiply=product.routine,
        passes=product.passes,
        entries=entries,
        table=table,
        buffer=buffer,
        taps=taps,
    )
    if isinstance(grid, OctreeGrid):
        steps = grid.derived(sampling_steps)
        walk = walk._replace(
            fill=fill_patch(), filter=filter_patch(), nodes=grid.nodes.ctypes.data, steps=steps.ctypes.data
        )
    plan = record(walk)
    _walk(plan.ctypes.data, np.array(routines), np.array(bounds), _row_addresses(sums), _row_addresses(scratch))
    with np.errstate(all="ignore"):  # spare rows and lanes hold anything
        return torch.from_numpy(sums.numpy().sum(0))


def _directly(job: _Job, voxels: bool) -> Tensor:
    """Convolve the wide leaves and, if asked, the single `voxels`. Returns the weight sums, if there is a partner."""
    grid = job.grid
    if isinstance(grid, OctreeGrid):
        routines = [walks.wide_leaves()] * DEPTH
        if voxels:
            routines.append(walks.voxel_leaves())
        bounds = grid.width_starts.tolist()
        chunk_leaves = VOXEL_CHUNK
        wide_table_bytes = (WIDE_CHUNK * 27 + 2 * MAX_SIDE**3) * ADDRESS_BYTES
        table_bytes = max(wide_table_bytes, VOXEL_CHUNK // 4 * CELL_PATCH_BYTES)  # a flat cell has 4 voxels
    else:
        width = grid.shape[2]
        routines = [walks.dense_lines()]
        bounds = [0, len(grid) // width]
        chunk_leaves = max(VOXEL_CHUNK, width)
        chunk_lines = max(VOXEL_CHUNK // width, 1)
        table_bytes = 3 * (chunk_lines + 2) * (width + 2) * ADDRESS_BYTES
    paired = pairing(job.inputs, job.outputs)
    rows = job.inputs >> paired
    lanes = padded(job.outputs << paired)
    areas = _ScratchBytes(
        entries=(chunk_leaves + TILE_LEAVES) * ADDRESS_BYTES,
        table=table_bytes,
        buffer=(chunk_leaves + TILE_LEAVES + 1) * lanes * FLOAT_BYTES,
        taps=SCRATCH_BYTES + WIDE_CHUNK * 27 * padded(job.inputs) * FLOAT_BYTES,
    )
    packed = None if job.weights is None else pack_weights(job.weights, paired)
    product = _Product(multiply_chunk(), job.taps, packed, sum_floats=job.taps * rows * lanes)
    sums = _run(job, routines, bounds, product, areas)
    if job.partner is None:
        return sums
    unpaired = sums.view(job.taps, rows, -1, 1 << paired).transpose(2, 3).flatten(1, 2)
    return unpaired[..., : job.outputs]


def _by_winograd(job: _Job, z_shift: int) -> Tensor:
    """Convolve the single voxels. Returns the weight sums, if there is a partner."""
    grid = job.grid
    if isinstance(grid, OctreeGrid):
        bounds = grid.width_starts[DEPTH:].tolist()
    else:
        bounds = [0, grid.samples * math.prod(halved(grid.shape, flat=False))]
    passes, transform = winograd.scheme(z_shift, job.taps)
    positions = len(transform)
    sums_shape = (positions, job.inputs + winograd.SPARE_ROWS, padded(job.outputs))
    areas = _ScratchBytes(
        entries=winograd.CELLS * 8 * ADDRESS_BYTES,
        table=winograd.CELLS * CELL_PATCH_BYTES,
        buffer=winograd.scratch_bytes(job.inputs, job.outputs),
    )
    packed = None if job.weights is None else pack_weights(torch.tensordot(transform, job.weights, 1), paired=0)
    product = _Product(winograd.multiply_cells(), positions, packed, math.prod(sums_shape), passes.ctypes.data)
    sums = _run(job, [walks.winograd_cells()], bounds, product, areas)
    if job.partner is None:
        return sums
    by_position = sums.view(sums_shape)[:, : job.inputs, : job.outputs]
    return torch.tensordot(transform.T, by_position, 1)


def _lookup(grid: Grid, taps: int, source: Tensor, wide_source: Tensor, zeros: np.ndarray) -> Lookup:
    """Describe where each voxel's row lies. The caller keeps the three arrays alive."""
    depth, height, width = grid.shape
    return Lookup(
        cells=grid.cells.ctypes.data if isinstance(grid, OctreeGrid) else 0,
        depth=depth,
        height=height,
        width=width,
        z_shift=grid.z_shift if isinstance(grid, OctreeGrid) else 1,
        first_voxel_row=grid.first_voxel_row,
        source=source.data_ptr(),
        wide_source=wide_source.data_ptr(),
        row_bytes=zeros.nbytes,
        zeros=zeros.ctypes.data,
        skipped_planes=1 if taps == 9 else 0,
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
    """Use Winograd's method where it pays, and direct products for the rest. See `Backend.convolve`."""
    source = source.contiguous()
    inputs = source.shape[1]
    out = None
    if bias is not None:
        bias = bias.contiguous()
    if partner is not None:
        partner = partner.contiguous()
        outputs = partner.shape[1]
    if weights is not None:
        outputs = weights.shape[2]
        out = empty(len(grid), outputs)

    wide_leaves = grid.first_voxel_row
    wide_source = source
    scales = 0
    if adjoint and wide_leaves:  # a single voxel's volume is 1, so its row needs no copy
        wide_source = empty(wide_leaves, inputs)
        torch.div(source[:wide_leaves], torch.from_numpy(grid.volumes[:wide_leaves, None]), out=wide_source)
        scales = grid.volumes.ctypes.data

    zeros = np.zeros(inputs, np.float32)
    lookup = _lookup(grid, taps, source, wide_source, zeros)
    job = _Job(grid, taps, record(lookup), inputs, outputs, weights, bias, out, partner, scales)
    if min(inputs, outputs) < LANES or len(grid) - wide_leaves < MIN_WINOGRAD_VOXELS:
        sums = _directly(job, voxels=True)
    else:
        sums = _by_winograd(job, lookup.z_shift)
        if wide_leaves:
            sums = sums + _directly(job, voxels=False)
    return out, None if partner is None else sums
