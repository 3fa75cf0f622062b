"""How training is going: scores on a few validation patches, a line in the log, and the `progress` files."""

import logging
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
lazy from matplotlib.figure import Figure

from octnnunet.data.description import Description
from octnnunet.runtime.atomic import atomic_path
from octnnunet.schema.run import Epoch
from octnnunet.textfiles.tables import write_csv
from octnnunet.training.loss import Loss

log = logging.getLogger(__name__)
LEARNT_DICE = 0.3  # on training patches; a class that is dead, or mistaken for another, scores less


def _confusion(logits: Tensor, counts: Tensor) -> Tensor:
    """The voxels of each true class (rows) that are given each class (columns)."""
    chosen = logits == logits.amax(0)
    return (counts @ chosen.T.float()).cpu()


@torch.no_grad()
def score_patches(batches: Iterable[tuple[Tensor, Tensor]], loss: Loss) -> tuple[float, float | None]:
    """Score a network's answers.

    Args:
        batches: For each batch, its logits and its voxel counts, both (classes, leaves).
        loss: Takes such a pair.

    Returns:
        The mean loss, and the mean Dice of the foreground classes that occur, or None if none does.
    """
    losses = []
    confusion = torch.zeros(())
    for logits, counts in batches:
        losses.append(loss(logits, counts).item())
        confusion = confusion + _confusion(logits, counts)
    dice = (2 * confusion.diagonal() / (confusion.sum(0) + confusion.sum(1)))[1:].nanmean().item()
    return float(np.mean(losses)), None if math.isnan(dice) else dice


@torch.no_grad()
def find_unlearnt(batches: Iterable[tuple[Tensor, Tensor]], description: Description) -> list[str]:
    """Name the structures that occur in some batches, as `score_patches` takes them, but are hardly found there."""
    confusion = torch.stack([_confusion(logits, counts) for logits, counts in batches]).sum(0)
    unlearnt = []
    for structure in description.structures:
        classes = list(structure.classes)
        true_voxels = confusion[classes].sum()
        overlap = confusion[classes][:, classes].sum()
        if true_voxels and 2 * overlap < LEARNT_DICE * (true_voxels + confusion[:, classes].sum()):
            unlearnt.append(structure.name)
    return unlearnt


def _number(epoch: Epoch, epoch_steps: int) -> int:
    return math.ceil(epoch.steps / epoch_steps)


def log_epoch(epoch: Epoch, epoch_steps: int) -> None:
    """Log an epoch's line, given the steps that a whole epoch has."""
    number = _number(epoch, epoch_steps)
    line = f"Epoch {number} ({epoch.progress:.0%}, {epoch.steps} steps, {epoch.seconds:.0f} s): loss {epoch.loss:.4f}"
    if epoch.validation_dice is not None:
        line += f", validation patch Dice {epoch.validation_dice:.3f}"
    log.info(line)


def write_progress(history: Sequence[Epoch], epoch_steps: int, path: Path) -> None:
    """Write a CSV file with a row for each epoch. An epoch that was interrupted has a row for each of its parts.

    It is written whole from the checkpoint's history, so a resumed run neither loses nor repeats a row.
    """
    rows = [{"epoch": _number(epoch, epoch_steps)} | epoch.model_dump() for epoch in history]
    write_csv(path, ["epoch", *Epoch.model_fields], rows)


def plot_progress(history: Sequence[Epoch], path: Path) -> None:
    """Draw the losses, the validation patches' Dice and the learning rate against the steps."""
    figure = Figure(figsize=(7, 7), layout="constrained")
    loss, dice, rate = figure.subplots(3, sharex=True, height_ratios=[2, 2, 1])
    panels = {"loss": loss, "validation_loss": loss, "validation_dice": dice, "learning_rate": rate}
    steps = [epoch.steps for epoch in history]
    for field, axes in panels.items():
        values = np.array([getattr(epoch, field) for epoch in history], float)  # None becomes a gap
        axes.plot(steps, values, ".-", label=field.replace("_", " "))
        axes.legend()
        axes.grid(True, alpha=0.3)
    rate.set_xlabel(f"steps ({history[-1].seconds / 60:.1f} minutes)")
    with atomic_path(path) as partial:
        figure.savefig(partial, dpi=90)
