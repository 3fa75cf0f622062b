"""Multiply one chunk of leaves, whose taps are in an address table, by the weights and by a partner matrix.

A *panel* is one to three registers of output lanes, which one tile computes together. `tiles` describes the address
table, and what it means that input channels are `paired`.
"""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable
from torch import Tensor

from octnnunet.nn.cpu.buffers import empty
from octnnunet.nn.cpu.routines import reader, routine
from octnnunet.nn.cpu.simd import (
    ADDRESS_BYTES,
    FLOAT_BYTES,
    LANES,
    VECTOR_BYTES,
    doubled,
    load,
    load_address,
    load_float,
    splat,
    store,
    sum_pairs,
)
from octnnunet.nn.cpu.tiles import LINE, output_tile, weight_tile
from octnnunet.octree.jit import inlined, inner, int64, kernel, uint64

TILE_LEAVES = 24  # a multiple of every output tile's height; tiles may run this far past a chunk's end

# Each tile keeps 8 to 12 sums in registers, enough to hide the latency of a fused multiply-add.
_out_8x1 = output_tile(8, 1)
_out_6x2 = output_tile(6, 2)
_out_4x3 = output_tile(4, 3)
_weight_4x1 = weight_tile(4, 1)
_weight_2x2 = weight_tile(2, 2)
_weight_1x1 = weight_tile(1, 1)
_weight_1x2 = weight_tile(1, 2)
_weight_1x3 = weight_tile(1, 3)


class Operands(NamedTuple):
    """Sizes, and addresses of float32 arrays that the caller keeps alive. Address 0 means absent."""

    taps: int
    """Or the positions of Winograd's transform."""
    source_channels: int
    channels: int
    """Of `out` and `partner`."""
    weights: int
    bias: int
    out: int
    partner: int
    scales: int
    """A factor for each row of `out` and `partner`."""


read_operands = reader(Operands)


@register_jitable
def padded(channels: int) -> int:
    """Round a number of channels up to whole registers."""
    return -(-channels // LANES) * LANES


@register_jitable
def pairing(inputs: int, outputs: int) -> int:
    """Decide whether tiles take input channels in pairs, as 1 or 0.

    They do if pairs waste fewer lanes, or if one register of outputs would take a load for every product.
    """
    return 1 if inputs % 2 == 0 and (outputs <= LANES or padded(2 * outputs) < 2 * padded(outputs)) else 0


@register_jitable
def panel_vectors(lanes_left: int) -> int:
    """Choose the next panel's number of registers: 2 or 3, so that a single one is never left over."""
    vectors = lanes_left // LANES
    return 1 if vectors == 1 else 2 + vectors % 2


@inlined
def tile_height(vectors: int) -> int:
    """Give the number of rows that the tile for a panel of as many registers computes."""
    return 8 if vectors == 1 else 12 // vectors


@kernel
def _pack(weights: np.ndarray, paired: int, packed: np.ndarray) -> None:
    rows, outputs = weights.shape
    first = int64(0)
    while first < outputs << paired:
        lanes = panel_vectors(padded(outputs << paired) - first) * LANES
        real = min(lanes, (outputs << paired) - first)
        for row in range(rows >> paired):
            start = first * (rows >> paired) + row * lanes
            if paired:
                for lane in range(real):
                    packed[uint64(start + lane)] = weights[uint64(2 * row + (lane & 1)), uint64((first + lane) >> 1)]
            else:
                for lane in range(real):
                    packed[uint64(start + lane)] = weights[uint64(row), uint64(first + lane)]
            for lane in range(real, lanes):
                packed[uint64(start + lane)] = 0
        first += lanes


def pack_weights(weights: Tensor, paired: int) -> Tensor:
    """Reorder (taps, in, out) weights into zero-padded panels of output lanes, as the tiles read them."""
    taps, inputs, outputs = weights.shape
    packed = empty(taps * (inputs >> paired) * padded(outputs << paired))
    _pack(weights.detach().contiguous().numpy().reshape(-1, outputs), paired, packed.numpy())
    return packed


@inlined
def _scale(job: Operands, row: int) -> np.float32:
    return load_float(job.scales + row * FLOAT_BYTES) if job.scales else np.float32(1)


@inner
def _write_output(job: Operands, entries: int, offsets: int, first_row: int, leaves: int, buffer: int) -> None:
    """Multiply a chunk by the weights into `buffer`, then scale it, add the bias and write it to `job.out`."""
    paired = pairing(job.source_channels, job.channels)
    lanes = padded(job.channels << paired)
    rows = job.source_channels >> paired
    stride = lanes * FLOAT_BYTES
    first = int64(0)
    while first < lanes:
        vectors = panel_vectors(lanes - first)
        panel = job.weights + first * job.taps * rows * FLOAT_BYTES
        for leaf in range(0, leaves, tile_height(vectors)):
            target = buffer + leaf * stride + first * FLOAT_BYTES
            tile = (entries + leaf * ADDRESS_BYTES, offsets, job.taps, rows, panel, target, stride, paired)
            if vectors == 1:
                _out_8x1(tile)
            elif vectors == 2:
                _out_6x2(tile)
            else:
                _out_4x3(tile)
        first += vectors * LANES
    for first in range(0, job.channels, LANES):
        left = job.channels - first
        bias = load(job.bias + first * FLOAT_BYTES, left) if job.bias else splat(0)
        for leaf in range(leaves):
            row = first_row + leaf
            at = buffer + leaf * stride + (first << paired) * FLOAT_BYTES
            value = sum_pairs(load(at, LANES), load(at + VECTOR_BYTES, LANES)) if paired else load(at, LANES)
            target = job.out + (row * job.channels + first) * FLOAT_BYTES
            store(target, value * splat(_scale(job, row)) + bias, left)


@inner
def _add_weight_sums(
    job: Operands, entries: int, offsets: int, first_row: int, leaves: int, buffer: int, sums: int
) -> None:
    """Copy a chunk's partner rows to `buffer`, scaled and padded, then add their products with the taps to `sums`."""
    paired = pairing(job.source_channels, job.channels)
    lanes = padded(job.channels << paired)
    rows = job.source_channels >> paired
    stride = lanes * FLOAT_BYTES
    for leaf in range(leaves):
        row = first_row + leaf
        scale = splat(_scale(job, row))
        for first in range(0, lanes, LANES):
            channel = first >> paired
            value = load(job.partner + (row * job.channels + channel) * FLOAT_BYTES, job.channels - channel) * scale
            store(buffer + leaf * stride + first * FLOAT_BYTES, doubled(value) if paired else value, LANES)
    for tap in range(0, job.taps, LINE):
        offset = load_address(offsets + tap * ADDRESS_BYTES)
        first = int64(0)
        while first < lanes:
            vectors = panel_vectors(lanes - first)
            partner = buffer + first * FLOAT_BYTES
            channel = 0
            while channel < rows:
                target = sums + (tap * rows + channel) * stride + first * FLOAT_BYTES
                tile = (entries, offset, leaves, channel, partner, stride, target, rows * stride, paired)
                if vectors == 1 and rows - channel >= 4:
                    _weight_4x1(tile)
                    channel += 4
                elif vectors == 2 and rows - channel >= 2:
                    _weight_2x2(tile)
                    channel += 2
                elif vectors == 1:
                    _weight_1x1(tile)
                    channel += 1
                elif vectors == 2:
                    _weight_1x2(tile)
                    channel += 1
                else:
                    _weight_1x3(tile)
                    channel += 1
            first += vectors * LANES


@routine
def multiply_chunk(
    operands: int, entries: int, offsets: int, first_row: int, leaves: int, buffer: int, sums: int
) -> None:
    """Compute whichever products `operands` asks for, for as many `leaves` from `first_row` on.

    `buffer` holds `leaves + TILE_LEAVES + 1` rows of lanes, and `sums` is (taps, inputs or their pairs, lanes).
    """
    job = read_operands(operands)
    if job.out:
        _write_output(job, entries, offsets, first_row, leaves, buffer)
    if job.partner:
        _add_weight_sums(job, entries, offsets, first_row, leaves, buffer, sums)
