"""What the headers of a DICOM file say about each picture in it."""

import re
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
lazy import pydicom
lazy from pydicom import Dataset

MAX_FRAMES_IN_A_FILE = 1 << 16

_DEFERRED_BYTES = 1 << 12  # longer values, such as the pixels, stay on disk until they are needed
_PIXEL_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_LOCALISER_TYPES = {"LOCALIZER", "SCOUT", "TOPOGRAM", "PROJECTION IMAGE", "SCREEN SAVE"}
_OTHER_PERCENTAGE = re.compile(r"(?:asir(?:-?v)?|\b[ai]r|dose)\W*\d+ ?%|\d+ ?% ?(?:asir|dose)", re.IGNORECASE)
_PERCENTAGE = re.compile(r"(\d+(?:\.\d+)?) ?%")


@dataclass(frozen=True)
class Frame:
    """One picture: a whole file of a classic series, or a part of a multi-frame file.

    Attributes:
        path: The file.
        index: Its place in the file, from 0.
        name: What messages call it.
        study: The patient's ID and the study's UID.
        series: The series' UID.
        description: The series' description.
        shape: Rows, columns and samples a pixel.
        position: The first pixel's centre in the patient, in millimetres. None if the file does not say where it lies.
        steps: The millimetres from one column to the next, and from one row to the next, as the columns of (3, 2).
        slope: With `intercept`, it converts the stored values to real ones.
        intercept: See `slope`.
        times: Its moment in the heartbeat by each of several clocks, the most telling first. None where one is missing.
        contrast: Settings that the phases of one scan share, and other reconstructions or sequences do not.
    """

    path: Path
    index: int
    name: str
    study: tuple[str, str]
    series: str
    description: str
    shape: tuple[int, int, int]
    position: np.ndarray | None
    steps: np.ndarray
    slope: float
    intercept: float
    times: tuple[float | None, ...]
    contrast: tuple[str, ...]


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Name the file if it proves damaged during the block. pydicom parses each value only when it is asked for."""
    errors = pydicom.errors
    malformed = (errors.InvalidDicomError, errors.BytesLengthException, struct.error, zlib.error, EOFError)
    unexpected = (ValueError, TypeError, LookupError, AttributeError, RuntimeError, OverflowError)
    try:
        with pydicom.config.disable_value_validation():  # anonymisers often leave UIDs that break the standard
            yield
    except (*malformed, *unexpected, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise ValueError(f"{path.name} is damaged. Copy it again, or move it out") from None


def read_header(path: Path) -> Dataset:
    """Read a file, apart from its pixels. Call it, and use its result, while `parsing`."""
    header = pydicom.dcmread(path, defer_size=_DEFERRED_BYTES, force=True)  # old files have no preamble
    if "TransferSyntaxUID" not in header.file_meta:
        is_implicit, is_little_endian = header.original_encoding
        explicit = pydicom.uid.ExplicitVRLittleEndian if is_little_endian else pydicom.uid.ExplicitVRBigEndian
        header.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian if is_implicit else explicit
    return header


def study_of(header: Dataset) -> tuple[str, str]:
    """Return the patient's ID and the study's UID."""
    return str(header.get("PatientID", "")), str(header.get("StudyInstanceUID", ""))


def frame_count(header: Dataset) -> int:
    """Return the number of pictures in an image file."""
    return int(header.get("NumberOfFrames") or 1)


def is_bystander(header: Dataset) -> bool:
    """Tell whether a file is no part of any scan: a report, contours, a dose, a screenshot or a localiser."""
    kind = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID") or pydicom.uid.UID("")
    is_known = kind.type == "SOP Class"
    is_image = is_known and "Image Storage" in kind.name
    if not any(keyword in header for keyword in _PIXEL_KEYWORDS):
        is_past_its_kind = "SOPInstanceUID" in header or "DirectoryRecordSequence" in header
        if is_image or not is_past_its_kind:
            raise EOFError  # it was cut short, and may be the scan's last slice
        return True
    if is_known and not is_image:
        return True
    if _has_localiser_type(header.get("ImageType")):
        return True
    is_placed = "ImagePositionPatient" in header or "PerFrameFunctionalGroupsSequence" in header
    return "Secondary Capture" in kind.name and not is_placed


def _has_localiser_type(image_type: str | Sequence[str] | None) -> bool:
    words = [image_type] if isinstance(image_type, str) else image_type or []
    return any(word.strip().upper() in _LOCALISER_TYPES for word in words)


@cache
def _tag(keyword: str) -> int:
    return pydicom.tag.Tag(keyword)


def first_value(sources: Sequence[Dataset], *keywords: str) -> Any:
    """Return the first value that any of the sources has under any of the keywords, or None."""
    for keyword in keywords:
        tag = _tag(keyword)
        for source in sources:
            if tag in source.keys() and not source[tag].is_empty:  # noqa: SIM118 (several times as quick)
                return source[tag].value
    return None


def _number(sources: Sequence[Dataset], *keywords: str) -> float | None:
    value = first_value(sources, *keywords)
    return None if value is None else float(value)


def _macros(group: Dataset) -> list[Dataset]:
    """Return the parts of a functional group. Private ones may repeat a field with another meaning."""
    elements = [group[tag] for tag in group.keys() if not tag.is_private]  # noqa: SIM118
    return [element.value[0] for element in elements if element.VR == "SQ" and element.value]


def _percentage_in(text: Any) -> float | None:
    """Find the phase in a description such as "CorCTA 0.75 BestDiast 70 %", but not the strength in "ASIR 40%"."""
    found = _PERCENTAGE.findall(_OTHER_PERCENTAGE.sub("", str(text or "")))
    return float(found[0]) if len(found) == 1 else None


def _times(sources: Sequence[Dataset]) -> tuple[float | None, ...]:
    percentage = _number(sources, "NominalPercentageOfCardiacPhase")
    texts = [
        first_value(sources, keyword) if percentage is None else ""
        for keyword in ("ImageComments", "SeriesDescription")
    ]
    return (
        percentage,
        _number(sources, "NominalCardiacTriggerDelayTime", "TriggerTime"),
        _number(sources, "TemporalPositionIndex", "TemporalPositionIdentifier"),
        *map(_percentage_in, texts),
    )


def placement(own: Sequence[Dataset], common: Sequence[Dataset], index: int) -> tuple[np.ndarray | None, np.ndarray]:
    """Return a frame's `position` and `steps`, from its own functional groups and from what all frames share."""
    sources = [*own, *common]
    position = first_value(sources, "ImagePositionPatient")
    cosines = first_value(sources, "ImageOrientationPatient")
    spacing = first_value(sources, "PixelSpacing")
    if position is None or cosines is None or spacing is None:
        return None, np.zeros((3, 2))
    axes = np.array(cosines, float).reshape(2, 3).T
    row_spacing, column_spacing = map(float, spacing)
    point = np.array(position, float).reshape(3)
    normal = np.cross(*axes.T)
    is_finite = np.isfinite([*point, *normal, row_spacing, column_spacing]).all()
    if not is_finite or not normal.any() or min(row_spacing, column_spacing) <= 0:
        return None, np.zeros((3, 2))
    if index and first_value(own, "ImagePositionPatient") is None:  # as in nuclear medicine, only the first is given
        point += index * (_number(sources, "SpacingBetweenSlices") or 0) * normal
    return point, axes / np.linalg.norm(axes, axis=0) * [column_spacing, row_spacing]


def frame_sources(header: Dataset) -> Iterator[tuple[list[Dataset], list[Dataset]]]:
    """Yield, for each picture in a file, its own functional groups and what all share. Call it while `parsing`."""
    count = frame_count(header)
    groups = header.get("PerFrameFunctionalGroupsSequence")
    if not 0 < count <= MAX_FRAMES_IN_A_FILE or (groups and len(groups) != count):
        raise ValueError
    common = [macro for group in header.get("SharedFunctionalGroupsSequence") or [] for macro in _macros(group)]
    common += [header, *header.get("DetectorInformationSequence", [])[:1]]
    for index in range(count):
        yield _macros(groups[index]) if groups else [], common


def frames_in(header: Dataset, path: Path) -> list[Frame]:
    """Describe the pictures in an image file. Call it while `parsing`."""
    count = frame_count(header)
    frames = []
    for index, (own, common) in enumerate(frame_sources(header)):
        sources = [*own, *common]
        if _has_localiser_type(first_value(sources, "FrameType")):
            continue
        position, steps = placement(own, common, index)
        frame = Frame(
            path=path,
            index=index,
            name=f"frame {index + 1} of {path.name}" if count > 1 else path.name,
            study=study_of(header),
            series=str(header.get("SeriesInstanceUID", "")),
            description=str(header.get("SeriesDescription") or ""),
            shape=(int(header.Rows), int(header.Columns), int(header.get("SamplesPerPixel") or 1)),
            position=position,
            steps=steps,
            slope=_number(sources, "RescaleSlope") or 1,
            intercept=_number(sources, "RescaleIntercept") or 0,
            times=_times(sources),
            contrast=(
                str(first_value(sources, "ConvolutionKernel")),
                str(first_value(sources, "EchoTime", "EffectiveEchoTime")),
            ),
        )
        frames.append(frame)
    return frames
