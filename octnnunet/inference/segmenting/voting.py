"""Segment one scan with one fold or an ensemble."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk

from octnnunet.imaging.scans import Scan
from octnnunet.inference.models.model import Model
from octnnunet.inference.models.votes import Votes, gather_votes
from octnnunet.runtime.atomic import atomic_path
from octnnunet.schema.preprocessing import Sampling
from octnnunet.transform.probabilities import Probabilities
from octnnunet.transform.scans import preprocess_scan, restore_classes, restore_scores
from octnnunet.transform.upright import Upright


class Segmentation(NamedTuple):
    """A scan's classes, and the votes that they came from."""

    classes: np.ndarray
    """As (D, H, W), on the grid of `scan.channels`."""
    votes: Votes


def _save_probabilities(path: Path, mean: Probabilities, scan: Scan, sampling: Sampling) -> None:
    """As nnU-Net does: (classes, z, y, x) on the grid of the scan's file, with a sum of 1 in each voxel."""
    probabilities = np.empty((mean.classes, *scan.original.size[::-1]), np.float32)
    for index in range(mean.classes):
        image = scan.as_stored(restore_scores(mean.read(index, mean.box), scan, sampling))
        probabilities[index] = sitk.GetArrayViewFromImage(image)
    probabilities.clip(min=0, out=probabilities)  # rounding can leave the background just below 0
    probabilities /= probabilities.sum(0)
    with atomic_path(path) as staged:
        np.savez_compressed(staged, probabilities=probabilities)


def segment_scan(
    models: Sequence[Model], scan: Scan, probabilities: Path | None = None, *, every_fold: bool = False
) -> Segmentation:
    """Give each voxel of a scan the class with the highest mean probability.

    Args:
        models: They share their preprocessing.
        scan: The scan, as it was read.
        probabilities: If given, the `.npz` file to save the mean probabilities in. They are then those of every fold,
            down to the smallest.
        every_fold: Whether all folds vote, however well the first ones agree.
    """
    plan = models[0].plan
    exact = probabilities is not None
    gather = partial(gather_votes, models, exact=exact, every_fold=every_fold or exact)
    volume = preprocess_scan(scan, plan.preprocessing)
    if plan.upright and scan.tilt > plan.learnt_tilt_degrees:
        upright = Upright(volume.shape[1:], scan)
        volume = upright.turn(volume)
        votes = gather(volume)
        mean = upright.turn_back(votes.probabilities)
    else:
        votes = gather(volume)
        mean = votes.probabilities
    if probabilities:
        _save_probabilities(probabilities, mean, scan, plan.preprocessing.sampling)
    return Segmentation(restore_classes(mean, scan, plan.preprocessing.sampling), votes)
