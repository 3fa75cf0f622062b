"""Walks over a grid: take cache-sized chunks of leaves, tabulate their taps, and hand them to a product.

Every walk takes the address of a `Walk`, the range that it covers, and the addresses of its part's weight sums and its
thread's scratch memory. That memory starts with the taps' offsets; `tiles` says how the products read the tables.
"""

from typing import NamedTuple

from octnnunet.nn.cpu import winograd
from octnnunet.nn.cpu.filters import SCRATCH_BYTES
from octnnunet.nn.cpu.patches import CELL_PATCH_BYTES, MAX_SIDE, read_lookup
from octnnunet.nn.cpu.products import TILE_LEAVES, padded, read_operands
from octnnunet.nn.cpu.routines import call, reader, routine
from octnnunet.nn.cpu.simd import ADDRESS_BYTES, FLOAT_BYTES, INT32_BYTES, load_int32, store_address
from octnnunet.octree.cells import LEVEL, ROW, SAMPLE, X, Y, Z
from octnnunet.octree.host.layout import node_extent
from octnnunet.octree.jit import inlined, int64

WIDE_CHUNK = 48  # leaves
VOXEL_CHUNK = 192  # leaves


class Walk(NamedTuple):
    """What the walks need, as integers."""

    # Addresses of an `Operands`, a `Lookup`, the product's routine, and Winograd's passes if that is the product.
    operands: int
    lookup: int
    multiply: int
    passes: int
    # Where areas start in a thread's scratch memory.
    entries: int
    """Each leaf's place in `table`; for Winograd, each voxel's row."""
    table: int
    """Addresses of rows."""
    buffer: int
    """The product's own."""
    taps: int
    """The filter's own, and then wide leaves' taps."""
    # Addresses that only a tree has: `fill_patch`, `filter_patch`, its node table and its `sampling_steps`.
    fill: int = 0
    filter: int = 0
    nodes: int = 0
    steps: int = 0


_read_walk = reader(Walk)


@inlined
def _put(table: int, index: int, address: int) -> None:
    store_address(table + index * ADDRESS_BYTES, address)


@inlined
def _node(nodes: int, node: int) -> tuple[int, ...]:
    """Read a node's sample, z, y, x, level and row."""
    address = nodes + node * (ROW + 1) * INT32_BYTES
    return (
        load_int32(address + SAMPLE * INT32_BYTES),
        load_int32(address + Z * INT32_BYTES),
        load_int32(address + Y * INT32_BYTES),
        load_int32(address + X * INT32_BYTES),
        load_int32(address + LEVEL * INT32_BYTES),
        load_int32(address + ROW * INT32_BYTES),
    )


@inlined
def _tap_offsets(taps: int, plane: int, line: int, offsets: int) -> None:
    """Write each tap's offset in a table that has as many entries in a `plane` and in a `line`."""
    for tap in range(taps):
        position = tap + (27 - taps) // 2  # 9 taps are the middle plane
        i, j, k = position // 9, position // 3 % 3, position % 3
        _put(offsets, tap, (i * plane + j * line + k) * ADDRESS_BYTES)


@routine
def wide_leaves(plan: int, first: int, stop: int, sums: int, scratch: int) -> None:
    """Walk over wide leaves, whose taps are filtered from their patches into scratch memory."""
    walk = _read_walk(plan)
    job = read_operands(walk.operands)
    grid = read_lookup(walk.lookup)
    shape = (grid.depth, grid.height, grid.width)
    entries = scratch + walk.entries
    table = scratch + walk.table
    filter_scratch = scratch + walk.taps
    taps = filter_scratch + SCRATCH_BYTES
    stride = padded(job.source_channels) * FLOAT_BYTES
    patch = table + WIDE_CHUNK * 27 * ADDRESS_BYTES
    ready_patch = patch + MAX_SIDE**3 * ADDRESS_BYTES
    _tap_offsets(job.taps, int64(9), int64(3), scratch)
    for entry in range(WIDE_CHUNK * 27):
        _put(table, entry, taps + entry * stride)
    for leaf in range(WIDE_CHUNK):
        _put(entries, leaf, table + leaf * 27 * ADDRESS_BYTES)
    for start in range(first, stop, WIDE_CHUNK):
        leaves = min(WIDE_CHUNK, stop - start)
        # Each patch is looked up one leaf ahead of its filter, so that its rows have time to reach the cache.
        depth = height = width = step = int64(0)
        for leaf in range(leaves + 1):
            ready_sizes = (depth, height, width, step)
            patch, ready_patch = ready_patch, patch
            if leaf < leaves:
                sample, z, y, x, level, _ = _node(walk.nodes, start + leaf)
                depth, height, width = node_extent(shape, grid.z_shift, z, y, x, level)
                step = load_int32(walk.steps + (start + leaf) * INT32_BYTES)
                shift = step >> 1  # log2 of 1, 2 or 4
                depth, height, width = depth >> (shift * grid.z_shift), height >> shift, width >> shift
                call(walk.fill, (walk.lookup, sample, z, y, x, depth, height, width, step, patch))
            if leaf:
                ready_taps = taps + (leaf - 1) * 27 * stride
                call(walk.filter, (walk.lookup, ready_patch, *ready_sizes, filter_scratch, ready_taps))
        call(walk.multiply, (walk.operands, entries, scratch, start, leaves, scratch + walk.buffer, sums))


@routine
def voxel_leaves(plan: int, first: int, stop: int, sums: int, scratch: int) -> None:
    """Walk over a tree's cells of single voxels. The siblings of a cell share one 4×4×4 patch."""
    walk = _read_walk(plan)
    job = read_operands(walk.operands)
    grid = read_lookup(walk.lookup)
    shape = (grid.depth, grid.height, grid.width)
    entries = scratch + walk.entries
    table = scratch + walk.table
    chunk_cells = VOXEL_CHUNK >> (2 + grid.z_shift)
    _tap_offsets(job.taps, int64(16), int64(4), scratch)
    for start in range(first, stop, chunk_cells):
        leaves = int64(0)
        for node in range(start, min(start + chunk_cells, stop)):
            sample, z, y, x, level, _ = _node(walk.nodes, node)
            patch = table + (node - start) * CELL_PATCH_BYTES
            call(walk.fill, (walk.lookup, sample, z, y, x, 1 + grid.z_shift, 2, 2, 1, patch))
            depth, height, width = node_extent(shape, grid.z_shift, z, y, x, level)
            for sibling in range(8):
                i, j, k = sibling >> 2, sibling >> 1 & 1, sibling & 1
                _put(entries, leaves, patch + (i * 16 + j * 4 + k) * ADDRESS_BYTES)
                leaves += (i < depth) & (j < height) & (k < width)  # the next overwrites one that is absent
        for spare in range(leaves, leaves + TILE_LEAVES):
            _put(entries, spare, table)
        row = _node(walk.nodes, start)[ROW]
        call(walk.multiply, (walk.operands, entries, scratch, row, leaves, scratch + walk.buffer, sums))


@routine
def dense_lines(plan: int, line: int, stop: int, sums: int, scratch: int) -> None:
    """Walk over a dense grid's raster lines, a few of one plane at a time."""
    walk = _read_walk(plan)
    job = read_operands(walk.operands)
    grid = read_lookup(walk.lookup)
    depth, height, width = grid.depth, grid.height, grid.width
    entries = scratch + walk.entries
    table = scratch + walk.table
    chunk_lines = max(VOXEL_CHUNK // width, 1)
    line_entries = width + 2
    plane_entries = (chunk_lines + 2) * line_entries
    _tap_offsets(job.taps, plane_entries, line_entries, scratch)
    for entry in range(3 * plane_entries):
        _put(table, entry, grid.zeros)
    for leaf in range(chunk_lines * width + TILE_LEAVES):
        _put(entries, leaf, table + (leaf // width % chunk_lines * line_entries + leaf % width) * ADDRESS_BYTES)
    while line < stop:
        z, y = line // height % depth, line % height
        lines = min(chunk_lines, height - y, stop - line)
        for i in range(3):
            for j in range(lines + 2):
                if 0 <= z + i - 1 < depth and 0 <= y + j - 1 < height:
                    first = grid.source + (line + (i - 1) * height + j - 1) * width * grid.row_bytes
                    stride = grid.row_bytes
                else:
                    first = grid.zeros
                    stride = 0
                for x in range(width):
                    _put(table, i * plane_entries + j * line_entries + 1 + x, first + x * stride)
        call(walk.multiply, (walk.operands, entries, scratch, line * width, lines * width, scratch + walk.buffer, sums))
        line += lines


@routine
def winograd_cells(plan: int, first: int, stop: int, sums: int, scratch: int) -> None:
    """Walk over a tree's cells of single voxels, or all cells of a dense grid, for `winograd.multiply_cells`."""
    walk = _read_walk(plan)
    grid = read_lookup(walk.lookup)
    shape = (grid.depth, grid.height, grid.width)
    rows = scratch + walk.entries
    table = scratch + walk.table
    cells_z, cells_y, cells_x = (grid.depth + 1) >> 1, (grid.height + 1) >> 1, (grid.width + 1) >> 1
    for start in range(first, stop, winograd.CELLS):
        cells = min(winograd.CELLS, stop - start)
        for cell in range(cells):
            patch = table + cell * CELL_PATCH_BYTES
            index = start + cell
            if walk.nodes:
                sample, z, y, x, _, row = _node(walk.nodes, index)
                call(walk.fill, (walk.lookup, sample, z, y, x, 1 + grid.z_shift, 2, 2, 1, patch))
                depth, height, width = node_extent(shape, grid.z_shift, z, y, x, int64(0))
                line_rows, plane_rows = width, height * width
            else:
                line, plane = index // cells_x, index // (cells_x * cells_y)
                sample = plane // cells_z
                z, y, x = plane % cells_z * 2, line % cells_y * 2, index % cells_x * 2
                row = ((sample * grid.depth + z) * grid.height + y) * grid.width + x
                depth, height, width = grid.depth - z, grid.height - y, grid.width - x  # as far as the volume's edge
                line_rows, plane_rows = grid.width, grid.height * grid.width
                for entry in range(16):
                    i, j = (entry >> 2) - 1, (entry & 3) - 1
                    within = (-z <= i < depth) & (-y <= j < height)
                    for k in range(-1, 3):
                        address = grid.source + (row + i * plane_rows + j * line_rows + k) * grid.row_bytes
                        _put(patch, entry * 4 + k + 1, address if within & (-x <= k < width) else grid.zeros)
            for sibling in range(8):
                i, j, k = sibling >> 2, sibling >> 1 & 1, sibling & 1
                present = (i < depth) & (j < height) & (k < width)
                _put(rows, cell * 8 + sibling, row + i * plane_rows + j * line_rows + k if present else -1)
        call(walk.multiply, (walk.operands, walk.passes, table, rows, cells, scratch + walk.buffer, sums))
