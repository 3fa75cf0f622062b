"""Compress a case to a footprint, and restore it to its own grid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from octnnunet.data.dataset import Case
from octnnunet.data.description import Description
from octnnunet.data.labels import read_classes
from octnnunet.imaging.intensities import in_units
from octnnunet.imaging.resampling import fit_smaller, resize, resized_argmax
from octnnunet.imaging.scans import read_scan
from octnnunet.octree import OctreeGrid, Splitter
from octnnunet.schema.configuration import downsampled_shape
from octnnunet.schema.preprocessing import Normalisation, Preprocessing
from octnnunet.transform.window import Window, window_score

RAW = "octree (raw)"
WINDOWED = "octree (windowed)"
CUBIC = "downsampled (cubic)"
NEAREST = "downsampled (nearest)"
METHODS = (RAW, WINDOWED, CUBIC, NEAREST)


@dataclass(frozen=True)
class Restored:
    """A case after compressing and restoring, on its `Compressor`'s grid."""

    image: np.ndarray
    """The first channel."""
    classes: np.ndarray
    footprint: float
    """The one that was reached, which may differ from the one asked for."""
    tau: float = math.nan
    """Like `grid`, only an octree has one."""
    grid: OctreeGrid | None = None


def _nearest_indices(source: int, target: int) -> np.ndarray:
    """For each of `target` voxels along an axis, find the one of `source` voxels that holds its centre."""
    return (2 * np.arange(target) + 1) * source // (2 * target)


class Compressor:
    """Compresses one case by each of the `METHODS`, and restores it.

    Attributes:
        image: The first channel, (D, H, W), in its own units and not clipped.
        classes: The class index of each voxel.
        axes: The order of the scan's axes in these arrays, which puts a thick-slice axis first.
        spacing: In millimetres, in the scan's own order of axes.
        flat: Whether every slice is kept, because they are thick.
        splitters: By octree method.
    """

    def __init__(
        self, case: Case, description: Description, preprocessing: Preprocessing, window: Window, flat: bool
    ) -> None:
        scan = read_scan(case.images)
        self.spacing = scan.spacing
        self.geometry = scan.oriented
        self.flat = flat
        self.axes = preprocessing.sampling.axes_for(scan.spacing)

        # Every channel is scaled to the first one's spread, so that one τ, in that channel's units, suits them all.
        first_std = preprocessing.normalisation[0].std
        scales = [
            Normalisation(scheme=normalisation.scheme, std=normalisation.std / first_std)
            for normalisation in preprocessing.normalisation
        ]
        volume = np.ascontiguousarray(
            [
                scale.apply(channel).transpose(self.axes)
                for channel, scale in zip(in_units(scan.channels, preprocessing.schemes), scales, strict=True)
            ]
        )
        self.image = volume[0]
        self.classes = np.ascontiguousarray(
            description.without_ignored(read_classes(case.label, scan, description)).transpose(self.axes)
        )
        self._masks = {}  # of the foreground classes that the case has
        for index in range(1, len(description.label_values)):
            mask = self.classes == index
            if mask.any():
                self._masks[index] = mask
        self._present_classes = np.array([0, *self._masks], np.uint8)
        self.splitters = {
            RAW: Splitter(volume, flat=flat),
            WINDOWED: Splitter(volume, score=window_score(window, scales), flat=flat),
        }

    def tau(self, method: str, footprint: float) -> float:
        """Find the lowest τ that keeps an octree within the footprint, or as near to it as an octree can get."""
        splitter = self.splitters[method]
        reachable = max(footprint, splitter.smallest_footprint)
        return max(splitter.tau_for(reachable), 0)

    def restore(self, method: str, footprint: float) -> Restored:
        """Compress the case to the footprint by one of the `METHODS`, and restore it."""
        if method in self.splitters:
            return self._from_octree(method, footprint)
        small_shape = downsampled_shape(self.image.shape, footprint, self.flat)
        if method == NEAREST:
            image, classes = self._from_nearest(small_shape)
        else:
            image, classes = self._from_cubic(small_shape)
        return Restored(image, classes, math.prod(small_shape) / self.image.size)

    def _from_octree(self, method: str, footprint: float) -> Restored:
        """Keep each leaf's mean intensity and most common class."""
        tau = self.tau(method, footprint)
        grid = OctreeGrid(self.splitters[method].levels(tau)[None], self.image.shape, flat=self.flat, trusted=True)
        shares = [grid.average(mask[None, None]) for mask in self._masks.values()]  # each is (leaves, 1)
        background = np.ones((len(grid), 1), np.float32) - sum(shares)
        commonest = np.concatenate([background, *shares], axis=1).argmax(axis=1, keepdims=True)
        image = grid.expand(grid.average(self.image[None, None]))[0, 0]
        classes = grid.expand(self._present_classes[commonest])[0, 0]
        return Restored(image, classes, grid.footprint, tau, grid)

    def _from_nearest(self, small_shape: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Keep the intensity and the class at the centre of each large voxel."""
        image = self.image
        classes = self.classes
        for axis, (size, small_size) in enumerate(zip(self.image.shape, small_shape, strict=True)):
            kept = _nearest_indices(size, small_size)
            sources = kept[_nearest_indices(small_size, size)]
            image = image.take(sources, axis)
            classes = classes.take(sources, axis)
        return image, classes

    def _from_cubic(self, small_shape: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Keep the small image, and the map of each class's share, whose cubic interpolation fits best."""
        shape = self.image.shape
        image = resize(fit_smaller(torch.from_numpy(self.image), small_shape), shape, cubic=True).numpy()
        shares = [fit_smaller(torch.from_numpy(mask).float(), small_shape) for mask in self._masks.values()]
        background = torch.ones(small_shape) - sum(shares)
        likeliest = resized_argmax([background, *shares], shape, cubic=True)
        return image, self._present_classes[likeliest]
