"""Record how a fold's signs of doubt go with its true Dice, on its validation cases as they are and spoilt."""

import itertools
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from octnnunet.data.description import Description
from octnnunet.data.labels import read_classes
from octnnunet.evaluation.metrics import dice
from octnnunet.imaging.boxes import ClassFinder
from octnnunet.imaging.scans import read_scan
from octnnunet.inference.models import model as model_module
from octnnunet.inference.models.checkpoint import FINAL, read_run
from octnnunet.inference.models.islands import drop_islands
from octnnunet.inference.models.model import Model
from octnnunet.inference.quality.calibration import FILE
from octnnunet.inference.quality.evidence import gather_evidence
from octnnunet.inference.quality.signs import read_signs
from octnnunet.inference.segmenting.voting import Segmentation, segment_scan
from octnnunet.preprocessing.cache import CaseCache
from octnnunet.runtime.progress import progress_bar
from octnnunet.schema.calibration import FoldCalibration, Trial
from octnnunet.textfiles.documents import write_json
from octnnunet.training.cohort import describe_cohort
from octnnunet.training.spoiling import DAMAGES, Damage, Labelled

# Shares of the time that the fold has trained for.
COHORT_SHARE = 0.01
SPOILING_SHARE = 0.07
MOST_SPOILT_SCANS = 160
MOST_TRIALS = 2000  # so that a model with many structures still loads quickly


def dice_of_found(truth: np.ndarray, classes: np.ndarray, description: Description) -> dict[str, float]:
    """The Dice of each structure that is in `classes`, by name. The time does not grow with the number of labels."""
    ignored = description.ignored(truth)
    if ignored is not None:
        classes = classes * ~ignored
    finder = ClassFinder(truth, classes)
    scores = {}
    for structure in description.structures:
        near = finder.around(structure.classes)
        found = structure.mask(classes[near])
        if found.any():
            scores[structure.name] = dice(structure.mask(truth[near]), found)
    return scores


@contextmanager
def _without_warnings() -> Iterator[None]:
    """A model's warnings about a spoilt scan would be taken for warnings about the user's."""
    level = model_module.log.level
    model_module.log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        model_module.log.setLevel(level)


class Calibrator:
    """Collects one fold's calibration. It measures the training cases when it is made.

    Args:
        model: The fold's trained model.
        cache: The dataset's cases.
        training_cases: The names of those that it was trained on.
        folder: The fold's folder, with its final checkpoint.
        whole_classes: The classes that keep only their largest piece.
    """

    def __init__(
        self,
        model: Model,
        cache: CaseCache,
        training_cases: Sequence[str],
        folder: Path,
        whole_classes: Sequence[int] = (),
    ) -> None:
        self._model = model
        self._cases = cache.dataset.cases
        self._folder = folder
        self._whole_classes = whole_classes
        run = read_run(folder / FINAL)
        self._training_seconds = run.history[-1].seconds
        self._rng = np.random.default_rng(list(run.split_digest.encode()))  # so that the folds try different things
        self._cohort = describe_cohort(cache, training_cases, COHORT_SHARE * self._training_seconds)
        self._trials: list[Trial] = []

    def add(self, case: Labelled, segmentation: Segmentation, spoilt: bool = False) -> None:
        """Record the structures that were found in a validation case. Its classes have lost their islands."""
        evidence = gather_evidence(segmentation.votes, case.scan, self._model, self._whole_classes)
        scores = dice_of_found(case.truth, segmentation.classes, self._model.plan.description)
        for name, signs in read_signs(evidence, self._cohort).items():
            if name in scores:
                self._trials.append(Trial(structure=name, spoilt=spoilt, dice=scores[name], signs=signs))

    def _read(self, name: str) -> Labelled:
        scan = read_scan(self._cases[name].images)
        return Labelled(scan, read_classes(self._cases[name].label, scan, self._model.plan.description))

    def _add_spoilt_copy(self, name: str, damage: Damage) -> None:
        case = damage(self._read(name), self._rng.random(), self._rng)
        segmentation = segment_scan([self._model], case.scan)
        drop_islands(segmentation.classes, self._whole_classes)
        self.add(case, segmentation, spoilt=True)

    def add_spoilt(self, names: Sequence[str], seconds_each: float) -> None:
        """Segment spoilt copies of some validation cases, for a small share of the time that training took.

        Args:
            names: The cases.
            seconds_each: About how long one takes. None is begun that would end too late.
        """
        deadline = time.perf_counter() + SPOILING_SHARE * self._training_seconds - seconds_each
        cases = itertools.cycle(self._rng.permutation(names).tolist())
        with progress_bar() as bar, _without_warnings():
            for count in bar.track(range(MOST_SPOILT_SCANS), description="Calibrating"):
                if time.perf_counter() > deadline:
                    break
                if count % len(DAMAGES) == 0:
                    damages = self._rng.permutation(len(DAMAGES)).tolist()
                self._add_spoilt_copy(next(cases), DAMAGES[damages.pop()])

    def save(self) -> None:
        """Write the fold's `calibration.json`."""
        kept = sorted(self._rng.permutation(len(self._trials))[:MOST_TRIALS])
        trials = [self._trials[index] for index in kept]
        write_json(self._folder / FILE, FoldCalibration(cohort=self._cohort, trials=trials))
