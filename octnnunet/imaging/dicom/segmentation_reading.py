"""A DICOM-SEG as an image with named segments. Its frames come in any order, and empty ones are often left out."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk
lazy from pydicom import Dataset

from octnnunet.imaging.dicom.frames import first_value, frame_sources, parsing, placement, read_header
from octnnunet.imaging.dicom.pixels import stored_pixels
from octnnunet.imaging.dicom.stacks import ROUNDING_TOLERANCE, SAME_HEIGHT, STEP_TOLERANCE
from octnnunet.imaging.geometry import Geometry
from octnnunet.imaging.integrity import SizeCheck
from octnnunet.imaging.segments import Segment
from octnnunet.imaging.shear import check_axes, is_sheared, without_shear

# What the standard has no place for, in a private block of the files that we write. Other programs need none of it.
PRIVATE_GROUP = 0x0063
PRIVATE_CREATOR = "octnnunet 1"
LABEL_VALUES = 0x01  # the label value of each segment in turn
SLICES = 0x02  # the number of the scan's slices, the first one's position, and the last one's


class _Frames(NamedTuple):
    """Each frame's position and segment number, the steps within the frames, and the stated distance between them."""

    positions: np.ndarray
    segments: list[int]
    steps: np.ndarray
    distance: float

    @property
    def normal(self) -> np.ndarray:
        normal = np.cross(*self.steps.T)
        return normal / np.linalg.norm(normal)


def _private(header: Dataset, element: int, dtype: str) -> np.ndarray:
    """Read one of our private elements, which is empty in other programs' files."""
    if PRIVATE_CREATOR not in header.private_creators(PRIVATE_GROUP):
        return np.array([])
    value = header.private_block(PRIVATE_GROUP, PRIVATE_CREATOR)[element].value
    return np.frombuffer(value, dtype) if isinstance(value, bytes) else np.array(value, dtype, ndmin=1)


def is_as_predicted(path: Path) -> bool:
    """Tell whether a readable DICOM-SEG is one of ours. An editor makes a new file, without our private block."""
    with parsing(path):
        return _private(read_header(path), LABEL_VALUES, "<u2").size > 0


def _frames_of(header: Dataset) -> _Frames | None:
    """Describe a file's frames, or return None unless all are placed in the patient, and parallel."""
    sources = list(frame_sources(header))
    places = [placement(own, common, index) for index, (own, common) in enumerate(sources)]
    steps = places[0][1]
    if any(position is None or np.abs(other - steps).max() > ROUNDING_TOLERANCE for position, other in places):
        return None
    segments = [int(first_value([*own, *common], "ReferencedSegmentNumber") or 0) for own, common in sources]
    distance = first_value([*sources[0][0], *sources[0][1]], "SpacingBetweenSlices", "SliceThickness")
    return _Frames(np.array([position for position, _ in places]), segments, steps, abs(float(distance or 0)))


def _numbers_on(heights: np.ndarray, distance: float) -> np.ndarray | None:
    """Count the slices from the lowest height to each, or return None if they do not lie at multiples of a distance."""
    if not distance > SAME_HEIGHT:
        return None
    exact = (heights - heights.min()) / distance
    return exact.round().astype(int) if np.abs(exact - exact.round()).max() <= STEP_TOLERANCE else None


def _slice_distances(frames: _Frames, heights: np.ndarray, drawn_on: Geometry | None) -> list[float]:
    """Return the distances that the slices may have, the most trustworthy first."""
    gaps = np.diff(np.sort(heights))
    gaps = gaps[gaps > SAME_HEIGHT]
    distances = [frames.distance]
    if gaps.size:
        distances.append(gaps.sum() / np.round(gaps / gaps.min()).sum())
    if drawn_on:
        distances.insert(0, np.abs(frames.normal @ (drawn_on.acquired() or drawn_on).affine[:, :3]).max())
    return distances


def _lay_out(header: Dataset, frames: _Frames, drawn_on: Geometry | None) -> tuple[Geometry, np.ndarray]:
    """Return the grid from the lowest slice to the highest, and each frame's slice on it."""
    with parsing(Path(header.filename)):
        recorded = _private(header, SLICES, "<f8")
        positions = np.concatenate([frames.positions, recorded[1:].reshape(-1, 3)])
    heights = positions @ frames.normal
    distances = _slice_distances(frames, heights, drawn_on)
    if recorded.size and recorded[0] > 1:
        distances.insert(0, np.ptp(heights) / (recorded[0] - 1))
    for distance in distances:
        numbers = _numbers_on(heights, distance)
        if numbers is not None:
            break
    else:
        raise ValueError("its frames are not evenly spaced, or do not say how far apart slices are. Export it again")

    origin = positions[numbers.argmin()]
    last = numbers.max()
    step = (positions[numbers.argmax()] - origin) / last if last else frames.normal * distance
    steps = np.column_stack([frames.steps, step])
    check_axes(steps)
    if np.abs(np.linalg.solve(steps, (positions - origin - np.outer(numbers, step)).T)).max() > 0.5:
        raise ValueError("its frames do not lie on one grid. Export it again")
    if not is_sheared(steps):
        steps[:, 2] = without_shear(steps)[:, 2]
    grid = Geometry.from_steps((header.Columns, header.Rows, int(last) + 1), steps, origin)
    return grid, numbers[: len(frames.positions)]


class _Planes:
    """A file's frames. Bits are unpacked a frame at a time, since a hundred segments would take gigabytes."""

    def __init__(self, header: Dataset) -> None:
        self._shape = (header.Rows, header.Columns)
        self._is_packed = header.BitsAllocated == 1 and not header.file_meta.TransferSyntaxUID.is_compressed
        self._pixels = np.frombuffer(header.PixelData, np.uint8) if self._is_packed else stored_pixels(header)

    def __getitem__(self, index: int) -> np.ndarray:
        if not self._is_packed:
            return self._pixels[index]
        size = self._shape[0] * self._shape[1]
        byte, bit = divmod(index * size, 8)
        bits = np.unpackbits(self._pixels[byte : byte + size // 8 + 2], bitorder="little")
        return bits[bit : bit + size].reshape(self._shape)


def _draw(header: Dataset, frames: _Frames, slices: Sequence[int], grid: Geometry) -> tuple[list[np.ndarray], dict]:
    """Return layers of segment numbers, as few as the overlaps allow, and the layer of each segment."""
    planes = _Planes(header)
    dtype = np.min_scalar_type(max(item.SegmentNumber for item in header.SegmentSequence))
    layers = [np.zeros(grid.size[::-1], dtype)]
    if header.SegmentationType == "LABELMAP":
        for index, number in enumerate(slices):
            layers[0][number] = planes[index]
        return layers, {}

    threshold = header.MaximumFractionalValue / 2 if header.SegmentationType == "FRACTIONAL" else 0
    indices_by_segment = defaultdict(list)
    for index, segment in enumerate(frames.segments):
        indices_by_segment[segment].append(index)
    layer_of = {}
    for segment, indices in indices_by_segment.items():
        masks = [(slices[index], planes[index] > threshold) for index in indices]
        is_free = [not any(layer[number][mask].any() for number, mask in masks) for layer in layers]
        if not any(is_free):
            layers.append(np.zeros_like(layers[0]))
        layer_of[segment] = [*is_free, True].index(True)
        for number, mask in masks:
            layers[layer_of[segment]][number][mask] = segment
    return layers, layer_of


def _segments(header: Dataset, layer_of: dict[int, int]) -> list[Segment]:
    items = [item for item in header.SegmentSequence if item.SegmentNumber]  # 0 is a label map's background
    values = _private(header, LABEL_VALUES, "<u2").tolist()
    if len(values) != len(items):
        values = [None] * len(items)
    segments = []
    for item, value in zip(items, values, strict=True):
        number = int(item.SegmentNumber)
        name = str(item.get("SegmentLabel") or f"Segment_{number}")
        segments.append(Segment(name, layer_of.get(number, 0), number, value))
    return segments


def read_segmentation(path: Path, check_size: SizeCheck, drawn_on: Geometry | None = None) -> sitk.Image:
    """Read a binary, fractional or label map DICOM-SEG as `segments_of` expects it. A fraction counts above a half.

    Args:
        path: The file.
        check_size: Called before any voxel is read.
        drawn_on: The grid of its scan, if that is known.

    Raises:
        ValueError: It is damaged, or its frames do not form one volume.
    """
    with parsing(path):
        header = read_header(path)
        frames = _frames_of(header)
    if frames is None:
        raise ValueError("its frames lack their place in the patient, or are not parallel. Export it again")
    grid, slices = _lay_out(header, frames, drawn_on)
    if len(set(zip(frames.segments, slices.tolist(), strict=True))) < len(slices):
        raise ValueError("it has several frames of one segment on one slice. Export each cardiac phase on its own")
    check_size(grid.size, 1)
    with parsing(path):
        layers, layer_of = _draw(header, frames, slices.tolist(), grid)
        segments = _segments(header, layer_of)
    image = sitk.GetImageFromArray(np.stack(layers, axis=-1) if len(layers) > 1 else layers[0])
    for index, segment in enumerate(segments):
        for key, text in segment.fields(index).items():
            image.SetMetaData(key, text)
    return grid.apply_to(image)
