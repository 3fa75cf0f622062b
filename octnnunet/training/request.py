"""What the user asked to have trained, and how that is done for one fold without ever losing a run."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from octnnunet.data.dataset import Dataset
from octnnunet.data.folders import TRAINER, Folders
from octnnunet.data.identity import CaseDigests
from octnnunet.data.model_labels import count_model_labelled
from octnnunet.data.splits import Split
from octnnunet.errors import InputError
from octnnunet.evaluation.summary import Summary
from octnnunet.inference.backbones import backbone_class
from octnnunet.inference.models.checkpoint import FINAL, load_checkpoint, read_run
from octnnunet.inference.models.seen import record_seen
from octnnunet.preprocessing.cache import CaseCache
from octnnunet.preprocessing.derived import fill_derived_caches
from octnnunet.runtime.devices import describe_device
from octnnunet.runtime.progress import default_workers
from octnnunet.schema.configuration import Configuration, ShortRun
from octnnunet.schema.plan import Plan
from octnnunet.schema.run import Run, Schedule
from octnnunet.training.fold_folder import claim, latest_checkpoint, read_start, taking_turns, tidy
from octnnunet.training.inheriting import only_refines
from octnnunet.training.log_file import logging_to
from octnnunet.training.pretrained import Pretrained
from octnnunet.training.processes import ONE_PROCESS, Processes
from octnnunet.training.short_runs import choose_short_run, match_voxel_size
from octnnunet.training.stages import Fold


def staged(folder: Path) -> Path:
    """Return the folder in which a fold is retrained, until it can take the earlier one's place."""
    return folder.parent / "retraining" / folder.name


@dataclass(frozen=True)
class Request:
    """The arguments of `train`, checked and loaded. They are the same for each fold.

    Attributes:
        earlier: If the folds are retrained, the model that each starts from.
    """

    dataset: Dataset
    digests: CaseDigests
    folders: Folders
    plan: Plan
    plans: str
    configuration: str
    schedule: Schedule
    device: torch.device
    trainer: str = TRAINER
    processes: Processes = ONE_PROCESS
    all_splits_digest: str | None = None
    pretrained: Pretrained | None = None
    resume: bool = True
    overwrite: bool = False
    revalidate: bool = False
    probabilities: bool = False
    earlier: Mapping[str, Pretrained] | None = None

    def folder(self, fold: str) -> Path:
        """Return the folder for a fold's results."""
        folder = self.folders.fold_folder(self.dataset.name, self.configuration, fold, self.trainer, self.plans)
        return folder if self.earlier is None else staged(folder)

    def _start_of(self, fold: str) -> Pretrained | None:
        return self.pretrained if self.earlier is None else self.earlier.get(fold)

    def choose_run(self, fold: str, split: Split) -> Run:
        """Return the fold's own run if it is to be continued, and else a new one. Nothing is written.

        Raises:
            InputError: If the request does not suit what the fold's folder holds or the number of processes, or the
                pretrained model has seen the fold's validation patients.
        """
        folder = self.folder(fold)
        checkpoint = latest_checkpoint(folder)
        if self.revalidate and not (split.val and checkpoint == folder / FINAL):
            raise InputError(f"{folder} has no finished training with validation cases, so there is nothing for --val.")
        if checkpoint is None or self.overwrite:
            pretrained = self._start_of(fold)
            run = self._create_run(fold, split, pretrained.choose_fold(split)[0] if pretrained else None)
        elif self.resume:
            run = read_run(checkpoint)
            if run.split_digest != split.digest:
                raise InputError(
                    f"{checkpoint} was trained on other cases than the fold now holds. Use --overwrite to start anew, "
                    "or --retrain to start from a finished fold's weights."
                )
        else:
            raise InputError(
                f"{folder} already holds a run. Continue it with --c, or replace it with --overwrite. "
                "After adding or correcting cases, --retrain starts from its weights."
            )
        if run.settings.batch_size < self.processes.size:
            raise InputError(
                f"{self.processes.size} processes cannot share a batch of {run.settings.batch_size}. "
                f"Plan again with --batch_size {self.processes.size} or more."
            )
        return run

    def carry_out(self, fold: str, split: Split) -> Summary | None:
        """Preprocess, train and validate a fold, as far as it still needs that, and return any validation scores."""
        folder = self.folder(fold)
        with claim(folder):
            run = self.choose_run(fold, split)
            is_new = not run.history
            initial: dict[str, Tensor] = {}
            start = read_start(folder) if is_new and self.resume else None
            if start and start[0].split_digest == run.split_digest:
                run, initial = start
            elif is_new:
                run = run.model_copy(update={"seen": [record_seen(self.digests, split.train)]})
                pretrained = self._start_of(fold)
                if pretrained:
                    run, initial = pretrained.start(run, split)
            cache = CaseCache(self.dataset, run.plan, self.folders, self.digests)
            cache.fill(split.train + split.val, default_workers(None))
            fill_derived_caches(cache, run.settings, split.train + split.val, default_workers(None))
            if is_new and run.settings.crop:
                initial |= self._locator_weights(run.settings.crop.locator, fold, split)
            tidy(folder, discard=self.overwrite)  # only once the new run's data has proved readable
            if self.overwrite:
                tidy(staged(folder), discard=True)  # or --c would take it up
            with logging_to(folder):
                return Fold(run, cache, split, folder).complete(
                    self.device, self.processes, initial, revalidate=self.revalidate, probabilities=self.probabilities
                )

    def _create_run(self, fold: str, split: Split, pretrained: Run | None) -> Run:
        settings = self.plan.configuration(self.configuration)
        backbone_class(settings.backbone).check(settings)  # the plan may have been edited
        return Run(
            plan=self.plan,
            configuration=self.configuration,
            trainer=self.trainer,
            schedule=self.schedule,
            short_run=self._select_short_run(fold, settings, pretrained),
            split_digest=split.digest,
            all_splits_digest=self.all_splits_digest,
            model_labelled=count_model_labelled(self.dataset, split.train),
            hardware=describe_device(self.device, self.processes.size),
            torch_version=str(torch.__version__),
        )

    def _select_short_run(self, fold: str, settings: Configuration, pretrained: Run | None) -> ShortRun | None:
        """Choose a smaller size if the minutes call for one. A pretrained U-Net gets the grid nearest to its own.

        A network that only refines its scout is itself a short run's, so it can start any of them.
        """
        if pretrained and self.earlier and pretrained.short_run in settings.short_runs:
            return pretrained.short_run
        if self.processes.size > 1:
            return None
        if pretrained and not only_refines(pretrained.settings):
            return match_voxel_size(self.plan, settings, pretrained)
        if not self.schedule.minutes:
            return None
        return choose_short_run(
            self.plan, self.configuration, self.schedule.minutes, self.device, self._read_other_runs(fold)
        )

    def _read_other_runs(self, fold: str) -> Iterator[Run]:
        """Yield the runs of the model's other folds, as far as they are readable."""
        own = self.folder(fold)
        for directory in sorted(own.parent.glob("fold_*/")):
            checkpoint = latest_checkpoint(directory)
            if checkpoint and directory != own:
                with suppress(InputError):  # That fold's own commands report it.
                    yield read_run(checkpoint)

    def _locator_weights(self, locator: str, fold: str, split: Split) -> dict[str, Tensor]:
        """Return the weights that find a crop, trained on the same fold so that they know no validation case."""
        schedule = Schedule(seed=self.schedule.seed, epochs=self.plan.configuration(locator).recipe.epochs)
        request = Request(
            self.dataset, self.digests, self.folders, self.plan, self.plans, locator, schedule, self.device
        )
        folder = request.folder(fold)
        with taking_turns(folder):
            request.carry_out(fold, split)
        trained, model, _ = load_checkpoint(folder / FINAL, self.device)
        trained.check_follows(self.plan, folder)
        return model.network.state_dict(prefix="locator.")
