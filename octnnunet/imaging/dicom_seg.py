"""Writing masks as DICOM-SEG that refer to their scans' series. It needs the extra `dicom-seg`."""

import warnings
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import SimpleITK as sitk
lazy import highdicom as hd
lazy import pydicom
lazy from pydicom import Dataset
lazy from pydicom.sr.codedict import codes
lazy from pydicom.sr.coding import Code

from octnnunet import __version__
from octnnunet.errors import InputError
from octnnunet.imaging.dicom.frames import Frame, frame_count
from octnnunet.imaging.dicom.reading import grid_of, read_stack
from octnnunet.imaging.dicom.segmentation_reading import LABEL_VALUES, PRIVATE_CREATOR, PRIVATE_GROUP, SLICES
from octnnunet.imaging.dicom.stacks import Stack
from octnnunet.imaging.files import is_dicom_file, parts_of
from octnnunet.imaging.geometry import Geometry, Placement, as_oriented
from octnnunet.imaging.matching import on_grid
from octnnunet.imaging.segments import segment_colour
from octnnunet.runtime.atomic import atomic_path

MAX_NAME_LENGTH = 64
FIRST_SERIES_NUMBER = 9000  # after the scanner's own series

# The standard requires these, if only empty, and anonymisers remove them.
_MAY_BE_EMPTY = (
    "PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate",
    "StudyTime", "SliceThickness",
)  # fmt: skip
_ABBREVIATIONS = {
    "lv": "left ventricle",
    "rv": "right ventricle",
    "la": "left atrium",
    "ra": "right atrium",
    "myo": "myocardium",
}


def check_dicom_seg_extra() -> None:
    """Raise an `InputError` that says what to install, unless a DICOM-SEG can be written."""
    if find_spec("highdicom") is None:
        raise InputError(
            "Writing DICOM-SEG needs highdicom. Install it with: pip install 'octnnunet[dicom-seg]'. "
            "If that fails for want of a C++ compiler, this is enough: pip install --no-deps highdicom"
        )


def _anatomy(name: str) -> Code:
    """Return the standard's code for a structure of this name, or else that for tissue."""
    plain = name.replace("_", " ").casefold()
    plain = _ABBREVIATIONS.get(plain, plain)
    known = codes.cid7151.concepts.values()
    return next((code for code in known if code.meaning.casefold() == plain), codes.SCT.Tissue)


def _describe(number: int, name: str) -> hd.seg.SegmentDescription:
    if len(name) > MAX_NAME_LENGTH or "\\" in name or not name.isprintable():
        raise InputError(f"DICOM cannot name a segment '{name}': it takes {MAX_NAME_LENGTH} letters, and no backslash.")
    algorithm = hd.AlgorithmIdentificationSequence("octnnunet", codes.cid7162.ArtificialIntelligence, __version__)
    return hd.seg.SegmentDescription(
        segment_number=number,
        segment_label=name,
        segmented_property_category=codes.SCT.AnatomicalStructure,
        segmented_property_type=_anatomy(name),
        algorithm_type="AUTOMATIC",
        algorithm_identification=algorithm,
        display_color=hd.color.CIELabColor.from_rgb(*(255 * part for part in segment_colour(number - 1))),
    )


def _segment_numbers(mask: sitk.Image, values: Sequence[int], grid: Geometry, source: Path) -> np.ndarray:
    """Return a mask as (slices, rows, columns) of the files that it was predicted from, with its labels counted."""
    oriented = as_oriented(grid.apply_to(sitk.Image(grid.size, sitk.sitkUInt8)), is_mask=True)
    place = Placement(source, grid, Geometry.of(oriented))
    number_of = np.zeros(max(values) + 1, np.uint8)
    number_of[values] = range(1, len(values) + 1)
    return sitk.GetArrayFromImage(place.as_stored(number_of[on_grid(mask, Path("The mask"), place)]))


def _as_sources(headers: Sequence[Dataset]) -> tuple[list[Dataset], list[Dataset]]:
    """Complete the headers, and split them into those that highdicom takes for one image, and the others."""
    first = headers[0]
    frame_of_reference = first.get("FrameOfReferenceUID") or pydicom.uid.generate_uid(None)
    for header in headers:
        header.decode()  # the segmentation is in UTF-8, whatever they are in
        header.FrameOfReferenceUID = header.get("FrameOfReferenceUID") or frame_of_reference
        for keyword in _MAY_BE_EMPTY:
            header.setdefault(keyword)
    if frame_count(first) > 1:
        return [first], list(headers[1:])
    same = [header for header in headers if header.SeriesInstanceUID == first.SeriesInstanceUID]
    return same, [header for header in headers if header.SeriesInstanceUID != first.SeriesInstanceUID]


def _refer_to_frames(segmentation: Dataset, frames: Sequence[Frame], headers: Mapping[Path, Dataset]) -> None:
    """Make each frame refer to its own source. highdicom would name those of other phases too, or of one series."""
    positions = np.array([frame.position for frame in frames])
    purpose = hd.sr.CodedConcept.from_code(codes.cid7202.SourceImageForImageProcessingOperation)
    operation = hd.sr.CodedConcept.from_code(codes.cid7203.SegmentationImageDerivation)
    for group in segmentation.PerFrameFunctionalGroupsSequence:
        position = np.array(group.PlanePositionSequence[0].ImagePositionPatient, float)
        frame = frames[np.linalg.norm(positions - position, axis=1).argmin()]
        header = headers[frame.path]
        reference = Dataset()
        reference.ReferencedSOPClassUID = header.SOPClassUID
        reference.ReferencedSOPInstanceUID = header.SOPInstanceUID
        if frame_count(header) > 1:
            reference.ReferencedFrameNumber = frame.index + 1
        reference.SpatialLocationsPreserved = "YES"
        reference.PurposeOfReferenceCodeSequence = [purpose]
        derivation = Dataset()
        derivation.DerivationCodeSequence = [operation]
        derivation.SourceImageSequence = [reference]
        group.DerivationImageSequence = [derivation]


def _share_layout(sources: Sequence[Dataset], grid: Geometry) -> None:
    """Give the sources the grid's orientation and spacing. highdicom copies them, and wants them shared and equal."""
    orientation = hd.PlaneOrientationSequence("PATIENT", grid.axes[:, :2].T.ravel().tolist())
    distance = abs(float(np.cross(*grid.axes[:, :2].T) @ grid.affine[:, 2]))
    measures = hd.PixelMeasuresSequence(grid.spacing[1::-1], distance, distance)
    for header in sources:
        if "PerFrameFunctionalGroupsSequence" in header:
            shared = Dataset()
            shared.PlaneOrientationSequence = orientation
            shared.PixelMeasuresSequence = measures
            header.SharedFunctionalGroupsSequence = [shared]
        else:
            header.update(orientation[0])
            header.update(measures[0])


def _segmentation(
    numbers: np.ndarray, names: Sequence[str], stack: Stack, headers: Mapping[Path, Dataset], phase: int
) -> Dataset:
    frames = [frame for [frame] in stack.slices]
    sources, further_sources = _as_sources([headers[path] for path in dict.fromkeys(frame.path for frame in frames)])
    _share_layout(sources + further_sources, grid_of(stack))
    positions = np.array([frame.position for frame in frames])
    segmentation = hd.seg.Segmentation(
        source_images=sources,
        further_source_images=further_sources or None,
        pixel_array=numbers,
        segmentation_type="BINARY",  # which every viewer reads
        segment_descriptions=[_describe(number, name) for number, name in enumerate(names, start=1)],
        plane_positions=[hd.PlanePositionSequence("PATIENT", position.tolist()) for position in positions],
        series_instance_uid=pydicom.uid.generate_uid(None),
        sop_instance_uid=pydicom.uid.generate_uid(None),
        series_number=FIRST_SERIES_NUMBER + phase,
        instance_number=1,
        series_description="octnnunet automatic segmentation",
        content_label="AUTOMATIC",
        manufacturer="octnnunet",
        manufacturer_model_name="octnnunet",
        software_versions=__version__,
        device_serial_number="1",
        specific_character_set="ISO_IR 192",
    )
    _refer_to_frames(segmentation, frames, headers)
    block = segmentation.private_block(PRIVATE_GROUP, PRIVATE_CREATOR, create=True)
    block.add_new(SLICES, "FD", [float(len(frames)), *positions[0].tolist(), *positions[-1].tolist()])
    return segmentation


def write_dicom_seg(
    path: Path, mask: sitk.Image, names: Mapping[int, str], source: Path, phase: int | None = None
) -> None:
    """Write a mask as a binary DICOM-SEG in its scan's study, with every segment marked as automatic.

    Args:
        path: The file, which is written atomically.
        mask: A 3D label map on the scan's grid.
        names: The name of each of its values. The background's is ignored.
        source: The scan's DICOM folder or file.
        phase: For a scan of several cardiac phases, the index of the one that the mask is of.

    Raises:
        InputError: highdicom is missing, the scan is not DICOM or lacks what a reference needs, or the mask is not one
            3D mask on its grid.
    """
    check_dicom_seg_extra()
    if not source.is_dir() and not is_dicom_file(source):
        raise InputError(f"{source} is not DICOM, and a DICOM-SEG must refer to its scan's series.")
    values = sorted(names.keys() - {0})
    try:
        stack, headers = read_stack(parts_of(source))
        if mask.GetDimension() != 3 or (phase is None and len(stack.slices[0]) > 1):
            raise ValueError("it has several cardiac phases, and a DICOM-SEG holds one")
        stack = stack._replace(slices=[[phases[phase or 0]] for phases in stack.slices])
        numbers = _segment_numbers(mask, values, grid_of(stack), source)
        with warnings.catch_warnings(action="ignore"):  # of the scanner's values that break the standard
            segmentation = _segmentation(numbers, [names[value] for value in values], stack, headers, phase or 0)
    except (ValueError, AttributeError) as error:
        raise InputError(f"No DICOM-SEG can be made for {source}: {str(error).rstrip('.')}.") from None
    segmentation.private_block(PRIVATE_GROUP, PRIVATE_CREATOR).add_new(LABEL_VALUES, "US", values)
    with atomic_path(path) as hidden:
        segmentation.save_as(hidden)
