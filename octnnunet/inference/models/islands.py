"""Keeping only a structure's largest piece, and the evidence on which a model does so."""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
lazy from scipy import ndimage

from octnnunet.imaging.boxes import class_boxes
from octnnunet.imaging.masks import bounding_box
from octnnunet.textfiles.documents import Document, read_json

FILE = "postprocessing.json"
WHOLE = 0.99  # of a structure's voxels in its largest piece; drawn labels have a few strays
MIN_CASES = 10  # fewer say little about the next patient


class Postprocessing(Document):
    """The content of a fold's `postprocessing.json`."""

    format_version: Literal[1] = 1
    dice_gains: dict[int, float]
    """For each label value that is one piece in the fold's training cases: what dropping its islands added to Dice,
    summed over the validation cases."""


def _find_islands(classes: np.ndarray, indices: Iterable[int]) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """For each of these classes that is present: its index, a view of its bounding box, and its islands in that."""
    boxes = class_boxes(classes)
    for index in indices:
        if index not in boxes:
            continue
        view = classes[boxes[index].slices(classes.shape)]
        mask = view == index
        pieces, count = ndimage.label(mask, np.ones((3, 3, 3)))
        largest = np.bincount(pieces[mask]).argmax() if count > 1 else 1
        yield index, view, mask & (pieces != largest)


def drop_islands(classes: np.ndarray, indices: Sequence[int]) -> None:
    """Turn all but the largest piece of each of these classes into background, in place. Corners connect."""
    if not indices:
        return
    for _, view, islands in _find_islands(classes, indices):
        view[islands] = 0


def centre_of(mask: np.ndarray) -> np.ndarray | None:
    """The centroid of a mask's largest piece in voxels, or None if the mask is empty."""
    box = bounding_box(mask)
    cropped = mask[box].astype(np.uint8)
    if not cropped.size:
        return None
    drop_islands(cropped, [1])
    return np.argwhere(cropped).mean(0) + [side.start for side in box]


def whole_classes(cases: Iterable[np.ndarray], classes: int) -> list[int]:
    """The classes that enough cases have, and that are one piece in each of them.

    Args:
        cases: The class of each voxel, for each case.
        classes: How many there are, with the background.
    """
    whole_in = dict.fromkeys(range(1, classes), 0)
    for case in cases:
        for index, view, islands in _find_islands(case, list(whole_in)):
            if np.count_nonzero(islands) > (1 - WHOLE) * np.count_nonzero(view == index):
                del whole_in[index]
            else:
                whole_in[index] += 1
        if not whole_in:
            break
    return [index for index, count in whole_in.items() if count >= MIN_CASES]


def _dice_gains(fold: Path) -> dict[int, float]:
    return read_json(fold / FILE, Postprocessing).dice_gains if (fold / FILE).exists() else {}


def validated_labels(folds: Sequence[Path]) -> list[int]:
    """The label values whose islands all of these folds dropped, at no loss over their validation cases together."""
    gains = [_dice_gains(fold) for fold in folds]
    return [value for value in gains[0] if sum(fold.get(value, -math.inf) for fold in gains) >= 0]
