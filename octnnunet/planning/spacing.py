"""Choose the plan's grid from the scans' spacings."""

from collections.abc import Sequence

import numpy as np

from octnnunet.errors import InputError
from octnnunet.imaging.formats import MAX_VOXELS
from octnnunet.schema.preprocessing import THICK_SLICE_TOLERANCE, Sampling, thick_axis, with_first

FINEST_PERCENTILE = 10  # Of the scans' spacings along an axis, so that a few outliers do not set the grid.
MIN_GAIN = 1.5  # The median stays unless it is this many times as coarse as the finest scans.
MAX_UPSAMPLED_VOXELS = 1 << 28  # Of one scan: 512×512×1024.
MIN_FLAT_THICKNESS = 2  # In mm. Thinner slices resolve anatomy, however fine their pixels are.
MIN_KEPT_THICKNESS = 4  # In mm. Thinner slices are resampled like any other axis.
EXACT_TOLERANCE = 1.001  # Every scan is resampled, but along its own slices.


def has_thick_slices(spacing: Sequence[float]) -> bool:
    """Tell whether voxels of this spacing are so thick that an octree's leaves should stay within a slice."""
    return thick_axis(spacing) is not None and max(spacing) >= MIN_FLAT_THICKNESS


def order_spacings(spacings: np.ndarray, sampling: Sampling) -> np.ndarray:
    """Put each of (scans, 3) spacings in the order of the network's axes."""
    return np.array([spacing.take(sampling.axes_for(spacing.tolist())) for spacing in spacings])


def _count_max_voxels(shapes: np.ndarray, spacings: np.ndarray, target: np.ndarray) -> float:
    return float((shapes.prod(1, float) * spacings.prod(1)).max() / target.prod())


def _choose_spacing(shapes: np.ndarray, spacings: np.ndarray, slice_tolerance: float) -> np.ndarray:
    """Return the median of (scans, 3) `spacings`, or the finest scans' along any axis where that is much finer."""
    median = np.median(spacings, axis=0)
    finest = np.percentile(spacings, FINEST_PERCENTILE, axis=0, method="lower")
    min_gains = np.array([max(MIN_GAIN, slice_tolerance * 1.01), MIN_GAIN, MIN_GAIN])
    target = np.where(median >= min_gains * finest, finest, median)
    while (target < median).any() and _count_max_voxels(shapes, spacings, target) > MAX_UPSAMPLED_VOXELS:
        target = np.minimum(target * 1.05, median)
    return target


def _build_sampling(spacing: Sequence[float], slice_axis: int | None, slice_tolerance: float) -> Sampling:
    """`spacing` is in the order of the network's axes, which starts with `slice_axis` if there is one."""
    fields = {} if slice_axis is None else {"axes": with_first(slice_axis), "slice_tolerance": slice_tolerance}
    return Sampling.model_validate(fields | {"spacing": np.round(spacing, 6).tolist()})


def plan_sampling(shapes: np.ndarray, spacings: np.ndarray, requested: Sequence[float] | None) -> Sampling:
    """Choose the grid for scans with these (scans, 3) `shapes` and `spacings`.

    `requested` is the user's spacing: one value, or one for each of the superior, posterior and left axes.

    Raises:
        InputError: If a scan would have too many voxels at the `requested` spacing.
    """
    if requested:
        target = np.broadcast_to(np.array(requested, float), 3)
        voxel_count = _count_max_voxels(shapes, spacings, target)
        if voxel_count > MAX_VOXELS:
            raise InputError(
                f"At a spacing of {list(requested)} mm, a scan would have {voxel_count:.3g} voxels. "
                f"The limit is {MAX_VOXELS:,}."
            )
        slice_axis = int(target.argmax()) if has_thick_slices(target.tolist()) else None
        return _build_sampling(target.take(with_first(slice_axis or 0)).tolist(), slice_axis, EXACT_TOLERANCE)

    typical = np.median(np.sort(spacings), axis=0).tolist()
    if has_thick_slices(typical):
        slice_axis = int(np.bincount(spacings.argmax(1)).argmax())
        tolerance = THICK_SLICE_TOLERANCE if max(typical) >= MIN_KEPT_THICKNESS else EXACT_TOLERANCE
        ordered = order_spacings(spacings, _build_sampling((1, 1, 1), slice_axis, tolerance))
        target = _choose_spacing(shapes, ordered, tolerance)
        if has_thick_slices(target.tolist()):
            tolerance = tolerance if target[0] >= MIN_KEPT_THICKNESS else EXACT_TOLERANCE
            return _build_sampling(target.tolist(), slice_axis, tolerance)
    return _build_sampling(_choose_spacing(shapes, spacings, 1).tolist(), None, 1)
