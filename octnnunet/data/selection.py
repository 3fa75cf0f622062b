"""Selecting, merging and renaming the structures in another model's masks."""

import re
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from octnnunet.data.description import Description
from octnnunet.data.labels import FLOAT_TOLERANCE
from octnnunet.data.structure_masks import StructureMasks, name_key, read_mask
from octnnunet.errors import InputError, suggest
from octnnunet.imaging.formats import read_image
from octnnunet.imaging.geometry import Geometry, Placement
from octnnunet.imaging.label_tables import label_table
from octnnunet.imaging.matching import on_grid
from octnnunet.imaging.segments import has_segments, segments_of

Selection = Mapping[str, Sequence[str]]
"""The parts of each label: names of the masks' structures, in which * stands for any letters, or their values."""

type _Parts = dict[str, Callable[[], np.ndarray]]
"""What reads each structure of a case as an oriented mask, by its name. Only the selected ones are read."""

MAX_NAMES_SHOWN = 12


def parse_selection(structures: Mapping[str, str | int | Sequence[str | int]]) -> Selection:
    """Accept each label's parts as a list, or as one text with plus signs or commas.

    >>> parse_selection({"LV": "heart_ventricle_left", "lungs": "10+11"})
    {'LV': ['heart_ventricle_left'], 'lungs': ['10', '11']}
    """
    selection = {}
    for name, parts in structures.items():
        listed = re.split("[+,]", str(parts)) if isinstance(parts, str | int) else parts
        selection[name] = [str(part).strip() for part in listed]
        if not name.strip() or not selection[name] or "" in selection[name]:
            raise InputError(f"The structure '{name}' needs a name and its parts, as in lungs=lung_left+lung_right.")
    return selection


def _segment_parts(image: sitk.Image, path: Path, place: Placement) -> _Parts:
    segments = segments_of(image, path)

    def read(label: str) -> np.ndarray:
        voxels = sitk.GetArrayViewFromImage(image)
        layers = voxels.reshape(*voxels.shape[:3], -1)
        masks = [layers[..., segment.layer] == segment.value for segment in segments if segment.label == label]
        mask = Geometry.of(image).apply_to(sitk.GetImageFromArray(np.any(masks, axis=0).view(np.uint8)))
        return on_grid(mask, path, place, may_be_cropped=True) != 0

    return {segment.label: partial(read, segment.label) for segment in segments}


def _parts_of_file(path: Path, place: Placement, selection: Selection) -> _Parts:
    """A label map has any value as a part, since a scan need not show every structure."""
    image = read_image(path, drawn_on=place.original)
    if has_segments(path):
        return _segment_parts(image, path, place)
    labels = on_grid(image, path, place)
    if labels.dtype.kind == "f":
        if np.abs(labels - labels.round()).max() > FLOAT_TOLERANCE:
            raise InputError(f"{path} holds fractions. Resample labels by nearest neighbour.")
        labels = labels.round()
    values = {name: value for value, name in label_table(path).items() if value}
    values |= {part: int(part) for parts in selection.values() for part in parts if part.isdecimal()}
    return {name: partial(np.equal, labels, value) for name, value in values.items()}


def _matching(wanted: str, parts: _Parts, source: Path) -> list[str]:
    found = [name for name in parts if fnmatchcase(name_key(name), name_key(wanted))]
    if found:
        return found
    names = [name for name in parts if not name.isdecimal()]
    if not names:
        raise InputError(f"{source} does not name its values, so '{wanted}' is unknown. Give its value, as in LV=46.")
    listed = ", ".join(names[:MAX_NAMES_SHOWN]) + (" and more" if len(names) > MAX_NAMES_SHOWN else "")
    raise InputError(f"{source} has no structure '{wanted}'. {suggest(wanted, names)}It has {listed}.")


def select_classes(
    label: Path, masks: StructureMasks, selection: Selection, place: Placement, description: Description
) -> np.ndarray:
    """Read the selected structures of a case as oriented (D, H, W) classes. All others become background.

    Args:
        label: The case's label file, if it has no `masks` of single structures.
        masks: Those masks.
        selection: The parts of each of the description's labels.
        place: Where its scan lies.
        description: The dataset's labels.

    Raises:
        InputError: A part is missing or bad, or two labels overlap.
    """
    source = label.parent if masks else label
    parts: _Parts = {name: partial(read_mask, path, place) for name, path in masks.items()}
    parts = parts or _parts_of_file(label, place, selection)
    classes = np.zeros(place.oriented.size[::-1], np.uint8)
    names_by_class = {}
    for name, wanted in selection.items():
        index = description.stored_values.index(description.labels[name])  # type: ignore[arg-type]
        names_by_class[index] = name
        for part in dict.fromkeys(part for pattern in wanted for part in _matching(pattern, parts, source)):
            mask = parts[part]()
            others = set(np.unique(classes[mask]).tolist()) - {0, index}
            if others:
                raise InputError(
                    f"In {source}, {part} of {name} overlaps {names_by_class[min(others)]}. Select only one of them."
                )
            classes[mask] = index
    return classes


def check_selection(selection: Selection, description: Description) -> None:
    """Refuse a selection unless it makes each of a dataset's labels. One that is left out would become background."""
    names = [name for name, value in description.labels.items() if isinstance(value, int) and value]
    if sorted(names) != sorted(selection):
        raise InputError(f"The structures must be the labels {', '.join(names)}; got {', '.join(selection)}.")
