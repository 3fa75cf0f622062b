"""The refiner's batches: small blocks at full resolution, where the trained U-Net is uncertain."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch

from octnnunet.imaging.boxes import Box
from octnnunet.imaging.warp import warp_image
from octnnunet.inference.backbones.scouting import compute_margins
from octnnunet.inference.models.model import Model
from octnnunet.inference.models.upsampling import MIN_LOGIT
from octnnunet.nn.tables import upload
from octnnunet.preprocessing.derived import TileCache, TileFile
from octnnunet.training.block_augmentation import flip_blocks, remap_intensities, shift_edges
from octnnunet.training.loading import Batch
from octnnunet.training.patches import PatchCutter
from octnnunet.training.processes import Processes
from octnnunet.training.store import CaseStore

# A U-Net's errors differ from case to case, so a refiner that sees few predictions learns their particular bias.
PREDICTED_VOXELS_PER_STEP = 8000  # The U-Net predicts another patch as often as this allows.
MAX_PREDICTION_INTERVAL = 16  # In steps.
MAX_POOL_SIZE = 32  # Blocks are drawn from this many of the latest predictions, if they fit `MAX_POOL_LOGITS`.
MAX_POOL_LOGITS = 1 << 24
MAX_LOGIT_SHIFT = 0.15  # A standard deviation, in voxels of the U-Net's grid.


class _Prediction(NamedTuple):
    """The U-Net's result for one augmented patch of a case."""

    name: str
    tiles: TileFile
    logits: np.ndarray
    """Log-probabilities, (classes, d, h, w)."""
    matrix: np.ndarray
    origin: np.ndarray
    """Voxel `i` of `tiles` lies at position `origin + matrix @ i` of `logits`."""
    centres: list[np.ndarray]
    """For each structure, the uncertain voxels of `logits` that are nearest to it, as flat indices."""


class BlockLoader:
    """An endless sequence of batches. `loader[i]` depends only on the seed, `i` and the U-Net's weights.

    A U-Net is more accurate on its training cases than on new ones, and a refiner would learn to trust it too much.
    So the logits come from augmented patches, and each block's are displaced at random.

    Args:
        model: Its U-Net is trained already, and its configuration has a refiner.
        store: Holds the cases on the U-Net's grid.
        tiles: Holds them on the plan's grid.
        names: The cases to draw from.
        seed: Numbers that decide every batch.
        processes: Each of them gets its part of the same batch.
    """

    def __init__(
        self,
        model: Model,
        store: CaseStore,
        tiles: TileCache,
        names: Sequence[str],
        seed: Sequence[int],
        processes: Processes,
    ) -> None:
        assert model.configuration.refiner
        self._settings = model.configuration.refiner
        self._model = model
        self._store = store
        self._names = names
        self._seed = seed
        self._processes = processes
        self._augmentation = model.configuration.recipe.augmentation
        self._cutter = PatchCutter(model, self._augmentation.model_copy(update={"cropping_probability": 0}))
        patch_voxels = int(self._cutter.size.prod())
        self._interval = min(math.ceil(patch_voxels / PREDICTED_VOXELS_PER_STEP), MAX_PREDICTION_INTERVAL)
        self._pool_size = min(math.ceil(MAX_POOL_LOGITS / (patch_voxels * model.network.classes)), MAX_POOL_SIZE)
        self._open_tiles = lru_cache(self._pool_size)(tiles.open_case)
        self._get_prediction = lru_cache(self._pool_size)(self._predict_patch)

    def __getitem__(self, index: int) -> Batch:
        """Return this process's part of the batch with that number."""
        latest = index // self._interval
        pool = [self._get_prediction(number) for number in range(max(latest + 1 - self._pool_size, 0), latest + 1)]
        block_count = max(self._settings.block_count, self._processes.size)
        rngs = self._processes.share(np.random.default_rng([*self._seed, 0, index]).spawn(block_count))

        network = self._model.network
        size = self._settings.block_size
        volumes = np.empty((len(rngs), network.channels, *size), np.float32)
        labels = np.full((len(rngs), *size), network.classes, np.int16)  # Voxels outside the case are ignored.
        logits = np.empty((len(rngs), network.classes, *size), np.float32)
        names = []
        for sample, rng in enumerate(rngs):
            prediction = pool[rng.integers(len(pool))]
            self._fill_block(prediction, rng, volumes[sample], labels[sample], logits[sample])
            names.append(prediction.name)
        batch = Batch(volumes, labels, names, rngs[0], coarse_logits=np.ascontiguousarray(logits.swapaxes(0, 1)))
        return batch.move_to(self._model.device) if self._model.trees_on_device else batch

    @torch.no_grad()
    def _predict_patch(self, number: int) -> _Prediction:
        rng = np.random.default_rng([*self._seed, 1, number])
        name = self._names[int(rng.integers(len(self._names)))]
        case = self._store[name]
        network = self._model.network
        patch = np.empty((1, network.channels, *self._cutter.size), np.float32)
        labels = np.empty(self._cutter.size, np.uint8)
        placement = self._cutter.cut(name, case, rng, patch[0], labels)
        volumes = upload(patch, self._model.device) if self._model.trees_on_device else patch
        logits = network(volumes).logits[0].log_softmax(0).clamp_(min=MIN_LOGIT).cpu()

        is_uncertain = (compute_margins(logits).numpy() < self._settings.sure_margin) & (
            labels.ravel() < network.classes
        )
        candidates = np.flatnonzero(is_uncertain) if is_uncertain.any() else np.arange(labels.size)
        structures = logits.numpy()[1:, candidates].argmax(0)
        centres = [candidates[structures == index] for index in np.unique(structures)]

        tiles = self._open_tiles(name)
        whole = case.part_of or Box.whole(case.labels.shape)
        steps = whole.size / tiles.shape
        to_patch = np.linalg.inv(placement.matrix)
        origin = to_patch @ ((steps - 1) / 2 + whole.start - placement.start)
        return _Prediction(name, tiles, logits.numpy().reshape(-1, *labels.shape), to_patch * steps, origin, centres)

    def _fill_block(
        self,
        prediction: _Prediction,
        rng: np.random.Generator,
        volume: np.ndarray,
        labels: np.ndarray,
        logits: np.ndarray,
    ) -> None:
        """Fill one block's arrays, around an uncertain voxel. Each structure is as likely as another."""
        voxel = rng.choice(prediction.centres[rng.integers(len(prediction.centres))])
        centre = np.linalg.solve(
            prediction.matrix, np.unravel_index(voxel, prediction.logits.shape[1:]) - prediction.origin
        )
        size = self._settings.block_size
        start = np.round(centre - size / 2).clip(0, np.maximum(prediction.tiles.shape - size, 0)).astype(int)
        volume[:] = 0
        prediction.tiles.read_block(start, volume, labels)
        if self._augmentation.intensity_probability:
            remap_intensities(volume, rng)
            shift_edges(volume, self._model.configuration.downsampling, rng)

        shift = rng.normal(0, MAX_LOGIT_SHIFT * rng.random(), 3)
        if self._model.configuration.flat:
            shift[0] = 0
        background = np.where(np.arange(len(logits)), MIN_LOGIT, 0).astype(np.float32)
        position = prediction.origin + prediction.matrix @ start + shift
        warp_image(prediction.logits, prediction.matrix, position, background, logits)
        flip_blocks([volume, labels, logits], rng)
