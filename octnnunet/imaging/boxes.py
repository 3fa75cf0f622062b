"""Boxes of voxels, and the boxes around the pieces of a mask."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy import ndimage

from octnnunet.imaging.masks import bounding_box, count_classes, overlap

SPECK_SHARE = 0.002  # of the largest piece of the same class; a slip of the pen leaves no more


@dataclass(frozen=True, eq=False)
class Box:
    """The voxels from `start` up to, but without, `end`. A box may reach beyond the volume that it lies on.

    >>> Box.of((slice(2, 4),) * 3).grown(1).size
    array([4, 4, 4])
    """

    start: np.ndarray
    end: np.ndarray

    @classmethod
    def of(cls, slices: Sequence[slice]) -> Self:
        """The box that three slices select."""
        return cls(np.array([side.start for side in slices]), np.array([side.stop for side in slices]))

    @classmethod
    def whole(cls, shape: Sequence[int]) -> Self:
        """The box that is a whole volume."""
        return cls(np.zeros(3, int), np.array(shape))

    @classmethod
    def around(cls, boxes: Iterable[Box]) -> Self:
        """The smallest box that holds all of these."""
        corners = np.array([(box.start, box.end) for box in boxes])
        return cls(corners[:, 0].min(0), corners[:, 1].max(0))

    @property
    def size(self) -> np.ndarray:
        """The voxels along each axis."""
        return self.end - self.start

    @property
    def voxels(self) -> int:
        """The voxels in all."""
        return math.prod(self.size.tolist())

    def moved(self, offset: ArrayLike) -> Box:
        """The same box, this many voxels further along each axis."""
        return Box(self.start + offset, self.end + offset)

    def scaled(self, factors: ArrayLike) -> Box:
        """The same part of space, on a grid with this many times the voxels along each axis."""
        return Box(self.start * factors, self.end * factors)

    def grown(self, margin: ArrayLike) -> Box:
        """With this many more voxels on either side of each axis."""
        return Box(self.start - np.asarray(margin), self.end + margin)

    def at_least(self, size: ArrayLike) -> Box:
        """Grown about its middle, along the axes where it is shorter than `size`."""
        size = np.maximum(self.size, size)
        start = self.start - (size - self.size) // 2
        return Box(start, start + size)

    def within(self, other: Box) -> Box:
        """The part that lies in another box, which may be empty."""
        return Box(self.start.clip(other.start, other.end), self.end.clip(other.start, other.end))

    def holds(self, other: Box) -> bool:
        """Whether all of another box lies in this one."""
        return other.within(self).voxels == other.voxels

    def slices(self, shape: Sequence[int]) -> tuple[slice, ...]:
        """Select the part of the box that lies in a volume of this shape."""
        return overlap(self.start, self.size.tolist(), shape)[1]

    def cut(self, volume: np.ndarray, fill: np.ndarray) -> np.ndarray:
        """A copy of this part of a (C, D, H, W) volume. `fill` is each channel's value beyond its edge."""
        in_box, in_volume = overlap(self.start, self.size.tolist(), volume.shape[1:])
        part = np.empty((len(volume), *self.size), volume.dtype)
        part[:] = fill[:, None, None, None]
        part[:, *in_box] = volume[:, *in_volume]
        return part


def find_pieces(mask: np.ndarray) -> list[tuple[Box, int]]:
    """The box around each connected piece of a 3D mask, and the piece's voxels. Corners connect."""
    near = bounding_box(mask)
    if not mask[near].size:
        return []
    pieces, _ = ndimage.label(mask[near], np.ones((3, 3, 3)))
    offset = Box.of(near).start
    return [
        (Box.of(slices).moved(offset), int(np.count_nonzero(pieces[slices] == number)))
        for number, slices in enumerate(ndimage.find_objects(pieces), start=1)
    ]


def class_boxes(classes: np.ndarray) -> dict[int, Box]:
    """The box around each class that a (D, H, W) label map holds, apart from the background."""
    near = bounding_box(classes)
    if not classes[near].size:
        return {}
    found = enumerate(ndimage.find_objects(classes[near]), start=1)
    return {index: Box.of(slices).moved(Box.of(near).start) for index, slices in found if slices}


class ClassFinder:
    """Finds the part of some (D, H, W) label maps that holds a class, so that no pass over a class takes them whole."""

    def __init__(self, *label_maps: np.ndarray) -> None:
        self._shape = label_maps[0].shape
        self._boxes = [found for classes in label_maps for found in class_boxes(classes).items()]

    def around(self, indices: Collection[int]) -> tuple[slice, ...]:
        """Select every voxel of these classes in any of the maps. If there is none, one other voxel is selected."""
        boxes = [box for index, box in self._boxes if index in indices]
        return Box.around(boxes or [Box.whole((1, 1, 1))]).slices(self._shape)


def labelled_pieces(classes: np.ndarray) -> list[Box]:
    """The box around each connected piece of a label map's foreground, apart from stray specks."""
    pieces = [box for box, _ in find_pieces(classes > 0)]
    if len(pieces) < 2:
        return pieces
    counts = np.array([count_classes(classes[box.slices(classes.shape)])[1:] for box in pieces])
    is_speck = (counts <= SPECK_SHARE * counts.max(0)).all(1)
    return [box for box, speck in zip(pieces, is_speck, strict=True) if not speck]


def merge_near(boxes: Iterable[Box], gap: ArrayLike, largest: ArrayLike = np.inf) -> list[Box]:
    """Replace two boxes by the one around them wherever less than `gap` voxels part them along every axis.

    Args:
        boxes: Earlier ones are merged first, and come first in the result.
        gap: In voxels, for all axes or for each.
        largest: Boxes stay apart if the one around them would exceed this size along an axis.
    """
    merged: list[Box] = []
    for box in boxes:
        position = len(merged)
        while True:  # a box that has grown may have come near others
            near = (other for other in merged if box.grown(gap).within(other).voxels)
            partner = next(
                (other for other in near if (Box.around([box, other]).size <= np.array(largest)).all()), None
            )
            if partner is None:
                break
            position = min(position, merged.index(partner))
            merged.remove(partner)
            box = Box.around([box, partner])
        merged.insert(position, box)
    return merged
