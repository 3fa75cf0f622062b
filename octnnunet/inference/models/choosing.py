"""Which of a dataset's trained configurations to use when the user names none."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from octnnunet.data.folders import PLANS, TRAINER, Folders, find_dataset
from octnnunet.inference.models.checkpoint import FINAL, read_run
from octnnunet.inference.models.pooling import validated_cases

log = logging.getLogger(__name__)
DEFAULT = "octree"

type Scores = dict[tuple[str, int | str], float]
"""Validation Dice, by case and structure."""


def _finished_folds(folder: Path, folds: Sequence[int | str]) -> list[Path]:
    """A configuration's finished folds. If `folds` names some, it must have them all."""
    finished = sorted(checkpoint.parent for checkpoint in folder.glob(f"fold_*/{FINAL}"))
    if not folds:
        return finished
    named = [folder / f"fold_{fold}" for fold in folds]
    return named if set(named) <= set(finished) else []


def _scores(folds: list[Path]) -> Scores:
    scores: Scores = {}
    for fold in folds:
        for case in validated_cases(fold):
            for key, metrics in case.metrics.items():
                dice = metrics["Dice"]
                if dice is not None:
                    scores[case.name, key] = dice
    return scores


def _mean_dice(scores: Scores, cases: set[str]) -> float:
    """The mean over these cases, and then over the structures, as in `summary.json`."""
    by_structure: dict[int | str, list[float]] = {}
    for (case, key), dice in scores.items():
        if case in cases:
            by_structure.setdefault(key, []).append(dice)
    return fmean(map(fmean, by_structure.values()))


def _cases(scores: Scores) -> set[str]:
    return {case for case, _ in scores}


def _choose(scores: Mapping[str, Scores]) -> tuple[str, str]:
    """The best configuration, and why. One replaces another only by a higher Dice on the cases that both have."""
    best, *others = sorted(scores, key=lambda name: (-len(_cases(scores[name])), name != DEFAULT, name))
    why = "no other was validated on the same cases" if others else "no other is trained"
    for other in others:
        shared = _cases(scores[best]) & _cases(scores[other])
        if not shared:
            continue
        dice = {name: _mean_dice(scores[name], shared) for name in (best, other)}
        best, loser = sorted(dice, key=lambda name: -dice[name])
        why = f"its Dice is {dice[best]:.3f} and that of {loser} {dice[loser]:.3f}, on {len(shared)} validation cases"
    return best, why


def best_configuration(
    dataset: str | int,
    trainer: str = TRAINER,
    plans: str = PLANS,
    folders: Folders | None = None,
    folds: Sequence[int | str] | None = None,
) -> str:
    """Name the trained configuration with the highest cross-validated Dice, and log the choice.

    Configurations are compared only on the validation cases that they share, so an easy fold wins nothing. Where they
    share none, the one with more validation cases is taken.

    Args:
        dataset: Its name or number.
        trainer: Only this trainer's configurations count.
        plans: Only this plan's configurations count.
        folders: By default, those that nnU-Net's variables name.
        folds: If given, only configurations that have these folds count, and they are compared on these.

    Returns:
        Its name, or "octree" if none is trained.
    """
    folders = folders or Folders.from_environment()
    prefix = folders.model_folder(find_dataset(folders.results, dataset), "", trainer, plans)
    scores = {}
    for folder in sorted(prefix.parent.iterdir()):
        name = folder.name.removeprefix(prefix.name)
        finished = _finished_folds(folder, folds or []) if name != folder.name else []
        if finished and name in read_run(finished[0] / FINAL).plan.models:  # which leaves out a crop's locator
            scores[name] = _scores(finished)
    if not scores:
        return DEFAULT
    best, why = _choose(scores)
    log.info("Taking the configuration %s: %s. -c chooses another.", best, why)
    return best
