"""Turn a strongly oblique scan upright for the network, and its answer back."""

import itertools
from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk

from octnnunet.imaging.boxes import Box
from octnnunet.imaging.geometry import Geometry, Placement
from octnnunet.transform.probabilities import Probabilities
from octnnunet.transform.scans import padding_values


def _centred_grid(size: Sequence[int], spacing: np.ndarray, axes: np.ndarray) -> Geometry:
    """A grid whose middle lies at the origin of space."""
    origin = -axes @ ((np.array(size) - 1) / 2 * spacing)
    return Geometry(tuple(size), tuple(spacing), tuple(origin), tuple(axes.flat))


def _whole(grid: Geometry) -> Box:
    return Box.whole(grid.size[::-1])


def _to_space(grid: Geometry, voxels: np.ndarray) -> np.ndarray:
    """The points in space of (..., 3) voxel positions, which count as numpy does."""
    return (voxels[..., ::-1] * grid.spacing) @ grid.axes.T + grid.origin


def _part(grid: Geometry, box: Box) -> Geometry:
    return Geometry(tuple(box.size[::-1].tolist()), grid.spacing, tuple(_to_space(grid, box.start)), grid.direction)


def _covering_box(box: Box, source: Geometry, target: Geometry) -> Box:
    """The box of the `target` grid that holds a box of the `source` grid."""
    corners = _to_space(source, np.array(list(itertools.product(*zip(box.start - 1, box.end, strict=True)))))
    voxels = ((corners - target.origin) @ target.axes / target.spacing)[:, ::-1]
    return Box(np.floor(voxels.min(0)).astype(int), np.ceil(voxels.max(0)).astype(int) + 1).within(_whole(target))


def _resample(volume: np.ndarray, source: Geometry, target: Geometry, fill: float) -> np.ndarray:
    """A (D, H, W) volume on another grid. `fill` is its value beyond its edge."""
    resampled = sitk.Resample(
        source.apply_to(sitk.GetImageFromArray(volume)),
        target.size,
        sitk.Transform(),
        sitk.sitkLinear,
        target.origin,
        target.spacing,
        target.direction,
        fill,
    )
    return sitk.GetArrayFromImage(resampled)


class Upright:
    """A grid along the patient's axes that is just large enough to hold an oblique scan.

    Args:
        shape: The (D, H, W) of the preprocessed scan, with its axes in the scan's order.
        place: Where the scan lies.
    """

    def __init__(self, shape: Sequence[int], place: Placement) -> None:
        size = shape[::-1]
        extent = np.multiply(place.oriented.size, place.oriented.spacing)
        spacing = extent / size
        self._tilted = _centred_grid(size, spacing, place.oriented.axes)
        upright_size = np.ceil(np.abs(self._tilted.axes) @ extent / spacing).astype(int)
        self._upright = _centred_grid(upright_size.tolist(), spacing, np.eye(3))

    def turn(self, volume: np.ndarray) -> np.ndarray:
        """The preprocessed (C, D, H, W) scan on this grid."""
        channels = zip(volume, padding_values(volume).tolist(), strict=True)
        return np.stack([_resample(channel, self._tilted, self._upright, fill) for channel, fill in channels])

    def turn_back(self, probabilities: Probabilities) -> Probabilities:
        """Probabilities on this grid, on that of the preprocessed scan."""
        tilted = Probabilities(_whole(self._tilted), probabilities.classes)
        for index in range(probabilities.classes):
            occupied = probabilities.box_of(index)
            if occupied is None:
                continue
            source = occupied.grown(1).within(probabilities.box)
            target = _covering_box(source, self._upright, self._tilted)
            if target.voxels:
                values = probabilities.stored(index, source)
                turned = _resample(values, _part(self._upright, source), _part(self._tilted, target), 0)
                tilted.add(index, target, turned)
        return tilted
