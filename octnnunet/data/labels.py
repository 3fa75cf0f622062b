"""Label files as arrays of classes, and back. A class is a label value's index in `Description.stored_values`."""

import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from octnnunet.data.description import MAX_CLASSES, MAX_LABEL_VALUE, Description
from octnnunet.errors import InputError, raise_all
from octnnunet.imaging.formats import MAX_VOXELS, read_image
from octnnunet.imaging.geometry import Geometry, Placement, as_oriented
from octnnunet.imaging.matching import on_grid
from octnnunet.imaging.segments import as_label_map, has_segments, segments_of
from octnnunet.imaging.shear import is_sheared
from octnnunet.runtime.progress import map_with_progress
from octnnunet.textfiles.documents import parse

FLOAT_TOLERANCE = 0.01  # a file's scale factor leaves whole numbers a little off
MAX_VALUES_SHOWN = 8


def _round_near_integers(labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind != "f":
        return labels
    rounded = labels.round()
    return np.where(np.abs(labels - rounded) <= FLOAT_TOLERANCE, rounded, labels)


def _are_classes(values: Sequence[int]) -> bool:
    """Whether each label value is its own index."""
    return list(values) == list(range(len(values)))


def _to_classes(labels: np.ndarray, values: Sequence[int], path: Path) -> np.ndarray:
    """Replace each label value by its index in `values`, as uint8."""
    if _are_classes(values) and labels.dtype == np.uint8 and labels.max() < len(values):
        return labels
    is_marked = labels != 0
    marked_values = _round_near_integers(labels[is_marked])
    order = np.argsort(values)
    ranks = np.searchsorted(values, marked_values, sorter=order).clip(max=len(values) - 1)
    marked_classes = order[ranks]
    is_undeclared = np.asarray(values)[marked_classes] != marked_values
    if is_undeclared.any():
        shown = ", ".join(f"{value:g}" for value in np.unique(marked_values[is_undeclared])[:MAX_VALUES_SHOWN])
        has_fractions = (marked_values % 1).any()
        advice = "Resample labels by nearest neighbour" if has_fractions else "Declare or remove them"
        raise InputError(
            f"{path} holds label values that dataset.json does not declare: {shown} (declared: {sorted(values)}). "
            f"{advice}."
        )
    classes = np.zeros(labels.shape, np.uint8)
    classes[is_marked] = marked_classes
    return classes


def _read_label_map(path: Path, description: Description, drawn_on: Geometry | None = None) -> sitk.Image:
    image = read_image(path, drawn_on=drawn_on)
    if has_segments(path):
        return as_label_map(image, path, description.labels, description.stored_values)
    return image


def read_classes(path: Path, place: Placement, description: Description) -> np.ndarray:
    """Read a label file that lies on a scan's grid, as oriented (D, H, W) classes.

    Raises:
        InputError: It is unreadable, lies on another grid, or holds a value that the description lacks.
    """
    image = _read_label_map(path, description, place.original)
    labels = on_grid(image, path, place, may_be_cropped=has_segments(path))
    return _to_classes(labels, description.stored_values, path)


def read_placed(path: Path, description: Description) -> tuple[np.ndarray, Placement]:
    """Read a label file without its scan, and return its oriented (D, H, W) classes and where they lie."""
    image = _read_label_map(path, description)
    original = Geometry.of(image)
    image = as_oriented(image, is_mask=True)
    classes = _to_classes(sitk.GetArrayFromImage(image), description.stored_values, path)
    return classes, Placement(path, original, Geometry.of(image))


def read_reference(reference: Path, prediction: Path, description: Description) -> tuple[np.ndarray, Placement]:
    """Read a reference as `read_placed` does, on a grid that also holds a prediction. Either may be cropped."""
    if not has_segments(reference):
        return read_placed(reference, description)
    _, place = read_placed(prediction, description)
    if has_segments(prediction):
        grid = place.oriented.enclosing(Geometry.of(read_image(reference, drawn_on=place.original)))
        is_larger = math.prod(place.oriented.size) < math.prod(grid.size) <= MAX_VOXELS
        if is_larger and not is_sheared(place.original.axes):
            place = Placement(prediction, grid, grid)
    return read_classes(reference, place, description), place


def label_image(classes: np.ndarray, place: Placement, values: Sequence[int]) -> sitk.Image:
    """Turn oriented classes into an image of label values on the scan's own grid: the inverse of `read_classes`."""
    if _are_classes(values):
        return place.as_stored(classes.astype(np.uint8, copy=False))
    value_of_class = np.array(values, np.min_scalar_type(max(values)))
    return place.as_stored(value_of_class[classes])


def _label_names_in(path: Path) -> dict[str, int | None]:
    """Return the names of a file's segments or, if it has none, its foreground values as text.

    A segment that we wrote comes with the value that it had then.
    """
    image = read_image(path)
    segments = segments_of(image, path) if has_segments(path) else []
    if segments:
        return {segment.label: segment.predicted_as for segment in segments}
    labels = sitk.GetArrayViewFromImage(image)
    distinct = np.unique(labels[labels != 0])
    values = np.unique(_round_near_integers(distinct))
    is_valid = (values % 1 == 0) & (values >= 0) & (values <= MAX_LABEL_VALUE)
    if len(values) >= MAX_CLASSES or not is_valid.all():
        raise InputError(
            f"{path} is not a label file: those hold up to {MAX_CLASSES} whole numbers from 0 to {MAX_LABEL_VALUE}."
        )
    return dict.fromkeys(str(int(value)) for value in values if value != 0)


def _numbered(names: Sequence[str], recorded: Mapping[str, int]) -> dict[str, int]:
    """Give each name the value that is recorded for it in lower case, if no other has that, or else a free one."""
    labels: dict[str, int] = {}
    for name in names:
        value = recorded.get(name.casefold())
        if value and value not in labels.values():
            labels[name] = value
    free_values = (value for value in itertools.count(1) if value not in labels.values())
    for name in names:
        if name not in labels:
            labels[name] = next(free_values)
    return dict(sorted(labels.items(), key=lambda label: label[1]))


def describe_labels(
    files: Sequence[Path], workers: int, problems: list[str] | None = None, named: Mapping[Path, str] | None = None
) -> Description:
    """Describe label files that have no `dataset.json`: each value or named segment in them is a structure.

    Args:
        files: The label files.
        workers: How many to read at once.
        problems: If given, it receives a message for each bad file, which is then skipped.
        named: Those of the files that are one structure's mask, with its name.

    Raises:
        InputError: The files hold no label, or mix named and numbered ones.
    """
    named = named or {}

    def names_in(path: Path) -> dict[str, int | None]:
        return {named[path]: None} if path in named else _label_names_in(path)

    spellings: dict[str, str] = {}  # the first file that has a name decides its case
    recorded: dict[str, int] = {}
    for names_in_file in reversed(map_with_progress(names_in, files, "Finding labels", workers, problems)):
        spellings |= {name.casefold(): name for name in names_in_file}
        recorded |= {name.casefold(): value for name, value in names_in_file.items() if value}
    names = sorted(spellings.values())
    if not names:
        raise_all(problems or [])
        subject = f"{files[0]} and the others are" if len(files) > 1 else f"{files[0]} is"
        raise InputError(f"{subject} all background.")

    if all(name.isdecimal() or name.casefold() in recorded for name in names):
        # Our own segments know their values, so they can stand beside plain label maps.
        labels = _numbered([name for name in names if not name.isdecimal()], recorded)
        labels |= {name: int(name) for name in names if name.isdecimal() and int(name) not in labels.values()}
    elif any(name.isdecimal() for name in names):
        raise InputError(
            f"The files in {files[0].parent} mix named and numbered labels ({', '.join(names)}). Declare the labels."
        )
    else:
        labels = _numbered(names, recorded)
    fields = {"channel_names": {0: "noNorm"}, "labels": {"background": 0} | labels}
    return parse(Description, fields, files[0].parent)
