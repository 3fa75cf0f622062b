"""Finding images in a folder, and naming their cases."""

import re
import struct
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

lazy from pydicom.errors import BytesLengthException
lazy from pydicom.filereader import read_file_meta_info
lazy from pydicom.misc import is_dicom

from octnnunet.errors import InputError, raise_all
from octnnunet.runtime.digests import digest

SLICER = ".seg.nrrd"
ENDINGS = (".nii.gz", ".nii", SLICER, ".nrrd", ".nhdr", ".mha", ".mhd")
DICOM_ENDINGS = (".dcm", ".ima")
WRITTEN_AS = {"": ".nii.gz", SLICER: ".nrrd", ".nhdr": ".nrrd", ".mhd": ".mha"}
"""A mask's ending where it is not its scan's. A mask is one plain file, so that it can be written atomically."""

_SEGMENTATION_CLASSES = ("1.2.840.10008.5.1.4.1.1.66.4", "1.2.840.10008.5.1.4.1.1.66.7")  # of bits, and a label map
_DATA_FILE_LINE = re.compile(r"^(?:ElementDataFile *=|data ?file:) *(.*\S)", re.MULTILINE)  # in .mhd or .nhdr
_HEADER_END = re.compile(rb"\ANRRD(?s:.*?)\n\r?\n|ElementDataFile.*")
_MAX_HEADER_LENGTH = 1 << 20


class ImageListing(NamedTuple):
    """The images in a folder.

    Attributes:
        folder: The folder.
        files: Each image, by its name without the ending.
        ambiguous: The names that several images have. They are not in `files`.
    """

    folder: Path
    files: dict[str, Path]
    ambiguous: set[str]


def composed(name: str) -> str:
    """Spell each accented letter as one character. macOS stores it as two, and other systems as one."""
    return unicodedata.normalize("NFC", name)


def split_ending(path: Path) -> tuple[str, str]:
    """Split a file's name into its stem and its image ending, which is in lower case, and empty for other files.

    >>> split_ending(Path("scans/p1.NII.GZ"))
    ('p1', '.nii.gz')
    """
    for ending in ENDINGS:
        if path.name.lower().endswith(ending):
            return composed(path.name[: -len(ending)]), ending
    return composed(path.name), ""


def mask_name(case: str, scan: Path) -> str:
    """Return the file name of a case's mask, which has its scan's format where possible."""
    _, ending = split_ending(scan)
    return case + WRITTEN_AS.get(ending, ending)


def visible(folder: Path) -> list[Path]:
    """List a folder in order, without hidden files and the folder that macOS adds to archives."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith(".") and path.name != "__MACOSX")


def is_dicom_file(path: Path) -> bool:
    """Tell by its ending or its content whether a file is DICOM."""
    if path.suffix.lower() in DICOM_ENDINGS:
        return True
    _, image_ending = split_ending(path)
    if image_ending or path.name.upper() == "DICOMDIR" or not path.is_file():
        return False
    return is_dicom(path)


def is_dicom_segmentation(path: Path) -> bool:
    """Tell whether a file is a DICOM-SEG."""
    with suppress(OSError, ValueError, EOFError, NotImplementedError, struct.error):
        if is_dicom_file(path) and is_dicom(path):
            with suppress(BytesLengthException):
                return read_file_meta_info(path).get("MediaStorageSOPClassUID") in _SEGMENTATION_CLASSES
    return False


def mask_stem(path: Path) -> str:
    """Return a mask's name without its ending, which may also be that of DICOM.

    >>> mask_stem(Path("masks/p1.seg.dcm"))
    'p1'
    """
    stem, ending = split_ending(path)
    return stem if ending else re.sub(r"(?<=.)(\.seg)?\.(dcm|ima)$", "", stem, flags=re.IGNORECASE)


def dicom_files(folder: Path) -> Iterator[Path]:
    """Yield the DICOM files directly in a folder."""
    return filter(is_dicom_file, visible(folder))


def dicom_folders(folder: Path) -> Iterator[Path]:
    """Yield the folder, and those below it, that hold DICOM files."""
    if any(dicom_files(folder)):
        yield folder
    for child in visible(folder):
        if child.is_dir() and not child.is_symlink():
            yield from dicom_folders(child)


def header_text(path: Path) -> str:
    """Return the header of a NRRD or MetaImage file."""
    with path.open("rb") as file:
        beginning = file.read(_MAX_HEADER_LENGTH)
    end = _HEADER_END.search(beginning)
    return beginning[: end.end() if end else None].decode(errors="replace").replace("\r\n", "\n")


def parts_of(path: Path) -> list[Path]:
    """List the files that hold an image: a folder's DICOM files, a header and its data file, or the one file."""
    if path.is_dir():
        return [file for folder in dicom_folders(path) for file in dicom_files(folder)]
    _, ending = split_ending(path)
    if ending in (".mhd", ".nhdr"):
        line = _DATA_FILE_LINE.search(header_text(path))
        if line and line[1] != "LOCAL" and "\0" not in line[1]:
            return [path, path.parent / line[1]]
    return [path]


def list_images(folder: Path, problems: list[str], *, dicom: bool = False) -> ImageListing:
    """List the images in a folder, without reading their voxels.

    Args:
        folder: Where to look.
        problems: Receives a message for each name that several images have.
        dicom: Count each sub-folder of DICOM files as an image too, as is right for scans. Otherwise a DICOM-SEG file
            counts as one, as is right for masks.

    Raises:
        InputError: There is no such folder.
    """
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    entries = visible(folder)
    paths_by_name = defaultdict(list)
    for path in entries:
        _, ending = split_ending(path)
        if (ending and not path.is_dir()) or (not dicom and is_dicom_segmentation(path)):
            paths_by_name[mask_stem(path)].append(path)
    if dicom:
        # Beside converted scans, a tree of DICOM files is their archive, and a series of the same name their source.
        find_dicom = dicom_files if paths_by_name else dicom_folders
        for path in entries:
            name = composed(path.name)
            if path.is_dir() and name not in paths_by_name and any(find_dicom(path)):
                paths_by_name[name].append(path)

    listing = ImageListing(folder, files={}, ambiguous=set())
    for name, paths in paths_by_name.items():
        if len(paths) == 1:
            listing.files[name] = paths[0]
        else:
            listing.ambiguous.add(name)
            problems.append(f"{paths[0]} and {paths[1].name} have the same name. Remove one.")
    return listing


def find_images(folder: Path, problems: list[str], *, dicom: bool = False) -> dict[str, Path]:
    """Return the usable images of `list_images`, by their name without the ending."""
    return list_images(folder, problems, dicom=dicom).files


def image_files(folder: Path) -> dict[str, Path]:
    """Return the image files in a folder, by their name without the ending.

    Raises:
        InputError: There is no such folder, or two files have the same name.
    """
    problems: list[str] = []
    files = find_images(folder, problems)
    raise_all(problems)
    return files


def _case_and_channel(name: str, channels: int, known: Collection[str]) -> tuple[str, int]:
    if channels == 1 and name in known:
        return name, 0
    pattern = r"(.+)_(0000)" if channels == 1 else r"(.+)_(\d{4})"
    match = re.fullmatch(pattern, name, re.DOTALL)
    if match is None:
        return name, 0
    return match[1], int(match[2])


def group_channels(
    files: dict[str, Path], channels: int, problems: list[str], known: Collection[str] = ()
) -> dict[str, tuple[Path, ...]]:
    """Group the images `<case>_0000`, `<case>_0001` and so on by case. A single channel needs no number.

    Args:
        files: Each image, by its name without the ending.
        channels: How many each case must have.
        problems: Receives a message for each case that has other channels. Such a case is left out.
        known: Names of cases. With a single channel, an image of such a name keeps it even if it ends in `_0000`.

    Returns:
        Each case's files, in the order of their channels.
    """
    groups: dict[str, list[tuple[int, Path]]] = defaultdict(list)
    for name, path in files.items():
        case, channel = _case_and_channel(name, channels, known)
        groups[case].append((channel, path))
    cases = {}
    for case, group in groups.items():
        numbers, paths = zip(*sorted(group), strict=True)
        if numbers == tuple(range(channels)):
            cases[case] = paths
            continue
        expected = f"{case}_0000" if channels == 1 else f"{case}_0000 to {case}_{channels - 1:04}"
        problems.append(
            f"{', '.join(map(str, paths))}: case {case} needs exactly one file for each of {channels} channel(s), "
            f"named {expected}."
        )
    return cases


def stamp(paths: Iterable[Path]) -> str:
    """Return a digest of the sizes and times of some images or other files, without reading their voxels.

    It changes whenever one of them does, and at times when none has.
    """
    parts = [part for path in paths if path.exists() for part in parts_of(path)]
    stats = [part.stat() for part in parts if part.exists()]
    return digest([(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats])
