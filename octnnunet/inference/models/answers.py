"""The network's answers for the boxes of one scan, and which of them to believe."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from octnnunet.imaging.boxes import Box
from octnnunet.schema.configuration import Regions
from octnnunet.transform.probabilities import ANY_STRUCTURE, Probabilities


def _supports(answer: Probabilities, located: np.ndarray, regions: Regions) -> list[np.ndarray]:
    """For each class of the foreground, the locator's probability in each voxel where the network has found it."""
    supports = []
    for index in range(1, answer.classes):
        found = answer.found(index)
        voxels = np.argwhere(found[1]) + found[0].start if found else np.empty((0, 3), int)
        supports.append(located[index][*(voxels // regions.locator.coarsening).T])
    return supports


def _mean(support: np.ndarray) -> float:
    return float(support.mean()) if support.size else 0


def _evidence(support: np.ndarray) -> float:
    """High only for what is both large and well supported, so that neither a speck nor a sprawl outranks the organ."""
    return support.size * _mean(support) ** 2


def drop_repeats(answers: Sequence[Probabilities], located: np.ndarray, regions: Regions) -> None:
    """Where two boxes have found the same structures, leave their overlap to the better one, in place.

    Otherwise the mask would be the union of both, and too large.

    Args:
        answers: For the boxes of one scan.
        located: The locator's (classes, d, h, w) probabilities for that scan.
        regions: The model's settings.
    """
    ranked = sorted(answers, key=lambda answer: -sum(map(_evidence, _supports(answer, located, regions))))
    for better, worse in combinations(ranked, 2):
        shared = worse.box.within(better.box)
        repeated = worse.stored(ANY_STRUCTURE, shared) > 0.5
        found_by_both = repeated & (better.stored(ANY_STRUCTURE, shared) > 0.5)
        if 2 * found_by_both.sum() > repeated.sum():
            worse.multiply(0, shared)


def drop_unsupported(answers: Sequence[Probabilities], located: np.ndarray, regions: Regions) -> None:
    """Turn a class into background, in place, in surplus boxes where the two networks agree less than in the best.

    Both networks can be fooled by anatomy that training never showed, but seldom into the same shape. The arguments
    are those of `drop_repeats`.
    """
    if regions.most is None or len(answers) <= regions.most:
        return
    by_answer = [_supports(answer, located, regions) for answer in answers]
    for index, supports in enumerate(zip(*by_answer, strict=True), start=1):
        ranked = sorted(zip(supports, answers, strict=True), key=lambda pair: -_evidence(pair[0]))
        best_support, _ = ranked[0]
        for support, answer in ranked[regions.most :]:
            if _mean(support) < regions.least_support * _mean(best_support):
                answer.drop(index)


def join_answers(answers: Sequence[Probabilities], whole: Box) -> Probabilities:
    """One answer for the `whole` scan, made in the first. Where boxes overlap, the surer of a structure counts."""
    joined, *others = answers
    joined.place(np.zeros(3, int), whole)
    for answer in others:
        is_surer = answer.stored(ANY_STRUCTURE, answer.box) >= joined.stored(ANY_STRUCTURE, answer.box)
        joined.multiply(~is_surer, answer.box)
        answer.multiply(is_surer)
        joined.add_all(answer)
    return joined
