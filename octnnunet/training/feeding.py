"""Which loaders a fold's training gets, and how much memory they may keep."""

from collections.abc import Sequence

import numpy as np
lazy from batchgenerators.transforms.abstract_transforms import AbstractTransform

from octnnunet.data.splits import Split
from octnnunet.inference.models.model import Model
from octnnunet.planning.costs import KEPT_CASES_SHARE, REGION_REACH, room_on_cpu
from octnnunet.preprocessing.cache import OctreeCache
from octnnunet.preprocessing.derived import TileCache, get_network_cache
from octnnunet.runtime.memory import GB, host_share_gb
from octnnunet.training.blocks import BlockLoader
from octnnunet.training.copies import CopyCache, CopyLoader, WholeCopy
from octnnunet.training.loading import PatchLoader
from octnnunet.training.patches import PatchCutter
from octnnunet.training.processes import Processes
from octnnunet.training.store import CaseStore

# Beside the run's seed, these keep the random numbers of the loaders apart.
AUGMENTED = 0
AS_STORED = 1
BLOCKS = 2


def make_loaders(
    model: Model,
    cache: OctreeCache,
    split: Split,
    seed: int,
    transforms: Sequence[AbstractTransform],
    processes: Processes,
) -> tuple[PatchLoader, PatchLoader | None]:
    """Make a fold's loaders, and any fixed copies that are not stored yet.

    Args:
        model: The model to be trained.
        cache: Holds the preprocessed cases.
        split: Names the training and the validation cases.
        seed: The run's.
        transforms: Applied to each training sample.
        processes: Those that share each training batch.

    Returns:
        The training loader, and the validation loader if there are validation cases.
    """
    augmentation = model.configuration.recipe.augmentation
    store = _make_store(model, cache)
    # While a GPU trains, the host has time to make the next batches. A CPU has none to spare.
    read_ahead = model.trees_on_device

    training: PatchLoader
    if augmentation.fixed_copies:
        copies = CopyCache(get_network_cache(cache, model.configuration), model)
        training = CopyLoader(
            CaseStore(copies, store.capacity),
            copies.make_copies(split.train),
            WholeCopy(model, transforms=transforms),
            [seed, AS_STORED],
            processes,
            read_ahead=read_ahead,
        )
    else:
        cutter = PatchCutter(model, augmentation, transforms)
        training = PatchLoader(store, split.train, cutter, [seed, AUGMENTED], processes, read_ahead=read_ahead)

    if not split.val:
        return training, None
    return training, PatchLoader(store, split.val, PatchCutter(model, locate=True), [seed, AS_STORED])


def make_block_loader(patches: PatchLoader, cache: OctreeCache, names: Sequence[str], seed: int) -> BlockLoader:
    """Make the refiner's loader for the training cases with these `names`, once the U-Net has trained on `patches`."""
    model = patches.model
    store = _make_store(model, cache) if isinstance(patches, CopyLoader) else patches.store
    return BlockLoader(model, store, TileCache(cache), names, [seed, BLOCKS], patches.processes)


def _make_store(model: Model, cache: OctreeCache) -> CaseStore:
    configuration = model.configuration
    reach = np.ceil(REGION_REACH * np.array(configuration.patch_size)).astype(int) if configuration.regions else None
    return CaseStore(get_network_cache(cache, configuration), _kept_bytes(model), configuration.coarsening, reach)


def _kept_bytes(model: Model) -> float:
    if model.device.type == "cuda":
        return KEPT_CASES_SHARE * host_share_gb() * GB
    return room_on_cpu(model.configuration)
