"""Checks for damage that ITK reads without complaint, or explains badly."""

import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import SimpleITK as sitk
from isal import isal_zlib

from octnnunet.imaging.files import parts_of

CHUNK = 1 << 20  # bytes read at a time
UNRECOGNISED = "it is damaged, or not in the format that its name says"
SizeCheck = Callable[[Sequence[int], int], None]
"""A reader calls it with an image's size and its components a voxel, before any voxel is read."""


def check_metaimage(path: Path, header: sitk.ImageFileReader) -> None:
    """Check the voxels' length. ITK keeps whatever a damaged stream inflates to, and misreports a short one.

    Raises:
        EOFError: The file ends early.
        isal_zlib.error: Its compressed stream is damaged.
    """
    voxel_bytes = sitk.Image([1, 1], header.GetPixelID()).GetSizeOfPixelComponent()
    image_bytes = math.prod(header.GetSize()) * voxel_bytes
    with path.open("rb") as file:
        beginning = file.read(CHUNK)
    last_line = re.search(rb"ElementDataFile *= *(.*)\n", beginning)
    if last_line is None:
        return
    if re.search(rb"^LIST|%", last_line[1]):  # a file for each slice
        return
    header_text = beginning[: last_line.end()]
    data_file = parts_of(path)[-1]
    start = len(header_text) if data_file == path else 0
    if re.search(rb"CompressedData *= *[Tt1]", header_text):
        is_whole = _inflates_to(data_file, start, image_bytes)
    else:
        is_whole = data_file.stat().st_size - start >= image_bytes
    if not is_whole:
        raise EOFError(f"{data_file.name} ends before its last voxel. Copy it again")


def _inflates_to(path: Path, start: int, expected_bytes: int) -> bool:
    """Tell whether the stream at `start` is complete, and holds at least `expected_bytes`."""
    stream = isal_zlib.decompressobj(32 + isal_zlib.MAX_WBITS)  # 32: with either zlib's header or gzip's
    inflated_bytes = 0
    with path.open("rb") as file:
        file.seek(start)
        while chunk := file.read(CHUNK // 16):  # small, because it may inflate a thousandfold
            inflated_bytes += len(stream.decompress(chunk))
    return stream.eof and inflated_bytes >= expected_bytes
