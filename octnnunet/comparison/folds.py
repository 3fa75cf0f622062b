"""Find a dataset's trained folds, ours and nnU-Net's, and choose those to compare."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from octnnunet.data.folders import is_nnunets, short_name
from octnnunet.errors import InputError, suggest
from octnnunet.evaluation.summary import SUMMARY
from octnnunet.inference.models.checkpoint import FINAL, read_run
from octnnunet.schema.run import Run


def model_name(fold: Path) -> str:
    """Name the model that a fold's folder belongs to, as the report does."""
    return short_name(fold.parent)


@dataclass(frozen=True)
class Folds:
    """The folders of the chosen models' folds."""

    finished: list[Path]
    unfinished: list[Path]
    ours: dict[Path, Run]
    """Our finished folds that are compared, with the record of each one's training."""
    nnunets: list[Path]
    """nnU-Net's finished folds that are compared."""

    @property
    def runs(self) -> dict[str, list[Run]]:
        """The records of our folds, by model."""
        runs: dict[str, list[Run]] = {}
        for fold, run in self.ours.items():
            runs.setdefault(model_name(fold), []).append(run)
        return runs


def _started_folds(results: Path) -> list[Path]:
    return sorted(results.glob("*__*__*/fold_[0-9]*/"))


def finished_folds(results: Path) -> list[Path]:
    """List the validated folds in a dataset's results, ours and nnU-Net's."""
    return [fold for fold in _started_folds(results) if (fold / SUMMARY).exists()]


def _chosen_folds(results: Path, only: Sequence[str]) -> list[Path]:
    started = _started_folds(results)
    if not only:
        return started
    names = list(dict.fromkeys(map(model_name, started)))
    for name in only:
        if name not in names:
            raise InputError(f"{results} has no model '{name}'. {suggest(name, names)}It has {', '.join(names)}.")
    return [fold for fold in started if model_name(fold) in only]


def _is_added(fold: Path, added: set[Path]) -> bool:
    return fold.parent.resolve() in added or (fold / SUMMARY.parent).resolve() in added


def find_folds(results: Path, only: Sequence[str], added: Iterable[str | Path]) -> Folds:
    """Find the folds to compare.

    Args:
        results: A dataset's folder of results.
        only: The models to compare. If empty, all of them.
        added: The folders of predictions that the user adds. An nnU-Net model among them is not taken a second time.

    Raises:
        InputError: If `only` names a model that is not there.
    """
    chosen = _chosen_folds(results, only)
    finished = [fold for fold in finished_folds(results) if fold in chosen]
    unfinished = [fold for fold in chosen if fold not in finished]
    added_folders = {Path(folder).resolve() for folder in added}
    ours = {}
    nnunets = []
    for fold in finished:
        if not is_nnunets(fold.parent):
            run = read_run(fold / FINAL)
            if run.configuration in run.plan.models:  # and not a locator, which only places the others' crops
                ours[fold] = run
        elif not _is_added(fold, added_folders):
            nnunets.append(fold)
    return Folds(finished, unfinished, ours, nnunets)
