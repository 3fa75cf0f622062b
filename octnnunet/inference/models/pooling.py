"""Whether a model's folds are one experiment, so that their scores or their votes may be pooled."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from octnnunet.data.splits import Split
from octnnunet.errors import InputError
from octnnunet.evaluation.summary import SUMMARY, CaseScores, Summary
from octnnunet.schema.run import Run
from octnnunet.textfiles.documents import read_json


def validated_cases(fold: Path) -> list[CaseScores]:
    """Read the scores of a fold of ours. It has none until it is validated."""
    path = fold / SUMMARY
    return read_json(path, Summary).metric_per_case if path.exists() else []


def _of_different_splits(runs: Mapping[Path, Run], stored: Sequence[Split]) -> tuple[Path, Path] | None:
    """Find two folds that no one list of splits has given."""
    digests = {split.digest for split in stored}
    current = [fold for fold, run in runs.items() if run.split_digest in digests]
    outdated = [fold for fold in runs if fold not in current]
    if not outdated:
        return None
    if current:
        return outdated[0], current[0]

    recorded = {run.all_splits_digest: fold for fold, run in runs.items() if run.all_splits_digest}
    if len(recorded) > 1:
        first, second, *_ = recorded.values()
        return first, second
    if all(run.all_splits_digest for run in runs.values()):
        return None
    fold_of: dict[str, Path] = {}
    for fold in runs:
        for case in validated_cases(fold):
            if fold_of.setdefault(case.name, fold) != fold:
                return fold_of[case.name], fold
    return None


def check_one_experiment(runs: Mapping[Path, Run], stored: Sequence[Split] = (), *, advice: str) -> None:
    """Refuse folds that were trained with different plans or on different splits.

    Args:
        runs: The folds of one model, by their folders.
        stored: The dataset's splits, if they are at hand.
        advice: What else the user can do, as the end of a sentence.
    """
    if len(runs) < 2:
        return
    remedy = f"Train the outdated folds again with --overwrite, {advice}."
    (first, first_run), *others = runs.items()
    for fold, run in others:
        if run.configuration != first_run.configuration or not run.follows(first_run.plan):
            raise InputError(f"{first} and {fold.name} were trained with different plans. {remedy}")
    pair = _of_different_splits(runs, stored)
    if pair:
        raise InputError(f"{pair[0]} and {pair[1].name} were trained on different splits. {remedy}")
