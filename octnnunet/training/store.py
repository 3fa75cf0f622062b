"""Cases decoded from the octree caches."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from octnnunet.imaging.boxes import Box, labelled_pieces
from octnnunet.octree import Octree
from octnnunet.octree.cells import ROW, X, Z
from octnnunet.preprocessing.cache import OctreeCache
from octnnunet.runtime.memory import GB, memory_gb, unused_host_gb
from octnnunet.transform.coarsening import coarsen_classes, coarsen_volume
from octnnunet.transform.scans import padding_values

LANDMARKS = 500  # kept for each structure of a case
AS_CACHED = (1, 1, 1)
RESERVE_SHARE = 0.1  # of the host's memory


@dataclass
class DecodedCase:
    """A preprocessed case, as dense arrays.

    Attributes:
        image: Normalised intensities, (C, D, H, W).
        labels: Classes, (D, H, W).
        fill: For each channel, the value that lies outside the image.
        landmarks: For each structure that the case has, some positions in it, as (points, 3).
        classes: The number of classes, with the background. A label beyond them is ignored.
        fine_labels: For a coarse copy, its classes on a finer grid over the same field of view.
        part_of: If it is only a part of a case, the box of the whole case in its own voxels.
    """

    image: np.ndarray
    labels: np.ndarray
    fill: np.ndarray
    landmarks: list[np.ndarray]
    classes: int
    fine_labels: np.ndarray | None = None
    part_of: Box | None = None

    @property
    def byte_count(self) -> int:
        """The memory that its arrays take."""
        return sum(array.nbytes for array in (self.image, self.labels, self.fine_labels) if array is not None)

    @cached_property
    def pieces(self) -> list[Box]:
        """The box around each connected piece of the foreground, apart from stray specks. Set it if it is known."""
        return labelled_pieces(self.labels * (self.labels < self.classes))

    def draw_landmark(self, rng: np.random.Generator) -> np.ndarray:
        """A position in one of the structures. Each is as likely as another, whatever its size."""
        points = self.landmarks[rng.integers(len(self.landmarks))]
        return points[rng.integers(len(points))]

    def coarsened(self, factors: Sequence[int]) -> DecodedCase:
        """The case on voxels that are this many times as wide along each axis."""
        image = coarsen_volume(self.image, factors)
        return replace(
            self,
            image=image,
            labels=coarsen_classes(self.labels, factors),
            fill=padding_values(image),
            landmarks=[points // factors for points in self.landmarks],
            fine_labels=None,
        )

    def near_structures(self, reach: np.ndarray) -> DecodedCase:
        """The part of the case that a patch can cover, if it extends at most `reach` voxels from their middle."""
        if not self.pieces:
            return self
        box = Box.around(piece.at_least(2 * reach) for piece in self.pieces).within(Box.whole(self.labels.shape))
        kept = box.slices(self.labels.shape)
        part = replace(
            self,
            image=self.image[:, *kept].copy(),
            labels=self.labels[kept].copy(),
            landmarks=[points - box.start for points in self.landmarks],
            part_of=Box.whole(self.labels.shape).moved(-box.start),
        )
        if self.fine_labels is not None:
            fine_box = box.scaled(np.floor_divide(self.fine_labels.shape, self.labels.shape))
            part.fine_labels = self.fine_labels[fine_box.slices(self.fine_labels.shape)].copy()
        part.pieces = [piece.moved(-box.start) for piece in self.pieces]
        return part


def _subsample_labels(labels: np.ndarray, scale: Sequence[int], class_count: int) -> np.ndarray:
    """Keep the highest class in each block of `scale` voxels, so that no structure vanishes into the background.

    A block is ignored only if it holds no structure.
    """
    offsets = itertools.product(*map(range, scale))
    samples = np.stack([labels[*map(slice, offset, labels.shape, scale, strict=True)] for offset in offsets])
    structures = (samples * (samples < class_count)).max(0)
    return np.where(structures > 0, structures, samples.max(0))


def _host_can_spare(size: int) -> bool:
    return unused_host_gb() - size / GB > RESERVE_SHARE * memory_gb(torch.device("cpu"))


class CaseStore:
    """Decodes cases, and keeps them until `capacity` bytes are used. Cases are drawn at random, so none is evicted.

    None is added while the host is short of memory, since runs started by hand know nothing of each other.

    Args:
        cache: Holds the cases.
        capacity: In bytes.
        coarsening: How many of the cache's voxels make one of a case's, along each axis.
        reach: If given, a case is only its part `near_structures`.
    """

    def __init__(
        self,
        cache: OctreeCache,
        capacity: float,
        coarsening: Sequence[int] = AS_CACHED,
        reach: np.ndarray | None = None,
    ) -> None:
        self.cache = cache
        self.capacity = capacity
        self.coarsening = coarsening
        self.reach = reach
        self._kept: dict[str, DecodedCase] = {}
        self._pieces: dict[str, list[Box]] = {}  # finding them takes as long as decoding

    def __getitem__(self, name: str) -> DecodedCase:
        """Return a case, from memory if it was kept."""
        if name in self._kept:
            return self._kept[name]
        case = self.whole(name)
        if self.reach is not None:
            if name in self._pieces:
                case.pieces = self._pieces[name]
            self._pieces[name] = case.pieces
            case = case.near_structures(self.reach)
        size = case.byte_count
        if size <= self.capacity and _host_can_spare(size):
            self.capacity -= size
            self._kept[name] = case
        return case

    def whole(self, name: str) -> DecodedCase:
        """Decode all of a case."""
        image, labels, label_tree = self.cache.read(name)
        classes = len(self.cache.plan.description.label_values)
        scale = self.cache.label_scale
        landmarks = [points // scale for points in self._landmarks(label_tree)]
        case = DecodedCase(image, labels, padding_values(image), landmarks, classes)
        if scale != AS_CACHED:
            case = replace(case, labels=_subsample_labels(labels, scale, classes), fine_labels=labels)
        return case if self.coarsening == AS_CACHED else case.coarsened(self.coarsening)

    def _landmarks(self, label_tree: Octree) -> list[np.ndarray]:
        nodes = label_tree.grid.nodes
        node_classes = self.cache.plan.description.without_ignored(label_tree.values[nodes[:, ROW], 0])
        landmarks = []
        for index in np.unique(node_classes[node_classes > 0]):
            points = nodes[node_classes == index, Z : X + 1]
            stride = 1 + len(points) // LANDMARKS
            landmarks.append(points[::stride].copy())
        return landmarks
