"""The formats that a mask can be written in."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import SimpleITK as sitk

from octnnunet.data.description import Description
from octnnunet.errors import InputError
from octnnunet.imaging.dicom_seg import check_dicom_seg_extra, write_dicom_seg
from octnnunet.imaging.files import SLICER, is_dicom_file, split_ending
from octnnunet.imaging.formats import staged_image
from octnnunet.imaging.slicer import write_slicer
from octnnunet.runtime.atomic import atomic_path

DICOM_SEG = ".dcm"
MASK_ENDINGS = (".nii.gz", ".nii", ".nrrd", ".mha", SLICER, DICOM_SEG)


def mask_ending(path: Path) -> str:
    """Return the ending that gives a mask's format, in lower case. It is empty for what can only be a folder."""
    is_dicom = path.suffix.lower() == DICOM_SEG and not path.is_dir()
    return DICOM_SEG if is_dicom else split_ending(path)[1]


def ending_for(mask_format: str) -> str:
    """Return the ending of a format that a user names, such as "seg.nrrd"."""
    ending = "." + mask_format.lower().lstrip(".")
    if ending not in MASK_ENDINGS:
        known = ", ".join(known.lstrip(".") for known in MASK_ENDINGS)
        raise InputError(f"A mask cannot be written as '{mask_format}'. The formats are: {known}.")
    return ending


def check_source(mask: Path, scan: Path) -> None:
    """Refuse a DICOM-SEG that could not be made, without reading its scan."""
    if mask_ending(mask) != DICOM_SEG:
        return
    if not scan.is_dir() and not is_dicom_file(scan):
        raise InputError(f"{scan} is not DICOM, and a DICOM-SEG must refer to its scan's series. Use seg.nrrd.")
    check_dicom_seg_extra()


def check_frames(mask: Path, scan: Path, frame_count: int) -> None:
    """Refuse a cine in a format that holds one 3D mask."""
    ending = mask_ending(mask)
    if frame_count > 1 and ending in (SLICER, DICOM_SEG):
        raise InputError(f"{scan} has {frame_count} frames, and a {ending} mask holds one. Use .nii.gz or .nrrd.")


def _names_by_value(description: Description) -> dict[int, str]:
    """A value that only regions hold has no name, so its number stands in."""
    named = {value: name for name, value in description.labels.items() if isinstance(value, int)}
    return {value: named.get(value, str(value)) for value in description.label_values}


@contextmanager
def staged_mask(mask: Path, image: sitk.Image, description: Description, scan: Path) -> Iterator[Path]:
    """Write a scan's label image under a hidden name, and yield that file. It becomes `mask` if the block succeeds."""
    ending = mask_ending(mask)
    if ending not in (SLICER, DICOM_SEG):
        with staged_image(mask, image) as staged:
            yield staged
        return
    with atomic_path(mask, ending) as staged:
        if ending == SLICER:
            write_slicer(staged, image, _names_by_value(description))
        else:
            write_dicom_seg(staged, image, _names_by_value(description), scan)
        yield staged
