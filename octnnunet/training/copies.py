"""Fixed augmentation: each case is augmented a set number of times, once for all models, folds and seeds."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import override

import numpy as np
lazy from batchgenerators.transforms.spatial_transforms import SpatialTransform

from octnnunet.imaging.warp import warp_image, warp_labels
from octnnunet.inference.models.model import Model
from octnnunet.preprocessing.cache import OctreeCache, settings_name, sources_name
from octnnunet.training.loading import PatchLoader
from octnnunet.training.patches import PatchCutter, Placement
from octnnunet.training.seeding import seeded_globals
from octnnunet.training.store import CaseStore, DecodedCase
from octnnunet.transform.scans import as_cached
lazy from octnnunet.training.augmentation import recipe_transforms


class CopyCutter(PatchCutter):
    """Makes a copy with batchgenerators' `SpatialTransform`, at the position and scale that were drawn for it."""

    @override
    def _resample(self, case: DecodedCase, placement: Placement, patch: np.ndarray, labels: np.ndarray) -> None:
        matrix = placement.matrix
        scale = abs(matrix[0, 0])
        if scale == 1 or not np.array_equal(matrix, scale * np.eye(3)) or case.fine_labels is not None:
            # `SpatialTransform` knows no spacing, thick slices or finer labels, and a shift needs no interpolation.
            super()._resample(case, placement, patch, labels)
            return

        # It scales about the middle of what it is given, so it gets a padded box with the patch's centre.
        margin = np.ceil(self.size * max(scale - 1, 0) / 2).astype(int) + 1
        box_labels = np.empty(self.size + 2 * margin, np.uint8)
        box = np.empty((len(patch), *box_labels.shape), np.float32)
        corner = np.round(placement.start + (scale - 1) * (self.size - 1) / 2)
        warp_image(case.image, np.eye(3), corner - margin, case.fill, box)
        warp_labels(case.labels, np.eye(3), corner - margin, box_labels)
        transform = SpatialTransform(
            labels.shape,
            do_elastic_deform=False,
            do_rotation=False,
            scale=(scale, scale),  # its own draw would not be log-uniform
            random_crop=False,
            order_data=1,
            order_seg=1,
            seg_tiebreak="lowest",  # the default interpolates the labels once more
        )
        with seeded_globals(np.random.SeedSequence(0)):  # it draws even where nothing is left to chance
            scaled = transform(data=box[None], seg=box_labels[None, None])
        patch[:] = scaled["data"][0]
        labels[:] = scaled["seg"][0, 0]


class CopyCache(OctreeCache):
    """Augmented copies of cases, named `<case>.<number>`.

    They are lossless, so each model splits them at its own footprint.

    Args:
        cases: The cache that holds the originals.
        model: Its configuration gives the augmentation, the patch size and any crop.
    """

    activity = "Augmenting"

    def __init__(self, cases: OctreeCache, model: Model) -> None:
        configuration = model.configuration
        augmentation = configuration.recipe.augmentation
        crop_label = configuration.crop.label if configuration.crop else None
        settings = (augmentation.model_dump_json(), configuration.patch_size, configuration.flat, crop_label)
        super().__init__(cases.plan, cases.folder / f"copies_{settings_name(settings)}")
        self._cases = cases
        self._count = augmentation.fixed_copies or 0
        self._cutter = CopyCutter(model, augmentation, recipe_transforms(augmentation, configuration.flat))
        self._decode = lru_cache(maxsize=1)(CaseStore(cases, 0).__getitem__)  # a case's copies are made in a row

    def make_copies(self, cases: Sequence[str]) -> list[str]:
        """Store those copies of the cases that are missing, and return the names of all."""
        names = [f"{case}.{number}" for case in cases for number in range(self._count)]
        self.fill(names, workers=1)  # threads can share neither Numba's pool nor the global random generators
        return names

    @override
    def files(self, name: str) -> tuple[Path, Path]:
        # The image too is named after both of its sources, since the labels place the crop.
        sources = sources_name(self._cases.files(_case_of(name)))
        return self.folder / f"{name}.{sources}.image.npz", self.folder / f"{name}.{sources}.label.npz"

    @override
    def _make(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        case = _case_of(name)
        normalisations = self.plan.preprocessing.normalisation
        patch = np.empty((len(normalisations), *self._cutter.size), np.float32)
        labels = np.empty(self._cutter.size, np.uint8)
        rng = np.random.default_rng(int(settings_name(name), 16))
        self._cutter.cut(case, self._decode(case), rng, patch, labels)
        for channel, normalisation in zip(patch, normalisations, strict=True):
            channel[:] = as_cached(channel, normalisation).numpy()
        return patch, labels


def _case_of(copy: str) -> str:
    return copy.rpartition(".")[0]


class WholeCopy(PatchCutter):
    """Takes a stored copy as it is, since it has the patch's size."""

    @override
    def _aim(self, name: str, case: DecodedCase, rng: np.random.Generator) -> np.ndarray:
        return (self.size - 1) / 2


class CopyLoader(PatchLoader):
    """Shows every copy once, in a random order, before it repeats any."""

    @override
    def _choose(self, index: int, rng: np.random.Generator) -> Iterable[int]:
        batch_size = self.model.configuration.batch_size
        count = len(self.names)
        for sample in range(index * batch_size, (index + 1) * batch_size):
            cycle, position = divmod(sample, count)
            order = np.random.default_rng([*self.seed, cycle, count]).permutation(count)
            yield order[position]
