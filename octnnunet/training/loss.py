"""The losses. They take logits (classes, leaves) and the number of voxels of each class in each leaf."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from octnnunet.training.processes import ONE_PROCESS, Processes

LEAST_FOREGROUND = 0.01  # of the voxels
SMOOTHING = 1e-5
CHUNK_LOGITS = 1 << 17
LEAST_CHUNKED_LOGITS = 1 << 24

type Loss = Callable[[Tensor, Tensor], Tensor]


def _summed_in_chunks(sums: Callable[..., tuple[Tensor, ...]], logits: Tensor, counts: Tensor) -> tuple[Tensor, ...]:
    """Apply `sums` to a few leaves at a time, and again for the gradient, if they are too many for a CPU's cache.

    With a hundred classes, that takes half the time of keeping all that lies between.
    """
    if logits.numel() < LEAST_CHUNKED_LOGITS or not logits.is_cpu:
        return sums(logits, counts)
    leaves = CHUNK_LOGITS // len(logits)
    chunks = zip(logits.split(leaves, 1), counts.split(leaves, 1), strict=True)
    by_chunk = [checkpoint(sums, *chunk, use_reentrant=False, preserve_rng_state=False) for chunk in chunks]
    return tuple(torch.stack(parts).sum(0) for parts in zip(*by_chunk, strict=True))


class CrossEntropy(nn.Module):
    """The plain mean of the cross-entropy over the voxels of a batch, which `processes` share."""

    def __init__(self, processes: Processes = ONE_PROCESS) -> None:
        super().__init__()
        self.processes = processes

    def forward(self, logits: Tensor, counts: Tensor) -> Tensor:
        """Return the loss of `logits` against voxel `counts`, both (classes, leaves)."""
        entropy = -(logits.log_softmax(0) * counts).sum()
        entropy, voxels = self.processes.total(torch.stack([entropy, counts.sum()]))
        return entropy / voxels.clamp(min=1)  # all may be ignored


class LeafLoss(nn.Module):
    """Dice and cross-entropy, over the whole batch.

    Cross-entropy is summed over the voxels and divided by the foreground's, so that it keeps its weight beside Dice
    however much background there is. Dice is MONAI's for soft labels, as sums that processes can add up. It equals
    the usual one on pure leaves, and on mixed ones is best at the true shares.

    Args:
        regions: If given, Dice is taken on these sums of classes, and not on each class of the foreground.
        processes: Those that share the batch.
        revival: The weight of each class's own mean cross-entropy, which fades as its Dice rises. Dice has no gradient
            for a class that is never predicted, and a small class hardly counts in the summed cross-entropy.
    """

    def __init__(
        self, regions: Sequence[Sequence[int]] = (), processes: Processes = ONE_PROCESS, revival: float = 0
    ) -> None:
        super().__init__()
        self.revival = revival
        self.regions = [[index - 1 for index in classes] for classes in regions]  # as rows of the foreground
        self.processes = processes

    def forward(self, logits: Tensor, counts: Tensor) -> Tensor:
        """Return the loss of `logits` against voxel `counts`, both (classes, leaves)."""
        entropies, voxels, difference, size = _summed_in_chunks(self._sums, logits, counts)
        entropies, voxels = self.processes.total(torch.stack([entropies, voxels]))
        difference, size = self.processes.total(torch.stack([difference, size]))
        dice_losses = difference / (size + SMOOTHING)

        weight = voxels[1:].sum() + LEAST_FOREGROUND * voxels.sum()
        loss = entropies.sum() / weight.clamp(min=LEAST_FOREGROUND) + dice_losses.mean()
        if not self.revival:
            return loss
        own_entropies = self._structures(entropies[1:]) / self._structures(voxels[1:]).clamp(min=1)
        return loss + self.revival * (dice_losses.detach() ** 2 * own_entropies).mean()

    def _sums(self, logits: Tensor, counts: Tensor) -> tuple[Tensor, ...]:
        """Sum over the leaves: each class's cross-entropy and voxels, and each structure's two terms of Dice."""
        log_probabilities = logits.log_softmax(0)
        found = self._structures(log_probabilities[1:].exp() * counts.sum(0))
        truth = self._structures(counts[1:])
        entropies = -(log_probabilities * counts).sum(1)
        return entropies, counts.sum(1), (found - truth).abs().sum(1), found.sum(1) + truth.sum(1)

    def _structures(self, foreground: Tensor) -> Tensor:
        """Turn a row for each class of the foreground into a row for each structure."""
        if not self.regions:
            return foreground
        return torch.stack([foreground[rows].sum(0) for rows in self.regions])
