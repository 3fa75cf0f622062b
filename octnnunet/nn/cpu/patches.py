"""Find the rows around a node.

A *patch* is the node's box plus a one-voxel shell, as row addresses. Where every neighbour is at least `step`
voxels wide, one sample per `step` voxels describes it exactly, so most patches are 4×4×4 whatever the leaf's width.
"""

from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from octnnunet.nn.cpu.routines import reader, routine
from octnnunet.nn.cpu.simd import (
    ADDRESS_BYTES,
    INT32,
    INT32_BYTES,
    INT64,
    emit_load,
    emit_prefetch,
    emit_splat,
    emit_store,
    instruction,
    load_int32,
    prefetch,
    store_address,
)
from octnnunet.octree import OctreeGrid
from octnnunet.octree.cells import DEPTH, LEVEL, SAMPLE, Shape, X, Y, Z
from octnnunet.octree.host.layout import node_extent, sibling_index
from octnnunet.octree.jit import inlined, int64, kernel, uint64

MAX_SIDE = (1 << DEPTH) + 2  # of a patch
CELL_PATCH_BYTES = 4 * 4 * 4 * ADDRESS_BYTES  # the patch of a cell of single voxels
_BYTES_PER_VOXEL = INT32_BYTES // 2  # along a line of cells; it finds the cell of an even x without a shift


class Lookup(NamedTuple):
    """What turns a voxel into the address of its row."""

    cells: int
    """The address of `OctreeGrid.cells`, or 0 for a dense grid."""
    depth: int
    height: int
    width: int
    z_shift: int
    first_voxel_row: int
    source: int
    """The address of the features."""
    wide_source: int
    """Stands for `source` in the rows before `first_voxel_row`."""
    row_bytes: int
    zeros: int
    """The row of every voxel outside the volume."""
    skipped_planes: int
    """1 if the kernel is one slice thick, and needs no plane above or below the node."""


read_lookup = reader(Lookup)


def sampling_steps(grid: OctreeGrid) -> np.ndarray:
    """Find, for each wide leaf, the largest step that describes its patch exactly."""
    steps = np.ones(grid.first_voxel_row, np.int32)
    wider_than_two = grid.nodes[: grid.width_starts[DEPTH - 1]]
    _sampling_steps(grid.levels, wider_than_two, grid.shape, grid.z_shift, steps)
    return steps


@kernel
def _sampling_steps(levels: np.ndarray, nodes: np.ndarray, shape: Shape, z_shift: int, steps: np.ndarray) -> None:
    for node in range(len(nodes)):
        sample = uint64(nodes[node, SAMPLE])
        z, y, x = int64(nodes[node, Z]), int64(nodes[node, Y]), int64(nodes[node, X])
        level = int64(nodes[node, LEVEL])
        depth, height, width = node_extent(shape, z_shift, z, y, x, level)
        finest = level - 1
        for cell_z in range(max(z - 1, 0) >> z_shift, (min(z + depth, shape[0] - 1) >> z_shift) + 1):
            if finest == 0:
                break
            for cell_y in range(max(y - 1, 0) >> 1, (min(y + height, shape[1] - 1) >> 1) + 1):
                for cell_x in range(max(x - 1, 0) >> 1, (min(x + width, shape[2] - 1) >> 1) + 1):
                    finest = min(finest, int64(levels[sample, uint64(cell_z), uint64(cell_y), uint64(cell_x)]))
        sizes = height | width | (depth * z_shift)
        divisor = sizes & -sizes  # the largest power of two that divides every side
        steps[node] = min(1 << finest, divisor)


@instruction(types.void(types.UniTuple(types.int64, 7)))
def _fill_four(builder: ir.IRBuilder, arguments: ir.Value) -> None:
    """Write and prefetch the addresses of four voxels along a line of three cells: one, both of the next, and one."""
    cells, sibling, first_voxel_row, source, wide_source, row_bytes, patch = cgutils.unpack_tuple(builder, arguments)
    narrow, wide = ir.VectorType(INT32, 4), ir.VectorType(INT64, 4)

    def four_narrow(value: ir.Value) -> ir.Value:
        return emit_splat(builder, builder.trunc(value, INT32), 4)

    # Two overlapping pairs of cells, so that the middle one appears twice.
    pair = ir.VectorType(INT32, 2)
    halves = [emit_load(builder, builder.add(cells, INT64(offset)), pair) for offset in (0, INT32_BYTES)]
    rows = builder.shuffle_vector(*halves, narrow([0, 1, 2, 3]))
    is_wide = builder.icmp_signed("<", rows, four_narrow(first_voxel_row))
    siblings = builder.add(four_narrow(sibling), narrow([1, 0, 1, 0]))
    rows = builder.add(rows, builder.select(is_wide, narrow(None), siblings))
    offsets = builder.mul(builder.zext(rows, wide), builder.zext(four_narrow(row_bytes), wide))
    bases = builder.select(is_wide, emit_splat(builder, wide_source, 4), emit_splat(builder, source, 4))
    addresses = builder.add(bases, offsets)
    emit_store(builder, patch, addresses)
    for lane in range(4):
        emit_prefetch(builder, builder.extract_element(addresses, INT32(lane)))


@inlined
def _clear_of_edges(grid: Lookup, y: int, x: int, height: int, width: int) -> bool:
    """Tell whether the cells around a box are whole, along the last two axes."""
    return (y > 0) & (x > 0) & (y + height + 1 < grid.height) & (x + width + 1 < grid.width)


@inlined
def _cell_line(grid: Lookup, sample: int, z: int, y: int) -> int:
    """Find the address of the line of `cells` that a line of voxels lies in."""
    plane = sample * ((grid.depth + grid.z_shift) >> grid.z_shift) + (z >> grid.z_shift)
    line = plane * ((grid.height + 1) >> 1) + (y >> 1)
    return grid.cells + line * ((grid.width + 1) >> 1) * INT32_BYTES


@inlined
def _fill_cell(grid: Lookup, sample: int, z: int, y: int, x: int, patch: int) -> bool:
    """Write the commonest patch, unrolled: that of one cell. Near the volume's edges, do nothing and return False."""
    above = z + grid.z_shift + 1
    if not _clear_of_edges(grid, y, x, int64(2), int64(2)) or z < 1 or above >= grid.depth:
        return False
    for plane in range(z - 1 + grid.skipped_planes, above + 1 - grid.skipped_planes):
        line = _cell_line(grid, sample, plane, y - 1) + (x - 2) * _BYTES_PER_VOXEL
        for j in range(4):
            cells = line + ((j + 1) >> 1) * ((grid.width + 1) >> 1) * INT32_BYTES
            sibling = (plane & grid.z_shift) * 4 + (~j & 1) * 2
            entry = patch + ((plane - z + 1) * 16 + j * 4) * ADDRESS_BYTES
            _fill_four((cells, sibling, grid.first_voxel_row, grid.source, grid.wide_source, grid.row_bytes, entry))
    return True


@routine
def fill_patch(
    lookup: int, sample: int, z0: int, y0: int, x0: int, depth: int, height: int, width: int, step: int, patch: int
) -> None:
    """Write the row addresses of a box and its shell to `patch`, in raster order.

    The box starts at voxel (`z0`, `y0`, `x0`), and has `depth` × `height` × `width` samples, `step` voxels apart.
    """
    grid = read_lookup(lookup)
    is_one_cell = (step == 1) & (depth == 1 + grid.z_shift) & (height == 2) & (width == 2)
    if is_one_cell and _fill_cell(grid, sample, z0, y0, x0, patch):
        return
    clear = _clear_of_edges(grid, y0, x0, height * step, width * step)
    for i in range(grid.skipped_planes, depth + 2 - grid.skipped_planes):
        z = z0 + max((i - 1) * (step if grid.z_shift else 1), -1)
        for j in range(height + 2):
            y = y0 + max((j - 1) * step, -1)
            entries = patch + (i * (height + 2) + j) * (width + 2) * ADDRESS_BYTES
            line = _cell_line(grid, sample, z, y)
            within = (0 <= z < grid.depth) & (0 <= y < grid.height)
            if clear & within & (step == 1):
                sibling = (z & grid.z_shift) * 4 + (y & 1) * 2
                for start in range(0, width + 2, 4):
                    k = min(start, width - 2)  # the last four may overlap those before
                    cells = line + (x0 + k - 2) * _BYTES_PER_VOXEL
                    entry = entries + k * ADDRESS_BYTES
                    _fill_four(
                        (cells, sibling, grid.first_voxel_row, grid.source, grid.wide_source, grid.row_bytes, entry)
                    )
            elif clear & within & (width == 2):  # no neighbour is a voxel
                for k in range(4):
                    x = x0 + (-2 if k == 0 else (k - 1) * step)
                    address = grid.wide_source + load_int32(line + x * _BYTES_PER_VOXEL) * grid.row_bytes
                    prefetch(address)
                    store_address(entries + k * ADDRESS_BYTES, address)
            else:
                for k in range(width + 2):
                    x = x0 + max((k - 1) * step, -1)
                    address = grid.zeros
                    if within & (0 <= x < grid.width):
                        row = load_int32(line + (x >> 1) * INT32_BYTES)
                        row += sibling_index(z, y, x, grid.z_shift, grid.height, grid.width) * (
                            row >= grid.first_voxel_row
                        )
                        source = grid.source if row >= grid.first_voxel_row else grid.wide_source
                        address = source + row * grid.row_bytes
                    store_address(entries + k * ADDRESS_BYTES, address)
