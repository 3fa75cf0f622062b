"""Overlap and surface metrics for one structure, given as two boolean masks of shape (D, H, W).

The values are MONAI's, to float32's precision. Its functions are not called because they take several times as long,
finding the surfaces and their distances anew for each metric, and scoring would have to import torch.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.spatial import KDTree  # slow to import, and prediction needs only volumes

from octnnunet.imaging.masks import bounding_box, with_neighbours

BAND = 2  # voxels on either side of the true border
SURFACE_TOLERANCE = 1.0  # mm, wherever the voxels' size allows it
MAX_TOLERANCE_VOXELS = 3
ROUNDING = 1.0001  # headers round the spacing, which must not put a neighbour beyond a tolerance of one voxel


class Metric(NamedTuple):
    """How a metric is shown, and the score of a perfect prediction."""

    title: str
    perfect: float
    digits: int


METRICS = {
    "Dice": Metric("Dice", perfect=1, digits=3),
    "BorderDice": Metric("Border Dice", perfect=1, digits=3),
    "SurfaceDice": Metric("Surface Dice", perfect=1, digits=3),
    "HD95": Metric("HD95 (mm)", perfect=0, digits=1),
    "MeanSurfaceDistance": Metric("Mean surface distance (mm)", perfect=0, digits=2),
}


def _count(mask: np.ndarray) -> int:
    return int(np.count_nonzero(mask))


def dice(truth: np.ndarray, prediction: np.ndarray) -> float:
    """Compute the Dice coefficient of two masks. It is 0 if both are empty."""
    total = _count(truth) + _count(prediction)
    return 2 * _count(truth & prediction) / total if total else 0.0


def _surface(mask: np.ndarray) -> np.ndarray:
    """Mark the voxels that share a face with the background."""
    inside = with_neighbours(mask, np.logical_and, [0])
    inside &= with_neighbours(mask, np.logical_and, [1])
    inside &= with_neighbours(mask, np.logical_and, [2])
    return mask ^ inside


def _coordinates(mask: np.ndarray) -> np.ndarray:
    """List the marked voxels as (voxels, 3), as `np.argwhere` does more slowly."""
    return np.stack(np.unravel_index(np.flatnonzero(mask), mask.shape), axis=1)


def _distances(source: np.ndarray, target: np.ndarray, spacing: Sequence[float]) -> np.ndarray:
    """Measure from each voxel of one surface to the nearest of another, in float32 as MONAI does, in no order."""
    starts = _coordinates(source & ~target)  # a voxel on both surfaces needs no search
    ends = _coordinates(target)
    tree = KDTree(ends * spacing, balanced_tree=False, compact_nodes=False)
    _, nearest = tree.query(starts * spacing)
    distances = np.linalg.norm((starts - ends[nearest]) * spacing, axis=1).astype(np.float32)
    on_both = _count(source) - len(starts)
    return np.pad(distances, (0, on_both))


def surface_tolerance(spacing: Sequence[float]) -> float:
    """Choose the surface Dice's tolerance in millimetres: 1 mm, but from one to three voxels within a slice.

    Below one voxel only identical surfaces would agree, and at many voxels any would.

    >>> surface_tolerance((0.625, 0.39, 0.39)), surface_tolerance((10, 1.5, 1.5))
    (1.0, 1.5)
    """
    voxel = float(sorted(spacing)[1])  # the largest may be a thick slice's
    return min(max(SURFACE_TOLERANCE, voxel), MAX_TOLERANCE_VOXELS * voxel)


def describe_tolerances(tolerances: Iterable[float]) -> str:
    """Put the tolerances of some cases into words.

    >>> describe_tolerances([1.5, 1.5]), describe_tolerances([1.37, 1.92])
    ('1.5 mm', "1.37 to 1.92 mm, by each scan's spacing")
    """
    distinct = sorted({float(f"{tolerance:.3g}") for tolerance in tolerances})
    if len(distinct) == 1:
        return f"{distinct[0]:g} mm"
    return f"{distinct[0]:g} to {distinct[-1]:g} mm, by each scan's spacing"


def _surface_scores(
    truth: np.ndarray, prediction: np.ndarray, spacing: Sequence[float], tolerance: float
) -> dict[str, float]:
    true_surface = _surface(truth)
    predicted_surface = _surface(prediction)
    to_truth = _distances(predicted_surface, true_surface, spacing)
    to_prediction = _distances(true_surface, predicted_surface, spacing)
    both = np.concatenate([to_truth, to_prediction])
    return {
        "SurfaceDice": float(np.mean(both <= tolerance * ROUNDING)),
        "HD95": float(max(np.percentile(to_truth, 95), np.percentile(to_prediction, 95))),
        "MeanSurfaceDistance": float(both.mean(dtype=np.float64)),
    }


def _cropped(truth: np.ndarray, prediction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut away what is background in both masks, but for a rim of one voxel."""
    box = bounding_box(truth | prediction)
    return np.pad(truth[box], 1), np.pad(prediction[box], 1)


def _overlap_scores(truth: np.ndarray, prediction: np.ndarray) -> dict[str, float]:
    axes = [0, 1, 2] * BAND  # a step along each axis in turn is one of a 3×3×3 element
    dilated = with_neighbours(truth, np.logical_or, axes)
    eroded = with_neighbours(truth, np.logical_and, axes)
    band = dilated ^ eroded
    return {"Dice": dice(truth, prediction), "BorderDice": dice(truth & band, prediction & band)}


def score_overlap(truth: np.ndarray, prediction: np.ndarray) -> dict[str, float]:
    """Compute only `Dice` and `BorderDice`, which need no spacing."""
    return _overlap_scores(*_cropped(truth, prediction))


def millilitres(voxels: int, spacing: Sequence[float]) -> float:
    """Convert a count of voxels to a volume. `spacing` is in millimetres."""
    return voxels * math.prod(spacing) / 1000


def score_structure(
    truth: np.ndarray,
    prediction: np.ndarray,
    spacing: Sequence[float],
    tolerance: float | None = None,
    *,
    scan_shape: Sequence[int] | None = None,
) -> dict[str, float]:
    """Compute every metric of one structure.

    Args:
        truth: The reference's mask.
        prediction: The predicted mask, on the same grid.
        spacing: Of the three axes, in millimetres.
        tolerance: The surface Dice's, in millimetres. By default, the `surface_tolerance` of the spacing.
        scan_shape: That of the whole scan, if the masks are only the part of it that holds the structure.

    Returns:
        The `METRICS`, IoU, counts of voxels, both volumes and the tolerance, under nnU-Net's names where it has them.
        A missed or invented structure scores worst: 0 on overlap, and the scan's diagonal on distance. One that is
        absent from both masks scores NaN.
    """
    tolerance = tolerance or surface_tolerance(spacing)
    diagonal = math.hypot(*np.multiply(scan_shape or truth.shape, spacing))
    truth, prediction = _cropped(truth, prediction)
    n_ref = _count(truth)
    n_pred = _count(prediction)
    hits = _count(truth & prediction)

    scores = dict.fromkeys([*METRICS, "IoU"], math.nan)
    if n_ref or n_pred:
        scores |= _overlap_scores(truth, prediction)
        scores["IoU"] = hits / (n_ref + n_pred - hits)
    if n_ref and n_pred:
        scores |= _surface_scores(truth, prediction, spacing, tolerance)
    elif n_ref or n_pred:
        scores |= {"SurfaceDice": 0, "HD95": diagonal, "MeanSurfaceDistance": diagonal}
    counts = {"TP": hits, "FP": n_pred - hits, "FN": n_ref - hits, "n_pred": n_pred, "n_ref": n_ref}
    volumes = {"ml_pred": millilitres(n_pred, spacing), "ml_ref": millilitres(n_ref, spacing)}
    return scores | counts | volumes | {"tolerance_mm": tolerance}
