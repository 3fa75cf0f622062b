"""The kernels of the convolution's two products. Each gathers its operand straight into the tile that it multiplies.

Both take the same first arguments. `ids`, `corners` and `rows` are those of `Groups`, `leaves` their number, and
`offsets` those of `Stencils`. Each program does one row of `jobs`. A tile has `TILE` leaves or bundles, `STEP` points
with `READ` input channels each, and `WRITE` output channels for each of `SLOTS`.
"""

import triton
import triton.language as tl

from octnnunet.nn.cuda import stencils

FIRST_LEAF = tl.constexpr(stencils.FIRST_LEAF)
END_LEAF = tl.constexpr(stencils.END_LEAF)
FIRST_POINT = tl.constexpr(stencils.FIRST_POINT)
END_POINT = tl.constexpr(stencils.END_POINT)
VOLUME = tl.constexpr(stencils.VOLUME)
JOB_SLOTS = tl.constexpr(stencils.SLOTS)
FIRST_SUM = tl.constexpr(stencils.FIRST_SUM)
MIN_COLUMNS = tl.constexpr(16)  # the least that `tl.dot` takes


@triton.jit
def _gather(
    source: tl.tensor,
    ids: tl.tensor,
    corner: tl.tensor,
    offsets: tl.tensor,
    live: tl.tensor,
    leaves: tl.tensor,
    first: tl.tensor,
    INPUTS: tl.constexpr,
    STEP: tl.constexpr,
    READ: tl.constexpr,
) -> tl.tensor:
    """Read `READ` channels from `first` on, at `STEP` points of each live leaf, as (leaves, STEP × READ)."""
    voxel = corner[:, None] + tl.load(offsets + tl.arange(0, STEP))[None, :]
    row = tl.load(ids + voxel, live[:, None], leaves)[:, :, None]
    channel = first + tl.arange(0, READ)[None, None, :]
    values = tl.load(source + row.to(tl.int64) * INPUTS + channel, (row < leaves) & (channel < INPUTS), 0.0)
    return tl.reshape(values, (corner.shape[0], STEP * READ))


@triton.jit
def _columns(OUTPUTS: tl.constexpr, WRITE: tl.constexpr, SLOTS: tl.constexpr) -> tl.tensor:
    """Find the slot and the output channel of each of a tile's columns, and which of them exist."""
    column = tl.arange(0, max(SLOTS * WRITE, MIN_COLUMNS))[None, :]
    slot = column // WRITE
    output = tl.program_id(1) * WRITE + column % WRITE
    return slot, output, (slot < SLOTS) & (output < OUTPUTS)


@triton.jit
def _weight_places(
    first: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    STEP: tl.constexpr,
    READ: tl.constexpr,
    WRITE: tl.constexpr,
    SLOTS: tl.constexpr,
) -> tl.tensor:
    """Find a tile's weights in a (points, SLOTS, INPUTS, OUTPUTS) array, and which of them exist."""
    slot, output, is_column = _columns(OUTPUTS, WRITE, SLOTS)
    index = tl.arange(0, STEP * READ)[:, None]
    channel = first + index % READ
    place = ((index // READ * SLOTS + slot) * INPUTS + channel) * OUTPUTS + output
    return place, is_column & (channel < INPUTS)


@triton.jit
def _output_job(
    tables: tl.tuple,
    job: tl.tensor,
    scale: tl.tensor,
    folded: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    TILE: tl.constexpr,
    STEP: tl.constexpr,
    READ: tl.constexpr,
    WRITE: tl.constexpr,
    SLOTS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    source, ids, corners, offsets, rows, leaves = tables
    leaf = tl.load(job + FIRST_LEAF) + tl.arange(0, TILE) * SLOTS
    live = leaf < tl.load(job + END_LEAF)
    corner = tl.load(corners + leaf, live, 0)
    slot, output, is_column = _columns(OUTPUTS, WRITE, SLOTS)
    total = tl.zeros((TILE, output.shape[1]), tl.float32)
    READS: tl.constexpr = (INPUTS + READ - 1) // READ
    first_point = tl.load(job + FIRST_POINT)
    for index in range(tl.cdiv(tl.load(job + END_POINT) - first_point, STEP) * READS):
        point = first_point + index // READS * STEP
        first = index % READS * READ
        values = _gather(source, ids, corner, offsets + point, live, leaves, first, INPUTS, STEP, READ)
        place, exists = _weight_places(first, INPUTS, OUTPUTS, STEP, READ, WRITE, SLOTS)
        weights = tl.load(folded + point.to(tl.int64) * (SLOTS * INPUTS * OUTPUTS) + place, exists, 0.0)
        total = tl.dot(values, weights, total, PRECISION)
    total *= scale
    if bias is not None:
        total += tl.load(bias + output, is_column, 0.0).to(tl.float32)
    target = tl.load(rows + leaf, live, 0).to(tl.int64)[:, None] + slot
    tl.store(out + target * OUTPUTS + output, total.to(out.dtype.element_ty), live[:, None] & is_column)


@triton.jit(do_not_specialize=["leaves", "adjoint"])
def output_kernel(
    source: tl.tensor,
    ids: tl.tensor,
    corners: tl.tensor,
    offsets: tl.tensor,
    rows: tl.tensor,
    leaves: tl.tensor,
    jobs: tl.tensor,
    adjoint: tl.tensor,
    folded: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    TILE: tl.constexpr,
    STEP: tl.constexpr,
    READ: tl.constexpr,
    WRITE: tl.constexpr,
    SLOTS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Multiply one tile of leaves or bundles by the `folded` weights, which have a matrix for each row of coverage."""
    tables = source, ids, corners, offsets, rows, leaves
    job = jobs + tl.program_id(0) * (FIRST_SUM + 1)
    scale = 1.0 / tl.where(adjoint != 0, 1, tl.load(job + VOLUME))
    if SLOTS > 1 and tl.load(job + JOB_SLOTS) > 1:
        _output_job(tables, job, scale, folded, bias, out, INPUTS, OUTPUTS, TILE, STEP, READ, WRITE, SLOTS, PRECISION)
    else:
        _output_job(tables, job, scale, folded, bias, out, INPUTS, OUTPUTS, TILE, STEP, READ, WRITE, 1, PRECISION)


@triton.jit
def _weight_job(
    tables: tl.tuple,
    job: tl.tensor,
    scale: tl.tensor,
    partner: tl.tensor,
    sums: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    TILE: tl.constexpr,
    STEP: tl.constexpr,
    READ: tl.constexpr,
    WRITE: tl.constexpr,
    SLOTS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    source, ids, corners, offsets, rows, leaves = tables
    stop = tl.load(job + END_LEAF)
    point = tl.load(job + FIRST_POINT)
    first = tl.program_id(2) * READ
    slot, output, is_column = _columns(OUTPUTS, WRITE, SLOTS)
    total = tl.zeros((STEP * READ, output.shape[1]), tl.float32)
    for start in range(tl.load(job + FIRST_LEAF), stop, TILE * SLOTS):
        leaf = start + tl.arange(0, TILE) * SLOTS
        live = leaf < stop
        corner = tl.load(corners + leaf, live, 0)
        values = _gather(source, ids, corner, offsets + point, live, leaves, first, INPUTS, STEP, READ)
        own = tl.load(rows + leaf, live, 0).to(tl.int64)[:, None] + slot
        factors = tl.load(partner + own * OUTPUTS + output, live[:, None] & is_column, 0.0)
        total = tl.dot(tl.trans(values), factors, total, PRECISION)
    total *= scale
    place, exists = _weight_places(first, INPUTS, OUTPUTS, STEP, READ, WRITE, SLOTS)
    tl.store(sums + tl.load(job + FIRST_SUM).to(tl.int64) * (INPUTS * OUTPUTS) + place, total, exists)


@triton.jit(do_not_specialize=["leaves", "adjoint"])
def weight_kernel(
    source: tl.tensor,
    ids: tl.tensor,
    corners: tl.tensor,
    offsets: tl.tensor,
    rows: tl.tensor,
    leaves: tl.tensor,
    jobs: tl.tensor,
    adjoint: tl.tensor,
    partner: tl.tensor,
    sums: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    TILE: tl.constexpr,
    STEP: tl.constexpr,
    READ: tl.constexpr,
    WRITE: tl.constexpr,
    SLOTS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Sum the products of `STEP` points with `partner` over a job's leaves.

    Every job has sums of its own, so nothing is atomic and the result is the same each time.
    """
    tables = source, ids, corners, offsets, rows, leaves
    job = jobs + tl.program_id(0) * (FIRST_SUM + 1)
    scale = 1.0 / tl.where(adjoint != 0, 1, tl.load(job + VOLUME))
    if SLOTS > 1 and tl.load(job + JOB_SLOTS) > 1:
        _weight_job(tables, job, scale, partner, sums, INPUTS, OUTPUTS, TILE, STEP, READ, WRITE, SLOTS, PRECISION)
    else:
        _weight_job(tables, job, scale, partner, sums, INPUTS, OUTPUTS, TILE, STEP, READ, WRITE, 1, PRECISION)
