"""Which scans lie at a path, where that takes a look into DICOM headers."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from octnnunet.errors import InputError
from octnnunet.imaging.dicom.frames import frame_count, is_bystander, parsing, read_header, study_of
from octnnunet.imaging.files import (
    DICOM_ENDINGS,
    composed,
    dicom_files,
    find_images,
    is_dicom_file,
    parts_of,
    split_ending,
)


class _Glance(NamedTuple):
    path: Path
    study: tuple[str, str] | None
    frames: int
    """0 for a file that is no part of a scan."""


def _glances(paths: Iterable[Path]) -> Iterator[_Glance]:
    for path in paths:
        try:
            with parsing(path):
                header = read_header(path)
                glance = _Glance(path, study_of(header), 0 if is_bystander(header) else frame_count(header))
        except ValueError, OSError:
            glance = _Glance(path, None, 1)  # a slice, so that reading its scan tells what is wrong
        yield glance


def _case_name(path: Path) -> str:
    return composed(path.stem if path.suffix.lower() in DICOM_ENDINGS else path.name)


def _whole_scans(folder: Path) -> list[_Glance]:
    """Return the multi-frame files directly in a folder, or none if it is one of slices."""
    scans = []
    for glance in _glances(dicom_files(folder)):
        if glance.frames == 1 and glance.study:
            return []
        if glance.frames:
            scans.append(glance)
    return scans


def multiframe_files(folder: Path) -> dict[str, Path]:
    """Return the DICOM files directly in a folder that each hold a whole scan, by their name without the ending."""
    return {_case_name(scan.path): scan.path for scan in _whole_scans(folder)}


def _first_slice(paths: Iterable[Path]) -> _Glance | None:
    return next((glance for glance in _glances(paths) if glance.frames), None)


def _without_side_folders(found: dict[str, Path]) -> dict[str, Path]:
    """Leave out folders of reports and localisers, if the scan that they belong to is there too."""
    slices = {name: _first_slice(parts_of(path)) for name, path in found.items() if path.is_dir()}
    studies = {glance.study for glance in slices.values() if glance}
    side_folders = {
        name
        for name, first in slices.items()
        if first is None and all(glance.study in studies for glance in _glances(parts_of(found[name])))
    }
    return {name: path for name, path in found.items() if name not in side_folders}


def scans_at(source: Path, problems: list[str]) -> dict[str, Path]:
    """Return the scans at a path, by their name without the ending.

    Args:
        source: An image file, a multi-frame DICOM file, a folder with one DICOM scan, or a folder of any of these.
        problems: Receives a message for each name that several images have.

    Raises:
        InputError: There is no such path.
    """
    if not source.exists():
        raise InputError(f"{source} does not exist.")
    if not source.is_dir():
        name, ending = split_ending(source)
        if ending:
            return {name: source}
        return {_case_name(source): source} if is_dicom_file(source) else {}
    found = _without_side_folders(find_images(source, problems, dicom=True))
    if not any(dicom_files(source)) or (found and not _first_slice(dicom_files(source))):
        return found
    is_several_studies = len({scan.study for scan in _whole_scans(source)}) > 1
    if is_several_studies:
        return multiframe_files(source) | found
    return {composed(source.resolve().name): source} | found
