"""Training a run's locator, and checking that it finds the training cases' structures."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import override

import torch
from torch import Tensor

from octnnunet.data.splits import Split
from octnnunet.imaging.boxes import labelled_pieces
from octnnunet.inference.models.model import Model
from octnnunet.inference.models.regions import located_regions
from octnnunet.preprocessing.cache import CaseCache
from octnnunet.preprocessing.derived import get_network_cache
from octnnunet.schema.run import Run, Schedule
from octnnunet.training.store import CaseStore
from octnnunet.training.trainer import Trainer

log = logging.getLogger(__name__)
MAX_TIME_SHARE = 0.1  # of a run that is given in minutes, for each attempt
ATTEMPTS = 3
CHECKED_CASES = 50
MIN_SEEN_SHARE = 0.5  # of a structure's box; prediction follows a structure that goes on beyond what it saw
MAX_MISSED_CASES = 0.02


class _LocatorTrainer(Trainer):
    """Writes nothing: the locator's weights go into the checkpoints of the run that it serves."""

    @override
    def _end_epoch(self, losses: list[float]) -> None:
        pass

    @override
    def _save_and_stop(self, losses: list[float]) -> None:
        log.info("Stopped while training the locator. Continue with --c.")

    @override
    def _finish(self) -> None:
        log.info("The locator took %d steps and %.0f s", self.steps, self.seconds)


def _locator_run(run: Run, attempt: int) -> Run:
    regions = run.settings.to_network_grid().regions
    assert regions
    epochs = regions.locator.recipe.epochs
    seed = run.schedule.seed + attempt  # so that it sees other patches
    if run.schedule.minutes:
        schedule = Schedule(seed=seed, epochs=epochs, minutes=MAX_TIME_SHARE * run.schedule.minutes)
    else:
        schedule = Schedule(seed=seed, epochs=min(epochs, run.schedule.epochs or epochs))
    # To the locator, the grid of the U-Net that it serves is the plan's.
    preprocessing = run.plan.preprocessing.scale_spacing(run.settings.downsampling)
    changes = {"configurations": {run.configuration: regions.locator}, "preprocessing": preprocessing}
    plan = run.plan.model_copy(update=changes)
    return run.model_copy(update={"plan": plan, "schedule": schedule, "history": [], "short_run": None})


def _misses_a_structure(model: Model, store: CaseStore, name: str) -> bool:
    """Whether the network would not be shown one of the pieces that a training case's labels hold."""
    regions = model.configuration.regions
    assert regions and model.locator
    located = model.locator.probabilities(store[name].image).numpy()
    shown = [model.box_for(region) for region in located_regions(located, regions)]
    labels, _ = store.cache.labels(name)
    shown = [box.scaled(store.cache.label_scale) for box in shown]
    for piece in labelled_pieces(model.plan.description.without_ignored(labels)):
        if sum(piece.within(box).voxels for box in shown) < MIN_SEEN_SHARE * piece.voxels:
            return True
    return False


def _missed_share(run: Run, trainer: Trainer) -> float:
    """The share of the training cases in which the trainer's locator misses a structure."""
    with torch.device("meta") as nowhere:  # only its locator is run
        model = Model(run.plan, run.settings, nowhere)
    model.locator = trainer.model
    names = trainer.training.names
    checked = names[:: 1 + len(names) // CHECKED_CASES]
    return sum(_misses_a_structure(model, trainer.training.store, name) for name in checked) / len(checked)


def train_locator(
    run: Run, cache: CaseCache, split: Split, folder: Path, device: torch.device, initial: Mapping[str, Tensor]
) -> tuple[Run, dict[str, Tensor]]:
    """Train the locator of a new run that has `regions`. It is quick, so an interrupted one is simply trained again.

    A locator that misses structures of its own training cases is trained on. If that does not help either, the run
    does without it, and its network sees whole scans.

    Returns:
        The run with the locator's time counted, and the weights that it starts with.
    """
    log.info("Training the locator first")
    weights = {
        name.replace("locator.", "network.", 1): tensor
        for name, tensor in initial.items()
        if name.startswith("locator.")
    }
    training_only = Split(train=split.train, val=[])
    network_cache = get_network_cache(cache, run.settings)
    seconds = 0.0
    for attempt in range(ATTEMPTS):
        trainer = _LocatorTrainer(_locator_run(run, attempt), network_cache, training_only, folder, device, weights)
        weights = trainer.fit().weights.state_dict()
        seconds += trainer.seconds
        missed = _missed_share(run, trainer)
        if missed <= MAX_MISSED_CASES:
            break
        log.info("It misses a structure in %.0f%% of the training cases", 100 * missed)
    else:
        log.warning("The locator has not learnt to find the structures, so the network will see whole scans.")
    run = run.model_copy(update={"locator_seconds": seconds, "locator_failed": missed > MAX_MISSED_CASES})
    return run, {**initial, **trainer.model.network.state_dict(prefix="locator.")}
