"""Box-filter a wide leaf's patch into its 27 taps."""

import numpy as np

from octnnunet.nn.cpu.patches import MAX_SIDE, Lookup, read_lookup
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
from octnnunet.octree.cells import Shape
from octnnunet.octree.jit import inlined, int64

SCRATCH_BYTES = (3 + 9) * MAX_SIDE * VECTOR_BYTES  # 3 sums for each line of a plane, and 9 for each plane


@inlined
def _fetch(address: int, indirect: bool, channel: int, left: int) -> Vector:
    """Load a register from scratch memory or, if `indirect`, from the row whose address is stored at `address`."""
    return load(load_address(address) + channel * FLOAT_BYTES, left) if indirect else load(address, LANES)


@inlined
def _slide(
    line: int, stride: int, count: int, step: int, indirect: bool, channel: int, left: int
) -> tuple[Vector, Vector, Vector]:
    """Sum over a line's `count` inner samples, with the window moved by -1, 0 and +1 voxel."""
    first = last = total = _fetch(line + stride, indirect, channel, left)
    for sample in range(2, count + 1):
        last = _fetch(line + sample * stride, indirect, channel, left)
        total += last
    total = total * splat(step)
    before = _fetch(line, indirect, channel, left)
    after = _fetch(line + (count + 1) * stride, indirect, channel, left)
    return total + (before - last), total, total + (after - first)


@inlined
def _store_three(address: int, stride: int, sums: tuple[Vector, Vector, Vector], scale: Vector) -> None:
    store(address, sums[0] * scale, LANES)
    store(address + stride, sums[1] * scale, LANES)
    store(address + 2 * stride, sums[2] * scale, LANES)


@inlined
def _filter(
    grid: Lookup, patch: int, counts: Shape, step: int, channel: int, left: int, scratch: int, taps: int, stride: int
) -> None:
    """Filter one register of channels along x, then y, then z. The box has `counts` samples, `step` voxels apart."""
    lines = scratch
    planes = scratch + 3 * MAX_SIDE * VECTOR_BYTES
    z_step = step if grid.z_shift else 1
    one = splat(1)
    # Cast, so that Numba does not compile the callees again for each literal.
    vector = int64(VECTOR_BYTES)
    direct, indirect = np.bool_(False), np.bool_(True)
    for i in range(grid.skipped_planes, counts[0] + 2 - grid.skipped_planes):
        for j in range(counts[1] + 2):
            line = patch + (i * (counts[1] + 2) + j) * (counts[2] + 2) * ADDRESS_BYTES
            sums = _slide(line, int64(ADDRESS_BYTES), counts[2], step, indirect, channel, left)
            _store_three(lines + j * 3 * VECTOR_BYTES, vector, sums, one)
        for k in range(3):
            sums = _slide(lines + k * VECTOR_BYTES, 3 * vector, counts[1], step, direct, channel, left)
            _store_three(planes + (i * 9 + k) * VECTOR_BYTES, 3 * vector, sums, one)
    volume = counts[0] * counts[1] * counts[2] * z_step * step * step
    scale = splat(np.float32(1) / np.float32(volume))
    for k in range(9):
        sums = _slide(planes + k * VECTOR_BYTES, 9 * vector, counts[0], z_step, direct, channel, left)
        _store_three(taps + k * stride + channel * FLOAT_BYTES, 9 * stride, sums, scale)


@routine
def filter_patch(
    lookup: int, patch: int, depth: int, height: int, width: int, step: int, scratch: int, taps: int
) -> None:
    """Write the means of a leaf's box under each of the 27 shifts to `taps`, as rows of whole registers.

    `patch` and the sizes are as `fill_patch` had them, and `scratch` has `SCRATCH_BYTES`.
    """
    grid = read_lookup(lookup)
    channels = grid.row_bytes // FLOAT_BYTES
    stride = -(-grid.row_bytes // VECTOR_BYTES) * VECTOR_BYTES
    one, two, whole = int64(1), int64(2), int64(LANES)
    smallest = depth == height == width == 2 and step == 1
    for start in range(0, channels, LANES):
        channel = max(min(start, channels - LANES), 0)  # the last register overlaps the one before
        # The same code four times, so that the common cases compile unrolled.
        if smallest and channels >= LANES:
            _filter(grid, patch, (two, two, two), one, channel, whole, scratch, taps, stride)
        elif smallest:
            _filter(grid, patch, (two, two, two), one, channel, channels, scratch, taps, stride)
        elif height == width == 2 and channels >= LANES:
            _filter(grid, patch, (depth, two, two), step, channel, whole, scratch, taps, stride)
        else:
            _filter(grid, patch, (depth, height, width), step, channel, channels, scratch, taps, stride)
