"""Winograd's minimal filtering for cells of single voxels: 64 products give a cell's 8 results, in place of 216.

Each *pass* mixes two planes of a cell's 4×4×4 patch, transforms that in two dimensions, multiplies each of the 16
positions by weights of its own, and transforms back. Other tables of passes serve flat cells and flat kernels.
"""

from functools import cache

import numpy as np
import torch

from octnnunet.nn.cpu.patches import CELL_PATCH_BYTES
from octnnunet.nn.cpu.products import Operands, padded, panel_vectors, read_operands, tile_height
from octnnunet.nn.cpu.routines import routine
from octnnunet.nn.cpu.simd import (
    ADDRESS_BYTES,
    FLOAT_BYTES,
    LANES,
    VECTOR_BYTES,
    Vector,
    load,
    load_address,
    splat,
    store,
)
from octnnunet.nn.cpu.tiles import strided_tile
from octnnunet.octree.host.memory import CACHE_LINE
from octnnunet.octree.jit import inlined, inner, int64

CELLS = 24  # in a chunk; a multiple of every tile's height
SPARE_ROWS = 7  # of sums, which the last tile may run over
_Four = tuple[Vector, Vector, Vector, Vector]

# Turns a kernel's 3 weights along an axis into those of the 4 positions.
_KERNEL = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
# By z_shift and taps. A pass takes plane a + sign × plane b of the patch, and adds to the cell's two planes with two
# factors: (a, b, sign, factor, factor). Beside the passes stand their mixtures of the kernel's planes.
_SCHEMES = {
    (1, 27): ([(0, 2, -1, 1, 0), (1, 2, 1, 1, 1), (2, 1, -1, 1, -1), (1, 3, -1, 0, -1)], _KERNEL),
    (1, 9): ([(1, 1, 1, 1, 0), (2, 2, 1, 0, 1)], np.full((2, 1), 0.5)),
    (0, 27): ([(0, 0, 1, 1, 0), (1, 1, 1, 1, 0), (2, 2, 1, 1, 0)], np.eye(3) / 2),
    (0, 9): ([(1, 1, 1, 1, 0)], np.full((1, 1), 0.5)),
}
_tile_8x1 = strided_tile(8, 1)
_tile_6x2 = strided_tile(6, 2)
_tile_4x3 = strided_tile(4, 3)


@cache
def scheme(z_shift: int, taps: int) -> tuple[np.ndarray, torch.Tensor]:
    """Give the passes, and the (positions, taps) matrix that turns a kernel into each position's weights."""
    passes, planes = _SCHEMES[z_shift, taps]
    transform = np.kron(planes, np.kron(_KERNEL, _KERNEL))
    return np.array(passes, np.int64), torch.from_numpy(transform.astype(np.float32))


def scratch_bytes(inputs: int, outputs: int) -> int:
    """Give the size of the `buffer` that `multiply_cells` needs."""
    return 16 * (CELLS * (padded(inputs) + padded(outputs)) * FLOAT_BYTES + 2 * CACHE_LINE)


@inlined
def _mixed(a: int, b: int, sign: Vector, offset: int, entry: int) -> Vector:
    """Load a register from the same entry of two lines of a patch, as `a + sign * b`."""
    at = entry * ADDRESS_BYTES
    return load(load_address(a + at) + offset, LANES) + sign * load(load_address(b + at) + offset, LANES)


@inlined
def _mixed_line(a: int, b: int, sign: Vector, offset: int) -> _Four:
    """Mix a line of each of two planes, and transform it along x."""
    v0 = _mixed(a, b, sign, offset, int64(0))
    v1 = _mixed(a, b, sign, offset, int64(1))
    v2 = _mixed(a, b, sign, offset, int64(2))
    v3 = _mixed(a, b, sign, offset, int64(3))
    return v0 - v2, v1 + v2, v2 - v1, v1 - v3


@inlined
def _store_line(target: int, stride: int, first: _Four, sign: Vector, second: _Four) -> None:
    """Store `first + sign * second` at four positions."""
    for index in range(4):
        store(target + index * stride, first[index] + sign * second[index], LANES)


@inlined
def _transform(a: int, b: int, sign: Vector, offset: int, target: int, stride: int) -> None:
    """Mix planes `a` and `b` of a patch, and transform one register of channels to the 16 positions."""
    plus, minus = splat(1), splat(-1)
    line = 4 * ADDRESS_BYTES
    two = _mixed_line(a + 2 * line, b + 2 * line, sign, offset)
    zero = _mixed_line(a, b, sign, offset)
    _store_line(target, stride, zero, minus, two)
    one = _mixed_line(a + line, b + line, sign, offset)
    _store_line(target + 4 * stride, stride, one, plus, two)
    _store_line(target + 8 * stride, stride, two, minus, one)
    three = _mixed_line(a + 3 * line, b + 3 * line, sign, offset)
    _store_line(target + 12 * stride, stride, one, minus, three)


@inlined
def _fold_line(source: int, stride: int) -> tuple[Vector, Vector]:
    """Transform the products at four positions back to two voxels along x."""
    one, two = load(source + stride, LANES), load(source + 2 * stride, LANES)
    return load(source, LANES) + one + two, one - two - load(source + 3 * stride, LANES)


@inlined
def _fold(source: int, stride: int) -> _Four:
    """Transform the products at the 16 positions back to a plane's 2×2 voxels."""
    a, b = _fold_line(source, stride), _fold_line(source + 4 * stride, stride)
    c, d = _fold_line(source + 8 * stride, stride), _fold_line(source + 12 * stride, stride)
    return a[0] + b[0] + c[0], a[1] + b[1] + c[1], b[0] - c[0] - d[0], b[1] - c[1] - d[1]


@inlined
def _partner(job: Operands, rows: int, near: Vector, far: Vector, first: int) -> Vector:
    """Mix a voxel's partner row with that of the voxel above it."""
    total = splat(0)
    for plane in range(2):
        row = load_address(rows + plane * 4 * ADDRESS_BYTES)
        if row >= 0:
            value = load(job.partner + (row * job.channels + first) * FLOAT_BYTES, LANES)
            total += value * (far if plane else near)
    return total


@inlined
def _unfold(job: Operands, rows: int, near: Vector, far: Vector, first: int, target: int, stride: int) -> None:
    """Transform a cell's partner rows to the 16 positions. This is the adjoint of `_fold`."""
    a = _partner(job, rows, near, far, first)
    b = _partner(job, rows + ADDRESS_BYTES, near, far, first)
    c = _partner(job, rows + 2 * ADDRESS_BYTES, near, far, first)
    d = _partner(job, rows + 3 * ADDRESS_BYTES, near, far, first)
    zero = splat(0)
    upper, lower = (a, a + b, a - b, zero - b), (c, c + d, c - d, zero - d)
    for index in range(4):
        store(target + index * stride, upper[index], LANES)
        store(target + (4 + index) * stride, upper[index] + lower[index], LANES)
        store(target + (8 + index) * stride, upper[index] - lower[index], LANES)
        store(target + (12 + index) * stride, zero - lower[index], LANES)


@inner
def _multiply(
    vectors: int,
    rows: int,
    a: int,
    row_step: int,
    depth: int,
    depth_step: int,
    b: int,
    b_step: int,
    out: int,
    out_step: int,
    adding: int,
) -> None:
    """Multiply `rows` rows of `a` by one panel `b`, tile by tile. See `strided_tile`."""
    for row in range(0, rows, tile_height(vectors)):
        tile = (a + row * row_step, row_step, depth, depth_step, b, b_step, out + row * out_step, out_step, adding)
        if vectors == 1:
            _tile_8x1(tile)
        elif vectors == 2:
            _tile_6x2(tile)
        else:
            _tile_4x3(tile)


@routine
def multiply_cells(operands: int, passes: int, patches: int, rows: int, cells: int, buffer: int, sums: int) -> None:
    """Compute whichever products `operands` asks for, for a chunk of cells.

    Inputs and outputs fill a register at least, so the last can overlap the one before.

    Args:
        operands: The address of an `Operands`.
        passes: The address of those that `scheme` gives.
        patches: The address of each cell's patch, one after the other.
        rows: The address of 8 rows for each cell, with -1 for a voxel that it lacks.
        cells: How many there are.
        buffer: The address of `scratch_bytes`, for the transformed inputs and then the results.
        sums: The address of (positions, inputs + spare rows, lanes).
    """
    job = read_operands(operands)
    inputs = job.source_channels
    lanes = padded(job.channels)
    in_row, out_row = padded(inputs) * FLOAT_BYTES, lanes * FLOAT_BYTES
    in_stride, out_stride = CELLS * in_row + CACHE_LINE, CELLS * out_row + CACHE_LINE  # from position to position
    results = buffer + 16 * in_stride
    one_float = int64(FLOAT_BYTES)
    no, yes = int64(0), int64(1)
    for index in range(job.taps // 16):
        this_pass = passes + index * 5 * ADDRESS_BYTES
        a = load_address(this_pass) * 16 * ADDRESS_BYTES
        b = load_address(this_pass + ADDRESS_BYTES) * 16 * ADDRESS_BYTES
        sign = splat(load_address(this_pass + 2 * ADDRESS_BYTES))
        near = splat(load_address(this_pass + 3 * ADDRESS_BYTES))
        far = splat(load_address(this_pass + 4 * ADDRESS_BYTES))

        # Transform the inputs, and the partner. That borrows the place of the results.
        for cell in range(cells):
            patch = patches + cell * CELL_PATCH_BYTES
            for start in range(0, inputs, LANES):
                offset = min(start, inputs - LANES) * FLOAT_BYTES
                _transform(patch + a, patch + b, sign, offset, buffer + cell * in_row + offset, in_stride)
        if job.partner:
            for cell in range(cells):
                for start in range(0, lanes, LANES):
                    first = min(start, job.channels - LANES)
                    target = results + cell * out_row + first * FLOAT_BYTES
                    _unfold(job, rows + cell * 8 * ADDRESS_BYTES, near, far, first, target, out_stride)

        # Multiply at each position: by the partner first, because the results overwrite it.
        for position in range(16):
            tap = index * 16 + position
            source = buffer + position * in_stride
            first = int64(0)
            while first < lanes:
                vectors = panel_vectors(lanes - first)
                result = results + position * out_stride + first * FLOAT_BYTES
                if job.partner:
                    total = sums + tap * (inputs + SPARE_ROWS) * out_row + first * FLOAT_BYTES
                    _multiply(vectors, inputs, source, one_float, cells, in_row, result, out_row, total, out_row, yes)
                if job.out:
                    width = vectors * VECTOR_BYTES
                    panel = job.weights + (first * job.taps * FLOAT_BYTES + tap * width) * inputs
                    _multiply(vectors, cells, source, in_row, inputs, one_float, panel, width, result, out_row, no)
                first += vectors * LANES

        # Transform the results back. The first pass adds them to the bias, and the others to the output so far.
        if not job.out:
            continue
        for cell in range(cells):
            for first in range(0, lanes, LANES):
                left = job.channels - first
                values = _fold(results + cell * out_row + first * FLOAT_BYTES, out_stride)
                bias = load(job.bias + first * FLOAT_BYTES, left) if job.bias and not index else splat(0)
                for plane in range(2):
                    factor = far if plane else near
                    for voxel in range(4):
                        row = load_address(rows + (cell * 8 + plane * 4 + voxel) * ADDRESS_BYTES)
                        if row >= 0:
                            at = job.out + (row * job.channels + first) * FLOAT_BYTES
                            so_far = load(at, left) if index else bias
                            store(at, so_far + values[voxel] * factor, left)
