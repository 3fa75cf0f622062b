"""What the folds of an ensemble make of one scan together."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from octnnunet.inference.models.model import Finding, Model, Search
from octnnunet.transform.probabilities import Probabilities

LEAST_AGREEMENT = 0.8
"""If the first two folds have a lower Dice on any structure, all folds run, and each finds its own boxes."""
GAIN_PER_DISAGREEMENT = 1 / 6


@dataclass(frozen=True)
class Votes:
    """The folds' answer for a scan, on the plan's grid."""

    volume: np.ndarray
    """The preprocessed scan, (C, D, H, W)."""
    probabilities: Probabilities
    """The mean over the folds that ran."""
    folds: int
    """How many ran."""
    agreement: np.ndarray | None
    """For each class, the Dice between the first two folds: see `Probabilities.agreement`. None for a single fold."""
    search: Search
    """Where the first fold looked."""


def _could_gain(agreement: np.ndarray, ran: int, folds: int) -> float:
    """About how much the folds that have not run yet could add to the mean Dice.

    A mean over n folds has 1/n of the variance between them, and that is a small part of a mask's whole error.
    """
    structures = agreement[1:]
    if not (structures >= LEAST_AGREEMENT).all():  # as when neither has found one
        return math.inf
    return GAIN_PER_DISAGREEMENT * (1 - structures.mean()) * (1 / ran - 1 / folds)


def _is_settled(first: Search, second: Search, agreement: np.ndarray) -> bool:
    """Whether two locators have led to the same boxes, and the folds agree in them. A third would add nothing."""
    return set(first.boxes) == set(second.boxes) and bool((agreement >= LEAST_AGREEMENT).all())


def _average_folds(
    folds: Sequence[Callable[..., Finding]], least_gain: float
) -> tuple[Finding, int, np.ndarray | None]:
    """Call one fold after another, with the options `known` and `settled` of `Model.segment_downsampled`.

    Returns:
        The mean probabilities with the first fold's search, the number of folds that ran, and their agreement.
    """
    total, search = folds[0]()
    agreement = None
    settled = None
    ran = 1
    for segment in folds[1:]:
        if agreement is not None and _could_gain(agreement, ran, len(folds)) < least_gain:
            break
        is_disputed = agreement is not None and (agreement < LEAST_AGREEMENT).any()
        probabilities, own_search = segment(known=[] if is_disputed else search.boxes, settled=settled)
        if agreement is None:
            agreement = total.agreement(probabilities)
            settled = search if _is_settled(search, own_search, agreement) else None
        total.add_all(probabilities)
        ran += 1
    if ran > 1:
        total.multiply(1 / ran)
    return Finding(total, search), ran, agreement


def _segment_alone(model: Model, volume: np.ndarray, exact: bool, **_other_grids_boxes: object) -> Finding:
    return model.segment(volume, exact=exact)


def gather_votes(
    models: Sequence[Model], volume: np.ndarray, *, exact: bool = False, every_fold: bool = False
) -> Votes:
    """Segment a preprocessed (C, D, H, W) scan with one fold after another, for as long as more could improve it.

    Folds that share a grid are averaged on it, and the first fold's refiner corrects the mean.

    Args:
        models: The folds.
        volume: The scan.
        exact: As for `Model.segment`.
        every_fold: Whether all run, however well the first ones agree.
    """
    first = models[0]
    least_gain = 0 if every_fold else first.plan.least_fold_gain
    if len({(model.configuration.downsampling, model.plan.trim_padding) for model in models}) > 1:
        folds = [partial(_segment_alone, model, volume, exact) for model in models]
        mean, ran, agreement = _average_folds(folds, least_gain)
        return Votes(volume, mean.probabilities, ran, agreement, mean.search)
    source = first.prepare_input(volume)
    folds = [partial(model.segment_downsampled, source, exact=exact) for model in models]
    mean, ran, agreement = _average_folds(folds, least_gain)
    return Votes(volume, first.restore_resolution(mean, source, exact=exact), ran, agreement, mean.search)
