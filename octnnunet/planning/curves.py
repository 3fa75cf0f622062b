"""Measure, on a few cases, what each footprint costs in τ and keeps of the labels."""

from collections.abc import Sequence

import numpy as np

from octnnunet.data.dataset import Case
from octnnunet.data.description import Description
from octnnunet.data.labels import read_classes
from octnnunet.imaging.intensities import in_units
from octnnunet.imaging.scans import read_scan
from octnnunet.octree import Splitter
from octnnunet.planning.restored_dice import RestoredDice
from octnnunet.runtime.progress import progress_bar
from octnnunet.schema.fingerprint import Curve, CurvePoint
from octnnunet.schema.preprocessing import Preprocessing, Window
from octnnunet.transform.window import window_score

FOOTPRINTS = (0.05, 0.125, 0.24, 0.42)  # the study's
CURVE_CASES = 8
CURVE_VOXELS = 20_000_000  # no more cases are measured once this many voxels have been


def _read_case(case: Case, description: Description, preprocessing: Preprocessing) -> tuple[np.ndarray, np.ndarray]:
    """The normalised (C, D, H, W) scan and its classes, transposed but not resampled."""
    scan = read_scan(case.images)
    axes = preprocessing.sampling.axes_for(scan.spacing)
    classes = description.without_ignored(read_classes(case.label, scan, description))
    channels = []
    converted = in_units(scan.channels, preprocessing.schemes)
    for channel, normalisation in zip(converted, preprocessing.normalisation, strict=True):
        channels.append(normalisation.apply(channel).transpose(axes))
    return np.ascontiguousarray(channels), classes.transpose(axes)


def measure_tree(splitter: Splitter, footprint: float, restored: RestoredDice) -> list[float]:
    """Of the tree nearest to a footprint: τ, the restored Dice, and the footprints after one and two poolings."""
    tau = splitter.tau_for(max(footprint, splitter.smallest_footprint))
    return [
        max(tau, 0),
        restored.at(splitter.scores, tau),
        splitter.footprint_at(tau, poolings=1),
        splitter.footprint_at(tau, poolings=2),
    ]


def _curve(window: Window, footprints: Sequence[float], trees: Sequence[Sequence[float]], std: float) -> Curve:
    """From `measure_tree`'s figures at each footprint. `std` turns τ back into the first channel's units."""
    points = [
        CurvePoint(footprint=footprint, tau=round(tau * std, 3), restored_dice=dice, pooled_footprints=(once, twice))
        for footprint, (tau, dice, once, twice) in zip(footprints, trees, strict=True)
    ]
    return Curve(window=window, points=points)


def measure_curves(
    cases: Sequence[Case],
    description: Description,
    preprocessing: Preprocessing,
    flat: bool,
    windows: Sequence[Window],
    extra_footprints: Sequence[float],
) -> list[Curve]:
    """One curve for each window, the one that keeps the labels best first. Each has the study's footprints too."""
    footprints = sorted({*FOOTPRINTS, *extra_footprints})
    normalisation = preprocessing.normalisation
    by_case = []
    voxels = 0
    with progress_bar() as bar:
        for case in bar.track(cases, description="Measuring octrees"):
            volume, classes = _read_case(case, description, preprocessing)
            restored = RestoredDice(classes, flat)
            by_window = []
            for window in windows:
                splitter = Splitter(volume, score=window_score(window, normalisation), flat=flat)
                by_window.append([measure_tree(splitter, footprint, restored) for footprint in footprints])
            by_case.append(by_window)
            voxels += classes.size
            if voxels > CURVE_VOXELS:
                break
    means = np.mean(by_case, axis=0).tolist()
    curves = [
        _curve(window, footprints, trees, normalisation[0].std) for window, trees in zip(windows, means, strict=True)
    ]
    return sorted(curves, key=lambda curve: -sum(curve.at(footprint).restored_dice for footprint in FOOTPRINTS))
