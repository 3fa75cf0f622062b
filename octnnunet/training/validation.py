"""Predict and score a fold's validation cases."""

import time
from pathlib import Path

import numpy as np

from octnnunet.data.description import IGNORE
from octnnunet.data.labels import label_image, read_classes
from octnnunet.data.splits import Split
from octnnunet.evaluation.metrics import dice
from octnnunet.evaluation.renewal import current_validation, has_other_labels, is_edited, read_validation
from octnnunet.evaluation.summary import SUMMARY, CaseScores, Summary, score_classes, summarise
from octnnunet.imaging.boxes import ClassFinder
from octnnunet.imaging.contents import content_digest
from octnnunet.imaging.files import mask_name
from octnnunet.imaging.formats import write_image
from octnnunet.imaging.scans import read_scan
from octnnunet.inference.models import islands
from octnnunet.inference.models.model import Model
from octnnunet.inference.segmenting.voting import Segmentation, segment_scan
from octnnunet.preprocessing.cache import CaseCache
from octnnunet.runtime.digests import digest
from octnnunet.runtime.progress import progress_bar
from octnnunet.textfiles.documents import write_json
from octnnunet.training.calibrating import Calibrator
from octnnunet.training.spoiling import Labelled


def validate(model: Model, cache: CaseCache, split: Split, folder: Path, probabilities: bool = False) -> Summary:
    """Write each validation case's mask, their scores, what dropping islands gained, and the fold's calibration.

    Args:
        model: The fold's trained model.
        cache: Holds the training labels. They alone say which islands go, so no case's label reaches its prediction.
        split: Names the training and the validation cases.
        folder: The fold's folder.
        probabilities: Whether to save each case's probabilities too.
    """
    values = model.plan.description.label_values
    whole = _whole_classes(model, cache, split)
    gains = {values[index]: 0.0 for index in whole}
    output_folder = (folder / SUMMARY).parent
    calibrator = Calibrator(model, cache, split.train, folder, whole)
    scores = []
    with progress_bar() as bar:
        for name in bar.track(split.val, description="Validating"):
            case_scores, case_gains = _validate_case(
                model, cache, name, whole, output_folder, probabilities, calibrator
            )
            scores.append(case_scores)
            for index, gain in case_gains.items():
                gains[values[index]] += gain
    calibrator.add_spoilt(split.val, min(case.seconds or 0 for case in scores))
    calibrator.save()
    write_json(folder / islands.FILE, islands.Postprocessing(dice_gains=gains))
    summary = summarise(scores)
    write_json(folder / SUMMARY, summary)  # last, because it marks the fold as finished
    return summary


def stored_summary(cache: CaseCache, folder: Path) -> Summary | None:
    """Return a fold's scores, or None if it is to be validated: it never was, or a case's scan or labels have changed.

    Its masks, and the evidence for dropping islands, would be out of date as well then. But a fold with a mask that a
    user has edited is only scored again, since validating would replace that.
    """
    if not (folder / SUMMARY).exists():
        return None
    cases = read_validation(folder)
    if not any(map(is_edited, cases)) and any(_has_other_input(case, cache) for case in cases):
        return None
    return summarise(current_validation(folder, cache.dataset))


def _has_other_input(case: CaseScores, cache: CaseCache) -> bool:
    has_other_scan = case.scan_digest not in (None, _scan_digest(cache, case.name))
    return has_other_scan or has_other_labels(case, cache.dataset)


def _scan_digest(cache: CaseCache, name: str) -> str:
    identity = cache.identities[name]
    return digest(identity.voxels, identity.spacing)


def _whole_classes(model: Model, cache: CaseCache, split: Split) -> list[int]:
    """Find the classes that lose their islands."""
    description = model.plan.description
    if not model.configuration.recipe.drop_islands:
        return []
    if IGNORE in description.labels:  # where voxels are ignored, other pieces may lie unmarked
        return []
    training_labels = (cache.labels(name)[0] for name in split.train)
    return islands.whole_classes(training_labels, len(description.label_values))


def _validate_case(
    model: Model,
    cache: CaseCache,
    name: str,
    whole: list[int],
    folder: Path,
    probabilities: bool,
    calibrator: Calibrator,
) -> tuple[CaseScores, dict[int, float]]:
    """Write one case's mask, and return its scores and what dropping islands added to each class's Dice."""
    description = model.plan.description
    dataset = cache.dataset
    case = dataset.cases[name]
    mask_file = folder / mask_name(name, case.label)
    probabilities_file = folder / f"{name}.npz" if probabilities else None

    start = time.perf_counter()
    scan = read_scan(case.images)
    with_islands, votes = segment_scan([model], scan, probabilities_file)
    classes = with_islands.copy()
    islands.drop_islands(classes, whole)
    write_image(mask_file, label_image(classes, scan, description.label_values))
    seconds = time.perf_counter() - start

    reference_digest = content_digest([case.label])  # first, so that a change during the reading is noticed
    truth = read_classes(case.label, scan, description)
    calibrator.add(Labelled(scan, truth), Segmentation(classes, votes))
    del votes  # they take more memory than the scoring
    scores = CaseScores(
        metrics=score_classes(truth, classes, scan.spacing, description),
        prediction_file=mask_file,
        reference_file=case.label,
        seconds=seconds,
        case=name,
        prediction_digest=content_digest([mask_file]),
        reference_digest=reference_digest,
        scan_digest=_scan_digest(cache, name),
        **dataset.patients[name]._asdict(),
    )
    return scores, _dice_gains(truth, with_islands, classes, whole)


def _dice_gains(truth: np.ndarray, before: np.ndarray, after: np.ndarray, indices: list[int]) -> dict[int, float]:
    if np.array_equal(before, after):
        return {}
    finder = ClassFinder(truth, before)
    gains = {}
    for index in indices:
        near = finder.around([index])
        true = truth[near] == index
        gains[index] = dice(true, after[near] == index) - dice(true, before[near] == index)
    return gains
