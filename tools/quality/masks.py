"""Segment cases as they are and spoilt, and keep all that an assessment needs, with the true Dice."""

import itertools
import time
from typing import NamedTuple

import numpy as np

from octnnunet.data.labels import read_classes
from octnnunet.errors import InputError
from octnnunet.evaluation.metrics import dice
from octnnunet.imaging.scans import read_scan
from octnnunet.inference.models.islands import drop_islands
from octnnunet.inference.quality.assessment import assess
from octnnunet.inference.quality.evidence import gather_evidence, is_noise
from octnnunet.inference.segmenting.voting import segment_scan
from octnnunet.training.spoiling import Labelled
from octnnunet.transform.modality import check_modality

UNSPOILT = "unspoilt"


class Mask(NamedTuple):
    damage: str
    evidence: dict
    scan_is_noise: bool
    dice: list[float]
    """For each structure."""
    segmenting_seconds: float
    assessing_seconds: float


def _mask_of(ensemble, case, damage):
    model = ensemble.models[0]
    description = model.plan.description
    whole = [description.label_values.index(value) for value in ensemble.whole_labels]
    start = time.process_time()
    check_modality(case.scan, model.plan)
    classes, votes = segment_scan(ensemble.models, case.scan)
    drop_islands(classes, whole)
    segmented = time.process_time()
    evidence = gather_evidence(votes, case.scan, model, whole)
    scan_is_noise = is_noise(case.scan)
    assess(evidence, ensemble.calibration, scan_is_noise)
    assessed = time.process_time()
    scores = [dice(structure.mask(case.truth), structure.mask(classes)) for structure in description.structures]
    return Mask(damage, evidence, scan_is_noise, scores, segmented - start, assessed - segmented)


def make_masks(ensemble, dataset, names, damages, copies, seed):
    """Each case once as it is, and in spoilt `copies`. The damages take turns, each at a random severity."""
    rng = np.random.default_rng(seed)
    turns = itertools.cycle(rng.permutation(damages))
    masks = []
    for name in names:
        files = dataset.cases[name]
        scan = read_scan(files.images)
        case = Labelled(scan, read_classes(files.label, scan, dataset.description))
        masks.append(_mask_of(ensemble, case, UNSPOILT))
        for damage in itertools.islice(turns, copies):
            try:
                masks.append(_mask_of(ensemble, damage(case, rng.random(), rng), damage.__name__))
            except InputError as refusal:
                print(f"No mask after {damage.__name__}: {refusal}")
    return masks
