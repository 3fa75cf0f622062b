"""The names of a NIfTI label map's values, which TotalSegmentator keeps in an extension of the header."""

import re
from pathlib import Path

lazy import nibabel

from octnnunet.imaging.files import split_ending
from octnnunet.imaging.nifti import ENDINGS

_LABEL = re.compile(r'<Label Key="(\d{1,5})"[^<>]*>(?:<!\[CDATA\[)?([^<>\]]*)')
_TOTALSEGMENTATOR_DATE = "2013-07-14T05:45:09"  # it writes this into every table


def _extensions(path: Path) -> str:
    if split_ending(path)[1] not in ENDINGS:
        return ""
    try:
        header = nibabel.load(path).header
    except nibabel.filebasedimages.ImageFileError, nibabel.spatialimages.HeaderDataError:
        return ""  # the voxels are read by a more lenient reader
    return "".join(extension.content.decode(errors="replace") for extension in getattr(header, "extensions", []))


def label_table(path: Path) -> dict[int, str]:
    """Return the name of each value that a readable label file names. Most name none."""
    return {int(value): name.strip() for value, name in _LABEL.findall(_extensions(path))}


def is_totalsegmentators(path: Path) -> bool:
    """Tell whether a readable label file has the table that TotalSegmentator gives its multi-label files."""
    return _TOTALSEGMENTATOR_DATE in _extensions(path)
