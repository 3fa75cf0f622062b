"""Register-tiled matrix products.

The output and weight tiles read their taps through a table of row addresses: tap `t` of the chunk's leaf `r` starts
at the address stored at `entries[r] + offsets[t]`. Nothing is copied for a leaf whose taps are plain rows of the input.

A `paired` tile takes two input channels with one load, so it has two lanes for each output channel: even lanes
belong to the first input and odd lanes to the second.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from octnnunet.nn.cpu.simd import (
    ADDRESS_BYTES,
    FLOAT_BYTES,
    INT64,
    LANES,
    REGISTER,
    VECTOR_BYTES,
    emit_load,
    emit_splat,
    emit_store,
    instruction,
)

LINE = 3  # taps along the last axis, which are adjacent in the table


def _constant_or_value(number: ir.Value | int) -> ir.Value:
    return INT64(number) if isinstance(number, int) else number


def _at(builder: ir.IRBuilder, base: ir.Value, index: ir.Value | int, stride: ir.Value | int) -> ir.Value:
    """Compute the address `base + index * stride`."""
    return builder.add(base, builder.mul(_constant_or_value(index), _constant_or_value(stride)))


def _entry(builder: ir.IRBuilder, table: ir.Value, index: ir.Value | int) -> ir.Value:
    """Load one entry of a table of addresses or offsets."""
    return emit_load(builder, _at(builder, table, index, ADDRESS_BYTES), INT64)


@contextmanager
def _loop(builder: ir.IRBuilder, count: ir.Value) -> Iterator[ir.Value]:
    """Write a loop of at least one turn. It is never unrolled: a tile fills the registers, and LLVM would spill."""
    before = builder.block
    body = builder.append_basic_block()
    after = builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    index = builder.phi(INT64)
    yield index
    following = builder.add(index, INT64(1))
    index.add_incoming(INT64(0), before)
    index.add_incoming(following, builder.block)
    rolled = builder.module.add_metadata(["llvm.loop.unroll.disable"])
    loop = ir.MDValue(builder.module, [], str(len(builder.module.metadata)))
    loop.operands = (loop, rolled)  # LLVM wants a loop's metadata to start with itself
    builder.cbranch(builder.icmp_signed("<", following, count), body, after).set_metadata("llvm.loop", loop)
    builder.position_at_end(after)


def _load_vectors(builder: ir.IRBuilder, address: ir.Value, count: int) -> list[ir.Value]:
    return [emit_load(builder, _at(builder, address, vector, VECTOR_BYTES), REGISTER) for vector in range(count)]


def _broadcast(builder: ir.IRBuilder, row: ir.Value, index: ir.Value | int, paired: bool) -> ir.Value:
    """Repeat one channel of a row, or one pair of channels, across a register."""
    kind = ir.DoubleType() if paired else ir.FloatType()
    element = emit_load(builder, _at(builder, row, index, FLOAT_BYTES << paired), kind)
    return builder.bitcast(emit_splat(builder, element, LANES >> paired), REGISTER)


def _zero_sums(builder: ir.IRBuilder, rows: int, vectors: int) -> list[list[ir.Value]]:
    """Make a tile's sums, as variables that LLVM keeps in registers."""
    return [[cgutils.alloca_once_value(builder, REGISTER(None)) for _ in range(vectors)] for _ in range(rows)]


def _loaded_sums(builder: ir.IRBuilder, address: ir.Value, vectors: int) -> list[ir.Value]:
    """Make one row of a tile's sums, starting from those in memory."""
    return [cgutils.alloca_once_value(builder, vector) for vector in _load_vectors(builder, address, vectors)]


def _accumulate(builder: ir.IRBuilder, sums: list[ir.Value], scalar: ir.Value, vectors: list[ir.Value]) -> None:
    """Add `scalar * vectors` to one row of sums."""
    for total, vector in zip(sums, vectors, strict=True):
        product = builder.fmul(scalar, vector, flags=["contract"])
        builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)


def _write_back(builder: ir.IRBuilder, sums: list[list[ir.Value]], targets: list[ir.Value]) -> None:
    """Store each row of sums at its target."""
    for totals, target in zip(sums, targets, strict=True):
        for vector, total in enumerate(totals):
            emit_store(builder, _at(builder, target, vector, VECTOR_BYTES), builder.load(total))


def _tile(count: int) -> Callable[[Callable[..., None]], Any]:
    """Make an instruction of `emit(builder, paired, integers)`. It takes a tuple of `count` integers and `paired`."""

    def define(emit: Callable[..., None]) -> Any:
        def either(builder: ir.IRBuilder, arguments: ir.Value) -> None:
            *integers, paired = cgutils.unpack_tuple(builder, arguments)
            with builder.if_else(cgutils.is_true(builder, paired)) as (in_pairs, singly):
                with in_pairs:
                    emit(builder, True, integers)
                with singly:
                    emit(builder, False, integers)

        return instruction(types.void(types.UniTuple(types.int64, count + 1)))(either)

    return define


def output_tile(leaves: int, vectors: int) -> Any:
    """Make the instruction `out[r] = Σ_t tap(r, t) @ weights[t]`, for a few leaves and `vectors` registers."""

    @_tile(7)
    def tile(builder: ir.IRBuilder, paired: bool, arguments: list[ir.Value]) -> None:
        entries, offsets, taps, channels, weights, out, out_stride = arguments
        sums = _zero_sums(builder, leaves, vectors)
        with _loop(builder, taps) as tap:
            offset = _entry(builder, offsets, tap)
            patches = [_entry(builder, entries, leaf) for leaf in range(leaves)]
            sources = [emit_load(builder, builder.add(patch, offset), INT64) for patch in patches]
            panel = _at(builder, weights, builder.mul(tap, channels), vectors * VECTOR_BYTES)
            with _loop(builder, channels) as channel:
                row = _load_vectors(builder, _at(builder, panel, channel, vectors * VECTOR_BYTES), vectors)
                for totals, source in zip(sums, sources, strict=True):
                    _accumulate(builder, totals, _broadcast(builder, source, channel, paired), row)
        _write_back(builder, sums, [_at(builder, out, leaf, out_stride) for leaf in range(leaves)])

    return tile


def weight_tile(channels: int, vectors: int) -> Any:
    """Make the instruction `out[t, c] += Σ_r tap(r, t)[c] * partner[r]`.

    It covers one line of taps, a few input channels and `vectors` registers.
    """

    @_tile(8)
    def tile(builder: ir.IRBuilder, paired: bool, arguments: list[ir.Value]) -> None:
        entries, offset, leaves, first, partner, stride, out, tap_stride = arguments
        targets = [
            _at(builder, _at(builder, out, tap, tap_stride), channel, stride)
            for tap in range(LINE)
            for channel in range(channels)
        ]
        sums = [_loaded_sums(builder, target, vectors) for target in targets]
        with _loop(builder, leaves) as leaf:
            line = builder.add(_entry(builder, entries, leaf), offset)
            row = _load_vectors(builder, _at(builder, partner, leaf, stride), vectors)
            for tap in range(LINE):
                source = _entry(builder, line, tap)
                source = _at(builder, source, first, FLOAT_BYTES << paired)
                for channel in range(channels):
                    scalar = _broadcast(builder, source, channel, paired)
                    _accumulate(builder, sums[tap * channels + channel], scalar, row)
        _write_back(builder, sums, targets)

    return tile


def strided_tile(rows: int, vectors: int) -> Any:
    """Make the instruction `out = a @ b`, or `out += a @ b`, for a few rows and `vectors` registers.

    Steps are in bytes, so `a` may be transposed.
    """

    @instruction(types.void(types.UniTuple(types.int64, 9)))
    def tile(builder: ir.IRBuilder, arguments: ir.Value) -> None:
        a, row_step, depth, depth_step, b, b_step, out, out_step, adding = cgutils.unpack_tuple(builder, arguments)
        targets = [_at(builder, out, row, out_step) for row in range(rows)]
        sums = _zero_sums(builder, rows, vectors)
        with _loop(builder, depth) as index:
            column = _at(builder, a, index, depth_step)
            factors = _load_vectors(builder, _at(builder, b, index, b_step), vectors)
            for row, totals in enumerate(sums):
                scalar = _broadcast(builder, _at(builder, column, row, row_step), 0, paired=False)
                _accumulate(builder, totals, scalar, factors)
        with builder.if_then(cgutils.is_true(builder, adding)):
            for totals, target in zip(sums, targets, strict=True):
                for total, before in zip(totals, _load_vectors(builder, target, vectors), strict=True):
                    builder.store(builder.fadd(builder.load(total), before), total)
        _write_back(builder, sums, targets)

    return tile
