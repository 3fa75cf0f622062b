"""Labels that are kept as one mask for each structure, as TotalSegmentator and converters of contours write them."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from octnnunet.data.description import Description
from octnnunet.data.labels import FLOAT_TOLERANCE
from octnnunet.data.pairing import is_role, without_role
from octnnunet.errors import InputError
from octnnunet.imaging.files import composed, is_dicom_segmentation, mask_stem, split_ending, visible
from octnnunet.imaging.formats import read_image
from octnnunet.imaging.geometry import Placement
from octnnunet.imaging.matching import on_grid
from octnnunet.imaging.segments import has_segments

log = logging.getLogger(__name__)
StructureMasks = dict[str, Path]
"""A case's mask of each structure, by the structure's name. A file that holds all its labels has the name ""."""

_SEPARATORS = "-_. "


def _images_below(folder: Path) -> Iterator[Path]:
    for path in visible(folder):
        if path.is_dir():
            yield from _images_below(path)
        elif split_ending(path)[1] or is_dicom_segmentation(path):
            yield path


def _without_case(name: str, case: str) -> str | None:
    """Return what a name holds besides the case's, or None if it neither starts nor ends with that."""
    if name == case:
        return ""
    for separator in _SEPARATORS:
        if name.startswith(case + separator):
            return name.removeprefix(case).strip(_SEPARATORS)
        if name.endswith(separator + case):
            return name.removesuffix(case).strip(_SEPARATORS)
    return None


def _case_and_structure(path: Path, folder: Path, cases: Collection[str]) -> tuple[str, str] | None:
    """Read `p1/LV`, `p1/masks/p1_LV`, `LV/p1`, `p1_LV` and their like."""
    stem = mask_stem(path)
    name = stem if stem in cases else without_role(stem)
    parents = [composed(part) for part in path.parent.relative_to(folder).parts]
    for parent in parents:
        case = parent if parent in cases else without_role(parent)
        if case in cases:
            rest = _without_case(name, case)
            return case, name if rest is None else rest
    if name in cases:
        return name, without_role(parents[-1]) if parents else ""
    for case in sorted(cases, key=len, reverse=True):
        rest = _without_case(name, case)
        if rest:
            return case, rest
    return None


def find_structure_masks(folder: Path, cases: Collection[str], problems: list[str]) -> dict[str, StructureMasks]:
    """Find the masks of the cases that have no label file of their own name directly in the folder.

    Args:
        folder: The folder of labels.
        cases: The names of the scans.
        problems: Receives a message for each structure that two files may hold.
    """
    found: dict[str, list[tuple[str, Path]]] = defaultdict(list)
    for path in _images_below(folder):
        match = _case_and_structure(path, folder, cases)
        if match:
            case, name = match
            found[case].append(("" if is_role(name) or has_segments(path) else name, path))
    masks_by_case = {}
    for case, files in found.items():
        if any(not name and path.parent == folder for name, path in files):
            continue
        first_by_key: dict[str, Path] = {}
        for name, path in files:
            first = first_by_key.setdefault(name_key(name), path)
            if first != path:
                problems.append(f"{first} and {path} are both {name or 'the labels'} of {case}. Remove one.")
        if "" in first_by_key and len(first_by_key) > 1:
            problems.append(f"{first_by_key['']} lies among masks of single structures. Keep either it or them.")
        masks_by_case[case] = dict(files)
    return masks_by_case


def name_key(name: str) -> str:
    """Reduce a name to what is compared. File names often spell "left atrium" as "Left_Atrium"."""
    return re.sub(f"[{_SEPARATORS}]+", " ", name).strip().casefold()


def read_mask(path: Path, place: Placement) -> np.ndarray:
    """Read one structure's mask, which lies on a scan's grid, as an oriented (D, H, W) array."""
    image = read_image(path)
    voxels = sitk.GetArrayViewFromImage(image)
    marked = voxels[voxels != 0]
    if marked.size and (marked.max() - marked.min() > FLOAT_TOLERANCE or marked.min() < 1 - FLOAT_TOLERANCE):
        raise InputError(
            f"{path} is named like one structure's mask, but holds values from {marked.min():g} to {marked.max():g}. "
            "Such a mask holds 0 and one other value. Name a file with several labels like its scan."
        )
    return on_grid(image, path, place, may_be_cropped=True) != 0


def merge_masks(masks: StructureMasks, place: Placement, description: Description) -> np.ndarray:
    """Read a case's masks, which lie on its scan's grid, as oriented (D, H, W) classes.

    Masks of other structures than the description's are not read.

    Raises:
        InputError: A structure has no mask, or its mask is bad or overlaps another.
    """
    unused = {name_key(name): path for name, path in masks.items()}
    folder = next(iter(masks.values())).parent
    classes = np.zeros(place.oriented.size[::-1], np.uint8)
    files_by_class: dict[int, Path] = {}
    for name, value in _foreground_labels(description).items():
        path = unused.pop(name_key(name), None) or unused.pop(str(value), None)
        if path is None:
            raise InputError(
                f"{place.path} has masks of {', '.join(masks)} in {folder}, but none of {name}. Rename one, or add an "
                "empty mask if the scan does not show it."
            )
        mask = read_mask(path, place)
        if classes[mask].any():
            other = files_by_class[int(classes[mask].max())]
            raise InputError(f"{path} overlaps {other}. Subtract one from the other.")
        index = description.stored_values.index(value)
        classes[mask] = index
        files_by_class[index] = path
    if unused:
        log.info("%s: left out %d mask(s) of structures that are not among the labels.", place.path.name, len(unused))
    return classes


def _foreground_labels(description: Description) -> Mapping[str, int]:
    return {name: value for name, value in description.labels.items() if isinstance(value, int) and value}
