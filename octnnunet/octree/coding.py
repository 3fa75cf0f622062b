"""Lossless compression of a finely split volume with at most 65,536 distinct values.

Each voxel becomes its value's rank, and each rank its difference from the seven voxels before it. Those differences
are small, and zero inside a wide leaf.
"""

import math

import numpy as np

from octnnunet.octree.jit import int64, kernel

RANKS = 1 << 16


def pack(array: np.ndarray) -> np.ndarray:
    """Compress an array's bytes into one Zstandard frame with a checksum, as uint8."""
    from compression import zstd  # absent before Python 3.14, where all but storing trees must still work

    options: dict[int, int] = {
        zstd.CompressionParameter.compression_level: 1,
        zstd.CompressionParameter.checksum_flag: 1,
    }
    return np.frombuffer(zstd.compress(np.ascontiguousarray(array).data, options=options), np.uint8)


def unpack(packed: np.ndarray, size: int) -> np.ndarray:
    """Restore the `size` bytes that `pack` was given.

    Raises:
        ValueError: The frame is damaged, or holds another number of bytes.
    """
    from compression import zstd  # absent before Python 3.14

    frame = np.ascontiguousarray(packed).data
    decompressor = zstd.ZstdDecompressor()
    try:
        if zstd.get_frame_info(frame).decompressed_size != size:
            raise ValueError(f"one of its arrays does not hold {size} bytes")
        content = decompressor.decompress(frame, max_length=size)
    except zstd.ZstdError as error:
        raise ValueError(error) from None
    if not decompressor.eof or len(content) != size:  # the checksum is verified only at the frame's end
        raise ValueError("one of its arrays is incomplete")
    return np.frombuffer(content, np.uint8)


def ranked(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rank the distinct values of an 8-bit or 16-bit array.

    Returns:
        The *palette*, which is those values in order, and a table from each value's bits to its rank.
    """
    bits = values.view(f"u{values.itemsize}")
    present = np.zeros(RANKS, bool)
    present[bits] = True
    patterns = np.flatnonzero(present).astype(bits.dtype)
    patterns = patterns[patterns.view(values.dtype).argsort(kind="stable")]
    ranks = np.zeros(RANKS, np.uint16)
    ranks[patterns] = np.arange(len(patterns))
    return patterns.view(values.dtype), ranks


@kernel
def _difference(bits: np.ndarray, ranks: np.ndarray, plane: np.ndarray, line: np.ndarray, out: np.ndarray) -> None:
    """Difference the ranks along each axis in turn, modulo 2¹⁶, and write the low and high bytes to `out`.

    `plane` keeps the ranks of the plane before, and `line` the differences along z of the line before.
    """
    depth, height, width = bits.shape
    for z in range(depth):
        for y in range(height):
            before = 0
            for x in range(width):
                rank = ranks[bits[z, y, x]]
                along_z = rank - plane[y, x]
                along_y = int64(along_z - line[x]) if y else int64(along_z)
                change = int64(np.int16(along_y - before))
                plane[y, x] = rank
                line[x] = along_z
                before = along_y
                folded = (change << 1) ^ (change >> 15)  # zigzag: 0, -1, 1, -2 become 0, 1, 2, 3
                out[0, z, y, x] = folded
                out[1, z, y, x] = folded >> 8


@kernel
def _accumulate(changes: np.ndarray, palette: np.ndarray, plane: np.ndarray, line: np.ndarray, out: np.ndarray) -> None:
    """Undo `_difference`, and write each rank's value to `out`."""
    depth, height, width = out.shape
    for z in range(depth):
        for y in range(height):
            along_y = 0
            for x in range(width):
                folded = int64(changes[0, z, y, x]) | int64(changes[1, z, y, x]) << 8
                along_y += (folded >> 1) ^ -(folded & 1)
                line[x] = along_y + int64(line[x]) if y else along_y
                plane[y, x] += line[x]
                out[z, y, x] = palette[plane[y, x]]


def _memory(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Make the `plane` and `line` that the kernels start from."""
    _, height, width = shape
    return np.zeros((height, width), np.uint16), np.zeros(width, np.uint16)


def encode(bits: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Compress a (planes, H, W) volume, given as its values' bits in uint16, with the table from `ranked`."""
    plane, line = _memory(bits.shape)
    changes = np.empty((2, *bits.shape), np.uint8)
    _difference(bits, ranks, plane, line, changes)
    return pack(changes)


def decode(packed: np.ndarray, palette: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
    """Restore the (planes, H, W) volume that `encode` compressed, in float32."""
    changes = unpack(packed, 2 * math.prod(shape)).reshape(2, *shape)
    # Padded, so that no rank can lead outside it.
    full_palette = np.pad(palette.astype(np.float32), (0, RANKS - len(palette)))
    plane, line = _memory(shape)
    volume = np.empty(shape, np.float32)
    _accumulate(changes, full_palette, plane, line, volume)
    return volume
