"""Starting from another model's weights."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from octnnunet.data.dataset import load_dataset
from octnnunet.data.folders import Folders
from octnnunet.data.grouping import Grouping
from octnnunet.data.identity import CaseDigests
from octnnunet.data.splits import MAX_NAMES_SHOWN, Split, splits_ever
from octnnunet.errors import InputError
from octnnunet.inference.models.ensemble import load_ensemble
from octnnunet.inference.models.model import Model
from octnnunet.inference.models.seen import record_seen, seen_cases
from octnnunet.schema.run import Run, Seen
from octnnunet.training.inheriting import inherit

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pretrained:
    """An exported model or a checkpoint to start from, with the dataset that it is to be trained on."""

    source: Path
    digests: CaseDigests
    grouping: Grouping
    folders: Folders

    def start(self, run: Run, split: Split) -> tuple[Run, dict[str, Tensor]]:
        """Prepare a new run to start from this model.

        Returns:
            `run` with the pretrained model's architecture, and the weights that it starts with. The last layer is
            kept for the labels that have the same names.

        Raises:
            InputError: If the pretrained network cannot take the run's scans, or has seen its validation patients.
        """
        return _start_from(self.source, *self.choose_fold(split), run)

    def choose_fold(self, split: Split) -> tuple[Run, Model]:
        """Return a fold that has seen none of a split's validation patients, by preference one with that very split.

        Raises:
            InputError: If there is none.
        """
        problems = []
        for earlier, model in sorted(self._folds, key=lambda fold: fold[0].split_digest != split.digest):
            problem = self._problem_with(earlier, split)
            if not problem:
                return earlier, model
            problems.append(problem)
        raise InputError(
            f"{self.source} {problems[0]}, so the fold's scores would be too high. "
            "Start from a model of this very fold or of other patients, or train the fold 'all'."
        )

    @cached_property
    def _folds(self) -> list[tuple[Run, Model]]:
        ensemble = load_ensemble(self.source, torch.device("cpu"))
        runs = [run.model_copy(update={"seen": self._lineage(run)}) for run in ensemble.runs.values()]
        return list(zip(runs, ensemble.models, strict=True))

    def _lineage(self, earlier: Run) -> list[Seen]:
        """What a model has seen. For one that kept no record, it is looked up in this dataset and in its own."""
        if earlier.seen:
            return earlier.seen
        own, *ancestors = earlier.lineage
        recovered = self._look_up(earlier, self.digests)
        if recovered is None:
            with suppress(InputError):  # its dataset need not be here
                theirs = load_dataset(earlier.plan.dataset, self.folders)
                recovered = self._look_up(earlier, CaseDigests(theirs, self.folders))
        return [recovered or own, *ancestors]

    def _look_up(self, earlier: Run, digests: CaseDigests) -> Seen | None:
        cases = digests.dataset.cases
        for split in (*splits_ever(digests.dataset.name, self.folders), Split(train=list(cases), val=[])):
            if split.digest == earlier.split_digest and cases.keys() >= set(split.train):
                return record_seen(digests, split.train)
        return None

    def _problem_with(self, earlier: Run, split: Split) -> str | None:
        if not split.val:
            return None
        dataset = self.digests.dataset.name
        if Seen(dataset=dataset) in earlier.seen:
            return f"learnt from other folds of {dataset} and kept no record of their scans. It may have seen these"
        together = self.grouping.together
        patients = {together[case] for case in seen_cases(earlier.seen, self.digests, or_alike=True)}
        known = [case for case in split.val if together[case] in patients]
        if known:
            return f"has seen the patients of {len(known)} validation case(s) ({', '.join(known[:MAX_NAMES_SHOWN])})"
        return None


def _start_from(source: Path, earlier: Run, model: Model, run: Run) -> tuple[Run, dict[str, Tensor]]:
    if len(earlier.plan.description.channel_names) != len(run.plan.description.channel_names):
        raise InputError(f"{source} does not fit {run.plan.dataset}: they need the same number of channels.")
    settings, weights = inherit(run.plan, run.settings, model)
    plan = run.plan
    if settings != run.settings:
        log.info("Taking the pretrained network's architecture in place of the plan's, so its estimates do not hold.")
        settings = settings.model_copy(update={"estimate": None, "short_runs": []})
        plan = plan.model_copy(update={"configurations": plan.configurations | {run.configuration: settings}})
        run = run.model_copy(update={"short_run": None})  # its size is part of these settings
    pretrained_on = earlier.pretrained_on if earlier.seen[0] == run.seen[0] else earlier.plan.dataset
    seen = run.seen + [record for record in earlier.seen if record not in run.seen]
    return run.model_copy(
        update={"plan": plan, "is_pretrained": True, "pretrained_on": pretrained_on, "seen": seen}
    ), weights
