"""Batches of patches, each decided by the seed and its number."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch

from octnnunet.nn.tables import upload
from octnnunet.octree.cells import Array
from octnnunet.preprocessing.cache import KERNELS
from octnnunet.training.patches import PatchCutter
from octnnunet.training.processes import ONE_PROCESS, Processes
from octnnunet.training.store import CaseStore

BATCHES_AHEAD = 3  # some take far longer than most, because each transform is applied only now and then
MIN_PASS_SAMPLES = 30  # Even a few cases take this many samples per pass, since a new network memorises nothing.
READERS = 3  # one can warp a patch while another transforms the one before


class Batch(NamedTuple):
    """The samples of one step.

    Attributes:
        volumes: Normalised patches, (samples, channels, D, H, W).
        labels: Their classes, (samples, D, H, W).
        names: The case that each came from.
        rng: For whatever else is random in this step.
        label_offsets: Each sample's `Placement.label_offset`, as (samples, 3). None stands for zeros.
        coarse_logits: For the refiner, the U-Net's logits at the same voxels, (classes, samples, D, H, W).
    """

    volumes: Array
    labels: Array
    names: list[str]
    rng: np.random.Generator
    label_offsets: np.ndarray | None = None
    coarse_logits: Array | None = None

    def move_to(self, device: torch.device) -> Batch:
        """Return the batch with its volumes, labels and logits as tensors on `device`."""
        logits = None if self.coarse_logits is None else upload(self.coarse_logits, device)
        return self._replace(
            volumes=upload(self.volumes, device), labels=upload(self.labels, device), coarse_logits=logits
        )


class PatchLoader:
    """An endless sequence of batches. `loader[i]` depends only on the seed and `i`, so a resumed run draws the same.

    Batches are made on the host, and then moved to the device if the model builds its trees there.

    Args:
        store: Holds the cases.
        names: The cases to draw from.
        cutter: Makes a sample of a case.
        seed: Numbers that decide every batch.
        processes: Each of them gets its share of the same batch.
        read_ahead: Whether threads make the next batches while this one is in use. Call `stop` after the last.
    """

    def __init__(
        self,
        store: CaseStore,
        names: Sequence[str],
        cutter: PatchCutter,
        seed: Sequence[int],
        processes: Processes = ONE_PROCESS,
        *,
        read_ahead: bool = False,
    ) -> None:
        self.store = store
        self.names = list(names)
        self.cutter = cutter
        self.model = cutter.model
        self.seed = seed
        self.processes = processes
        self._reader = ThreadPoolExecutor(READERS) if read_ahead else None
        self._ahead: dict[int, Future[Batch]] = {}

    def __getitem__(self, index: int) -> Batch:
        """Return this process's share of the batch with that number."""
        batch = self._read(self._reader, index) if self._reader else self._make(index)
        return batch.move_to(self.model.device) if self.model.trees_on_device else batch

    def stop(self) -> None:
        """End the reading ahead, whose transforms would otherwise go on using the global random generators."""
        if self._reader:
            self._reader.shutdown(cancel_futures=True)
        self._reader = None
        self._ahead = {}

    def _read(self, reader: ThreadPoolExecutor, index: int) -> Batch:
        """Have the threads make this batch and the next few, and wait for this one."""
        wanted = range(index, index + 1 + BATCHES_AHEAD)
        self._ahead = {number: self._ahead.get(number) or reader.submit(self._make, number) for number in wanted}
        return self._ahead.pop(index).result()

    def _choose(self, index: int, rng: np.random.Generator) -> Iterable[int]:
        """Choose the cases of a whole batch, as positions in `names`."""
        return rng.integers(len(self.names), size=self.model.configuration.batch_size)

    def _make(self, index: int) -> Batch:
        rng = np.random.default_rng([*self.seed, index])
        all_names = [self.names[position] for position in self._choose(index, rng)]
        all_rngs = [rng, *rng.spawn(len(all_names) - 1)]
        names = self.processes.share(all_names)
        rngs = self.processes.share(all_rngs)

        channels = len(self.model.plan.preprocessing.normalisation)
        volumes = np.empty((len(names), channels, *self.cutter.size), np.float32)
        labels = np.empty((len(names), *self.cutter.size), np.uint8)
        label_offsets = np.empty((len(names), 3))
        passes = index * len(all_names) / max(len(self.names), MIN_PASS_SAMPLES)
        for sample, name in enumerate(names):
            rng = rngs[sample]
            anywhere = self.cutter.looks_anywhere(rng)
            with KERNELS:
                case = self.store.whole(name) if anywhere else self.store[name]
            placement = self.cutter.cut(
                name, case, rng, volumes[sample], labels[sample], anywhere=anywhere, passes=passes
            )
            label_offsets[sample] = placement.label_offset
        return Batch(volumes, labels, names, rngs[0], label_offsets)
