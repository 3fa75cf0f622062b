"""The two stages of a fold, training and validation, and which of them it still needs."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from octnnunet.data.splits import Split
from octnnunet.evaluation.summary import Summary
from octnnunet.inference.models.checkpoint import FINAL, LATEST, load_checkpoint, read_run
from octnnunet.inference.models.model import Model
from octnnunet.preprocessing.cache import CaseCache
from octnnunet.runtime.memory import free_memory_gb
from octnnunet.runtime.plugins import load_plugin
from octnnunet.schema.run import Run
from octnnunet.training.calibrating import Calibrator
from octnnunet.training.fold_folder import START, save_start
from octnnunet.training.locating import train_locator
from octnnunet.training.processes import Processes
from octnnunet.training.validation import stored_summary, validate

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fold:
    """A run with its cases and its folder: all that the first process must tell the others."""

    run: Run
    cache: CaseCache
    split: Split
    folder: Path

    def complete(
        self,
        device: torch.device,
        processes: Processes,
        initial: Mapping[str, Tensor],
        *,
        revalidate: bool,
        probabilities: bool,
    ) -> Summary | None:
        """Do whatever the fold still lacks. Only the first process calls this.

        Args:
            device: Where the network runs.
            processes: The others are called in for the training.
            initial: Weights that a new run starts with.
            revalidate: Whether to validate a finished fold again.
            probabilities: Whether to save the validation cases' probabilities.

        Returns:
            The validation scores, or None if there are no validation cases.
        """
        stored = stored_summary(self.cache, self.folder) if self.run.history and not revalidate else None
        if stored:
            log.info("%s is finished", self.folder)
            return stored
        if (self.folder / FINAL).exists():
            _, model, _ = load_checkpoint(self.folder / FINAL, device)
        else:
            self._log_start(device, processes)
            self._warn_of_memory(device, processes)
            fold = self
            if self.run.settings.regions and not self.run.history:
                save_start(self.folder, self.run, initial)
                run, initial = train_locator(self.run, self.cache, self.split, self.folder, device, initial)
                fold = replace(self, run=run)
            processes.from_first(fold)
            model = fold.fit(device, processes, initial)
        self._warn_of_unlearnt()
        (self.folder / LATEST).unlink(missing_ok=True)
        (self.folder / START).unlink(missing_ok=True)
        if not self.split.val:
            Calibrator(model, self.cache, self.split.train, self.folder).save()  # the cohort alone
            return None
        summary = validate(model, self.cache, self.split, self.folder, probabilities)
        self._log_scores(summary)
        return summary

    def fit(self, device: torch.device, processes: Processes, initial: Mapping[str, Tensor] | None = None) -> Model:
        """Train with the run's own trainer. Every process calls this."""
        trainer_class = load_plugin("trainer", self.run.trainer)
        torch.set_flush_denormal(True)  # many CPUs are far slower on the tiny gradients of confident predictions
        try:
            return trainer_class(self.run, self.cache, self.split, self.folder, device, initial, processes).fit()
        finally:
            torch.set_flush_denormal(False)

    def _log_start(self, device: torch.device, processes: Processes) -> None:
        dataset = self.cache.dataset
        log.info(
            "Training %s %s of %s on %s: %d training and %d validation cases, seed %d",
            self.run.configuration,
            self.folder.name,
            f"{dataset.name} (synthetic)" if dataset.description.synthetic else dataset.name,
            f"{processes.size} × {device}" if processes.size > 1 else device,
            len(self.split.train),
            len(self.split.val),
            self.run.schedule.seed,
        )
        size = "The model, at the size for so short a run" if self.run.short_run else "The model"
        log.info("%s: %s. The batch size is %d", size, self.run.describe_networks(), self.run.settings.batch_size)
        if self.run.history:
            log.info("Continuing from step %d, with the run's own plan, length and seed", self.run.history[-1].steps)

    def _warn_of_memory(self, device: torch.device, processes: Processes) -> None:
        """The system ends a process that runs out of memory with no word of why, so it must be said before."""
        estimate = self.run.settings.estimate
        if estimate is None:
            return
        free = free_memory_gb(device)
        if estimate.memory_gb / processes.size > free:
            log.warning(
                "This needs about %.1f GB, and %.1f are free. If it is killed, that is why.", estimate.memory_gb, free
            )

    def _warn_of_unlearnt(self) -> None:
        unlearnt = read_run(self.folder / FINAL).unlearnt
        if unlearnt:
            log.warning("This fold has not learnt %s. Train it for longer, with --overwrite.", ", ".join(unlearnt))

    def _log_scores(self, summary: Summary) -> None:
        for key, name in self.run.plan.description.foreground.items():
            scores = summary.mean[key]
            if scores["Dice"] is not None:
                log.info("%s: Dice %.4f, border Dice %.4f", name, scores["Dice"], scores["BorderDice"])
