"""The training loop, the same for every backbone."""

import logging
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from rich.progress import Progress, TaskID
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
lazy from batchgenerators.transforms.abstract_transforms import AbstractTransform

from octnnunet.data.splits import Split
from octnnunet.errors import InputError
from octnnunet.imaging.resampling import shift_volumes
from octnnunet.inference.backbones import LeafLogits
from octnnunet.inference.backbones.cascade import CoarseLogits
from octnnunet.inference.models.checkpoint import FINAL, LATEST, load_checkpoint, save_checkpoint
from octnnunet.inference.models.model import Model
from octnnunet.preprocessing.cache import OctreeCache
from octnnunet.runtime.interrupts import deferring_signals
from octnnunet.runtime.memory import PeakMemory
from octnnunet.runtime.progress import progress_bar
from octnnunet.schema.run import Epoch, Run, StageStart
from octnnunet.training.blocks import BlockLoader
from octnnunet.training.feeding import make_block_loader, make_loaders
from octnnunet.training.loading import Batch, PatchLoader
from octnnunet.training.loss import CrossEntropy, LeafLoss, Loss
from octnnunet.training.monitoring import find_unlearnt, log_epoch, plot_progress, score_patches, write_progress
from octnnunet.training.muon import Muon, WhitenedMuon
from octnnunet.training.optimiser_state import OptimiserState
from octnnunet.training.prior import start_at_class_shares
from octnnunet.training.processes import ONE_PROCESS, Processes
lazy from octnnunet.training.augmentation import recipe_transforms

log = logging.getLogger(__name__)
WARM_UP = 0.03  # of the schedule
MAX_BOOSTED_STEPS = 500
REFINER_WARM_UP_STEPS = 60
MIN_REFINER_STEPS = 100
MAX_GRADIENT_NORM = 2.0
VALIDATION_SHARE = 0.06  # batches for each training batch; they are only plotted, and choose nothing
CHECKED_BATCHES = 10
PLOT_SECONDS = 60


class Trainer:
    """Trains one fold. A plug-in overrides `make_loss`, `make_optimisers`, `make_transforms` or `learning_rate`.

    A model with a refiner is trained in two stages: first its U-Net on patches, and then its refiner on blocks.

    Args:
        run: What to train. If it has a history, training continues from the folder's latest checkpoint.
        cache: Holds the preprocessed cases.
        split: Names the training and the validation cases.
        folder: The fold's folder, for checkpoints and the plot.
        device: Where the network runs.
        initial: Weights that a new run starts with, in place of random ones.
        processes: Those that share each batch.

    Example:
        >>> from batchgenerators.transforms.spatial_transforms import MirrorTransform
        >>> class MirroringTrainer(Trainer):
        ...     def make_transforms(self):
        ...         return [*super().make_transforms(), MirrorTransform()]
    """

    def __init__(
        self,
        run: Run,
        cache: OctreeCache,
        split: Split,
        folder: Path,
        device: torch.device,
        initial: Mapping[str, Tensor] | None = None,
        processes: Processes = ONE_PROCESS,
    ) -> None:
        self.run = run
        self.folder = folder
        self.processes = processes
        self._cache = cache
        self._split = split
        if run.history:
            _, self.model, saved_state = load_checkpoint(folder / LATEST, device)
            self.steps = run.history[-1].steps
            self.seconds = run.history[-1].seconds
        else:
            self.model = _new_model(run, device, initial or {})
            saved_state = {}
            self.steps = 0
            self.seconds = run.locator_seconds
        self.recipe = self.model.configuration.recipe
        self.epoch_steps = self.recipe.epoch_steps(len(split.train), self.model.configuration.batch_size)

        self.loss = self.make_loss(processes)
        self._validation_loss = self.make_loss(ONE_PROCESS)
        self.optimisers = self.make_optimisers(list(self.model.network.parameters()))
        self._optimiser_state = OptimiserState(self.model.network, self.optimisers)
        self._optimiser_state.restore(saved_state, folder / LATEST)
        self.training, self.validation = self._make_loaders(cache, split)
        if self.recipe.class_prior and not run.history:
            start_at_class_shares(self.model, self.training, keep=initial or {})
        self._step_memory: PeakMemory | None = None
        self._plotted_at = -math.inf

    def make_loss(self, team: Processes) -> Loss:
        """Make a function of logits (classes, leaves) and the number of voxels of each class in each leaf.

        Args:
            team: The processes that share the batch. `team.total` adds up a sum over them.
        """
        if self.recipe.loss == "cross_entropy":
            return CrossEntropy(team)
        regions = [structure.classes for structure in self.run.plan.description.structures]
        if all(len(classes) <= 1 for classes in regions):
            regions = []
        return LeafLoss(regions, team, self.recipe.revival)

    def make_optimisers(self, parameters: list[torch.nn.Parameter]) -> list[torch.optim.Optimizer]:
        """Make the optimisers. A parameter whose `requires_grad` is off, or that none of them gets, stays as it is.

        Their state is saved with the weights, so it must be a `step` and tensors of their parameter's shape.
        """
        if self.recipe.optimiser == "adam":
            return [torch.optim.Adam(parameters, weight_decay=self.recipe.weight_decay, fused=True)]
        kernels = [parameter for parameter in parameters if parameter.ndim == 5]
        others = [parameter for parameter in parameters if parameter.ndim != 5]
        optimisers: list[torch.optim.Optimizer] = []
        if kernels:
            muon = Muon if self.recipe.optimiser == "muon" else WhitenedMuon
            optimisers.append(muon(kernels, self.recipe.weight_decay))
        if others:
            optimisers.append(torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0, fused=True))
        return optimisers

    def make_transforms(self) -> list[AbstractTransform]:
        """List the batchgenerators transforms that each training sample goes through once it is cut.

        They get `data`, normalised float32 (1, C, D, H, W), and `seg`, class indices (1, 1, D, H, W), and must keep
        both shapes. `numpy.random` and `random` are seeded for each sample.
        """
        augmentation = self.recipe.augmentation
        if augmentation.fixed_copies:  # the stored copies have been through the recipe's already
            return []
        return recipe_transforms(augmentation, self.model.configuration.flat)

    def _make_loaders(self, cache: OctreeCache, split: Split) -> tuple[PatchLoader, PatchLoader | None]:
        return make_loaders(self.model, cache, split, self.run.schedule.seed, self.make_transforms(), self.processes)

    @property
    def progress(self) -> float:
        """The share of the run's minutes or steps that is done."""
        schedule = self.run.schedule
        shares = []
        if schedule.minutes:
            # A locator overruns a very short schedule, since it takes a step whatever the time.
            seconds = max(60 * schedule.minutes - self.run.locator_seconds, 30 * schedule.minutes)
            shares.append((self.seconds - self.run.locator_seconds) / seconds)
        if schedule.epochs or not schedule.minutes:
            shares.append(self.steps / ((schedule.epochs or self.recipe.epochs) * self.epoch_steps))
        return max(shares)

    @property
    def stage_progress(self) -> float:
        """The fraction of the current stage that is done: the U-Net's, or the refiner's. Without one, `progress`."""
        start = self.run.refiner_start
        if start:
            return (self.progress - start.progress) / (1 - start.progress)
        refiner = self.model.configuration.refiner
        return self.progress / (1 - refiner.time_fraction) if refiner else self.progress

    @property
    def learning_rate(self) -> float:
        """The learning rate of the next step, for all the optimisers."""
        if self.recipe.tenfold_drops is not None:
            drops = sum(self.stage_progress >= share for share in self.recipe.tenfold_drops)
            return self.recipe.learning_rate * 0.1**drops
        rising = 0.1 + self.stage_progress / WARM_UP
        falling = max(1 - self.stage_progress, 0)
        return self.recipe.learning_rate * min(rising, falling) * self._compute_rate_factor()

    def _compute_rate_factor(self) -> float:
        """Adapt the learning rate to a stage that has few steps."""
        start = self.run.refiner_start
        step_count = self.steps - (start.steps if start else 0)
        expected_steps = step_count / max(self.stage_progress, 1e-9)
        if start:  # A refiner's first steps mostly add a bias, so with few it must stay near its start.
            warm_up = min((step_count + 1) / REFINER_WARM_UP_STEPS, 1)
            return warm_up * min(max(expected_steps, 1) / MIN_REFINER_STEPS, 1) ** 2
        if self.run.is_pretrained or not step_count:
            return 1
        # In few steps, a new U-Net's logits cannot grow large enough at the usual rate.
        return min(max(MAX_BOOSTED_STEPS / expected_steps, 1), self.recipe.max_rate_boost)

    def fit(self) -> Model:
        """Train to the end of the schedule, and save and return the final model."""
        bar = progress_bar() if self.processes.is_first else Progress(disable=True)
        try:
            with bar:
                task = bar.add_task(f"Training {self.folder.name}", total=1, completed=self.progress)  # type: ignore[arg-type]
                while self.progress < 1:  # a signal's own handler may let training go on
                    with deferring_signals() as signals:
                        self._train_until_stopped(signals, bar, task)
        finally:
            self.training.stop()
        if self.processes.is_first:
            self._finish()
        return self.model

    def step(self) -> float:
        """Train on the next batch, and return its loss."""
        start = self.run.refiner_start
        batch = self._blocks[self.steps - start.steps] if start else self.training[self.steps]
        with self._measuring_memory(), self.processes.exchanging():
            loss = self._differentiate(batch)
        limit = math.inf if self.recipe.optimiser == "adam" else MAX_GRADIENT_NORM
        norm = torch.nn.utils.clip_grad_norm_(self.model.network.parameters(), limit)
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = self.learning_rate
            optimiser.step()
            optimiser.zero_grad()
        self.model.network.zero_grad()  # gradients that no optimiser takes would pile up, and tighten the clipping
        # Only now does the host wait for a GPU, so it has launched the update while the backward pass ran.
        if not math.isfinite(loss.item() + norm.item()):
            raise InputError(
                f"The loss is {loss:.4g} and its gradient {norm:.4g} at step {self.steps}, on "
                f"{', '.join(batch.names)}. Check them, or lower the plan's learning_rate and use --overwrite."
            )
        self.steps += 1
        return loss.item()

    @cached_property
    def _blocks(self) -> BlockLoader:
        return make_block_loader(self.training, self._cache, self._split.train, self.run.schedule.seed)

    def _start_refiner(self) -> None:
        self.training.stop()
        start = StageStart(steps=self.steps, seconds=self.seconds, progress=self.progress)
        self.run = self.run.model_copy(update={"refiner_start": start})
        if self.processes.is_first:
            log.info("The U-Net took %d steps. Training the refiner", self.steps)

    @cached_property
    def _shared_network(self) -> torch.nn.Module:
        """The network, with its gradients averaged over the processes.

        It waits for the gradient of each parameter that is trainable when it is made, so it is made at the first
        step, after a plug-in has frozen any.
        """
        if self.processes.size == 1:
            return self.model.network
        has_stages = self.model.configuration.refiner is not None
        return DistributedDataParallel(self.model.network, find_unused_parameters=has_stages)

    def _measuring_memory(self) -> AbstractContextManager[object]:
        """Measure each epoch's second step. The first may have to load the kernels."""
        if self.steps % self.epoch_steps != 1:
            return nullcontext()
        self._step_memory = PeakMemory(self.model.device)
        return self._step_memory

    def _forward(self, batch: Batch, network: torch.nn.Module) -> tuple[list[Tensor], Tensor]:
        """Return the logits of the answer and of any scout, and the voxel counts that they are judged by."""
        if batch.coarse_logits is not None:
            return self._forward_refiner(batch, network)
        answer = network(batch.volumes)
        expected = (self.model.network.classes, len(answer.grid))
        if answer.logits[0].shape != expected:
            raise InputError(
                f"The {self.model.configuration.backbone} backbone must give logits as (classes, leaves), here "
                f"{expected}; got {tuple(answer.logits[0].shape)}."
            )
        if batch.label_offsets is not None and batch.label_offsets.any():
            answer = _shift_logits(answer, batch.label_offsets)
        outputs, counts = self.model.network.against_labels(answer, batch.labels, batch.rng)
        return outputs, counts.to(self.model.device)

    def _forward_refiner(self, batch: Batch, network: torch.nn.Module) -> tuple[list[Tensor], Tensor]:
        classes = range(self.model.network.classes)
        refined = network(batch.volumes, CoarseLogits(torch.as_tensor(batch.coarse_logits), list(classes)))
        labels = torch.as_tensor(batch.labels).ravel().index_select(0, refined.voxel_indices)
        return [refined.values], self.model.network.encode_labels(labels).to(self.model.device)

    def _differentiate(self, batch: Batch) -> Tensor:
        outputs, counts = self._forward(batch, self._shared_network)
        loss = torch.stack([self.loss(logits, counts) for logits in outputs]).mean()
        del outputs, counts  # so that the backward pass can free them
        loss.backward()
        return loss.detach()

    def _train_until_stopped(self, signals: list[int], bar: Progress, task: TaskID) -> None:
        """Take steps until the schedule ends or any of the processes has got a signal."""
        losses = []
        previous_step_ended = None
        while self.progress < 1:
            if self.stage_progress >= 1:
                self._start_refiner()
                previous_step_ended = None
            progress_before = self.progress
            losses.append(self.step())
            now = time.monotonic()
            if previous_step_ended is not None:  # a stage's first step may compile kernels, so it is not timed
                self.seconds += now - previous_step_ended
            previous_step_ended = now
            self.seconds, stop_requested = self.processes.maximum(self.seconds, bool(signals))
            bar.advance(task, self.progress - progress_before)
            if stop_requested:
                self._save_and_stop(losses)
                return
            if self.steps % self.epoch_steps == 0 or self.progress >= 1:
                self._end_epoch(losses)
                losses = []

    def _end_epoch(self, losses: list[float]) -> None:
        if not self.processes.is_first:
            return
        self._save(losses, *self._validate())
        if time.monotonic() - self._plotted_at > PLOT_SECONDS or self.progress >= 1:
            plot_progress(self.run.history, self.folder / "progress.png")
            self._plotted_at = time.monotonic()

    def _save_and_stop(self, losses: list[float]) -> None:
        if self.processes.is_first:
            self._save(losses)  # without validation, since a scheduler does not wait long
            log.info("Saved at step %d. Continue with --c.", self.steps)
        self.processes.wait_for_all()  # `torchrun` ends all once one has ended

    def _validate(self) -> tuple[float | None, float | None]:
        """Return the loss and the mean Dice on a few fixed patches."""
        if self.validation is None:
            return None, None
        if self.run.refiner_start:  # These scores are the U-Net's, which no longer changes.
            return self._final_unet_scores
        return self._score_unet(self.validation)

    @cached_property
    def _final_unet_scores(self) -> tuple[float, float | None]:
        assert self.validation
        return self._score_unet(self.validation)

    def _score_unet(self, loader: PatchLoader) -> tuple[float, float | None]:
        loss, dice = score_patches(
            self._answers(loader, math.ceil(VALIDATION_SHARE * self.epoch_steps)), self._validation_loss
        )
        if not math.isfinite(loss):
            raise InputError(
                f"The validation loss is {loss} after step {self.steps}. Lower the plan's learning_rate and use "
                "--overwrite."
            )
        return loss, dice

    def _finish(self) -> None:
        self.run = self.run.model_copy(update={"unlearnt": self._unlearnt()})
        save_checkpoint(self.folder / FINAL, self.run, self.model, {})

    def _unlearnt(self) -> list[str]:
        """Name the structures that the network fails to find in its own training patches."""
        answers = self._answers(self.training, min(CHECKED_BATCHES, self.steps))
        return find_unlearnt(answers, self.run.plan.description)

    @torch.no_grad()
    def _answers(self, loader: PatchLoader, batches: int) -> Iterator[tuple[Tensor, Tensor]]:
        for index in range(batches):
            outputs, counts = self._forward(loader[index], self.model.network)
            yield outputs[0], counts

    def _save(self, losses: list[float], validation_loss: float | None = None, dice: float | None = None) -> None:
        epoch = Epoch(
            steps=self.steps,
            seconds=self.seconds,
            loss=float(np.mean(losses)),
            validation_loss=validation_loss,
            validation_dice=dice,
            learning_rate=self.learning_rate,
            progress=min(self.progress, 1),
            step_memory_gb=self._step_memory.gb if self._step_memory else None,
        )
        self.run.history.append(epoch)
        save_checkpoint(self.folder / LATEST, self.run, self.model, self._optimiser_state.tensors())
        log_epoch(epoch, self.epoch_steps)
        write_progress(self.run.history, self.epoch_steps, self.folder / "progress.csv")


def _shift_logits(answer: LeafLogits, offsets: np.ndarray) -> LeafLogits:
    """Interpolate logits on a dense grid at each sample's offset, as prediction does when it upsamples them."""
    shifted = []
    for logits in answer.logits:
        samples = logits.reshape(len(logits), -1, *answer.grid.shape).unbind(1)
        shifted.append(torch.stack(list(map(shift_volumes, samples, offsets.tolist(), strict=True)), 1).flatten(1))
    return LeafLogits(answer.grid, shifted)


def _new_model(run: Run, device: torch.device, initial: Mapping[str, Tensor]) -> Model:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(run.schedule.seed)
        model = Model(run.plan, run.settings, device)
    model.weights.load_state_dict(initial, strict=False)
    return model
