"""One sample: where in a case its patch lies, and what is then done to it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation
lazy from batchgenerators.transforms.abstract_transforms import AbstractTransform

from octnnunet.errors import InputError
from octnnunet.imaging.warp import warp_image, warp_labels
from octnnunet.inference.models.model import Model
from octnnunet.inference.models.regions import group_pieces
from octnnunet.preprocessing.cache import KERNELS
from octnnunet.schema.recipe import Augmentation
from octnnunet.training.cropping import crop_field_of_view
from octnnunet.training.seeding import seeded_globals
from octnnunet.training.store import DecodedCase

FOREGROUND_SHARE = 1 / 3  # of patches, aimed at a structure
ANYWHERE_SHARE = 0.05  # of the patches of a model with regions
SEED_WORDS = 5  # drawn for each sample's transforms; another number would change every seeded run
NO_AUGMENTATION = Augmentation(rotation_probability=0, scale_probability=0, shift=0, intensity_probability=0)


class Placement(NamedTuple):
    """Where a patch lies: its voxel `i` shows position `start + matrix @ i` of the case."""

    matrix: np.ndarray
    start: np.ndarray
    label_offset: np.ndarray
    """Its label `i` is that of voxel `i + label_offset`. The offset is under half a voxel, and 0 at full resolution."""


class PatchCutter:
    """Cuts randomly placed, augmented patches out of cases.

    Args:
        model: Gives the patch size, the spacing and any crop.
        settings: How far a patch is shifted, rotated, scaled and mirrored.
        transforms: batchgenerators transforms, applied to the patch once it is cut.
        locate: Whether a crop is placed by the model's locator, as in prediction, and not by the case's labels.
    """

    def __init__(
        self,
        model: Model,
        settings: Augmentation = NO_AUGMENTATION,
        transforms: Sequence[AbstractTransform] = (),
        *,
        locate: bool = False,
    ) -> None:
        self.model = model
        self.settings = settings
        self.transforms = transforms
        self.locate = locate
        self.size = np.array(model.configuration.patch_size)
        self._crop_centres: dict[str, np.ndarray] = {}

    def looks_anywhere(self, rng: np.random.Generator) -> bool:
        """Draw whether a sample of a model with regions lies at a random place, as where the locator is wrong."""
        return bool(self.model.configuration.regions) and not self.locate and rng.random() < ANYWHERE_SHARE

    def cut(
        self,
        name: str,
        case: DecodedCase,
        rng: np.random.Generator,
        patch: np.ndarray,
        labels: np.ndarray,
        *,
        anywhere: bool = False,
        passes: float = 0,
    ) -> Placement:
        """Fill `patch` (C, D, H, W) and `labels` (D, H, W) with a part of the case that `rng` decides.

        `passes` says how often training has seen each case so far.
        """
        matrix = self._draw_matrix(self.settings.after(passes), rng)
        shift = rng.uniform(-1, 1, 3) * self.settings.shift * self.size
        with KERNELS:
            centre = (self._anywhere(case, rng) if anywhere else self._aim(name, case, rng)) + shift
            # On whole voxels, so that a patch which is only shifted is not blurred.
            corner = np.round(centre - (self.size - 1) / 2)
            half = (self.size - 1) / 2
            placement = Placement(matrix, corner + half - matrix @ half, self._draw_label_offset(case, rng))
            self._resample(case, placement, patch, labels)
        if self.settings.cropping_probability and rng.random() < self.settings.cropping_probability:
            crop_field_of_view(patch, labels, self.model.plan.preprocessing.normalisation, rng)
        seed = np.random.SeedSequence(rng.bit_generator.random_raw(SEED_WORDS).tolist())
        if self.transforms and self._transform(patch, labels, seed):
            return placement._replace(label_offset=np.zeros(3))  # Its direction is unknown after a spatial transform.
        return placement

    def _draw_label_offset(self, case: DecodedCase, rng: np.random.Generator) -> np.ndarray:
        """A random offset samples the loss at full resolution without bias, at the cost of the coarse grid's."""
        if case.fine_labels is None:
            return np.zeros(3)
        return rng.uniform(-0.5, 0.5, 3) * np.greater(case.fine_labels.shape, case.labels.shape)

    def _draw_matrix(self, settings: Augmentation, rng: np.random.Generator) -> np.ndarray:
        """Draw the map from steps in the patch to steps in the case. Thick slices are never tilted or rescaled."""
        flat = self.model.configuration.flat
        matrix = np.eye(3)
        if rng.random() < settings.rotation_probability:
            angles = rng.uniform(-1, 1, 3) * settings.rotation_degrees
            if flat:
                angles[1:] = 0
            spacing = self.model.spacing
            matrix = Rotation.from_euler("xyz", angles, degrees=True).as_matrix() * spacing / spacing[:, None]
        if rng.random() < settings.scale_probability:
            scaled_axes = [1, 2] if flat else [0, 1, 2]
            matrix[:, scaled_axes] *= settings.scale ** rng.uniform(-1, 1)
        for axis in settings.mirror_axes:
            matrix[:, axis] *= rng.choice([-1, 1])
        return matrix

    def _aim(self, name: str, case: DecodedCase, rng: np.random.Generator) -> np.ndarray:
        """Choose the patch's centre, in the case's voxels."""
        if self.model.configuration.crop:
            return self._crop_centre(name, case)
        regions = self.model.configuration.regions
        if regions and case.landmarks:
            return self._on_a_region(case, regions.margin, rng)
        centre = self._anywhere(case, rng)
        if case.landmarks and rng.random() < FOREGROUND_SHARE:
            aimed = case.draw_landmark(rng) + rng.uniform(-0.25, 0.25, 3) * self.size
            centre = np.where(self.size < case.labels.shape, aimed.clip(*self._centre_range(case)), centre)
        return centre

    def _centre_range(self, case: DecodedCase) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and highest centres at which the patch lies within the case, or the case within the patch."""
        shape = np.array(case.labels.shape)
        middle = (shape - 1) / 2
        slack = np.abs(shape - self.size) / 2
        return middle - slack, middle + slack

    def _anywhere(self, case: DecodedCase, rng: np.random.Generator) -> np.ndarray:
        return rng.uniform(*self._centre_range(case))

    def _on_a_region(self, case: DecodedCase, margin: Sequence[int], rng: np.random.Generator) -> np.ndarray:
        """The middle of a region, as in prediction. Each structure's is as likely as another's."""
        landmark = case.draw_landmark(rng)
        regions = group_pieces(case.pieces, margin)
        region = min(regions, key=lambda box: np.abs(landmark - landmark.clip(box.start, box.end)).sum())
        slack = np.maximum(region.size + margin - self.size, 0) / 2  # where the region needs several patches
        return (region.start + region.end - 1) / 2 + rng.uniform(-1, 1, 3) * slack

    def _crop_centre(self, name: str, case: DecodedCase) -> np.ndarray:
        if name not in self._crop_centres:
            labels = None if self.locate else case.labels
            self._crop_centres[name] = self.model.crop_centre(case.image, labels)
        return self._crop_centres[name]

    def _resample(self, case: DecodedCase, placement: Placement, patch: np.ndarray, labels: np.ndarray) -> None:
        matrix, start, label_offset = placement
        warp_image(case.image, matrix, start, case.fill, patch)
        source = case.labels if case.fine_labels is None else case.fine_labels
        scale = np.divide(source.shape, case.labels.shape)
        warp_labels(source, scale[:, None] * matrix, scale * (start + matrix @ label_offset) + (scale - 1) / 2, labels)

    def _transform(self, patch: np.ndarray, labels: np.ndarray, seed: np.random.SeedSequence) -> bool:
        """Apply the transforms in place, and return whether they have changed `labels`."""
        sample = {"data": patch[None], "seg": labels[None, None].copy()}
        with seeded_globals(seed):
            for transform in self.transforms:
                sample = transform(**sample)
        data = np.asarray(sample["data"])
        seg = np.asarray(sample["seg"])
        self._check(data, seg, channels=len(patch))
        patch[:] = data[0]
        has_changed = not np.array_equal(labels, seg[0, 0])
        labels[:] = seg[0, 0]
        return has_changed

    def _check(self, data: np.ndarray, seg: np.ndarray, channels: int) -> None:
        """Refuse what a plug-in's transforms made of a sample, if the network cannot be trained on it."""
        size = self.size.tolist()
        expected = (1, channels, *size), (1, 1, *size)
        if (data.shape, seg.shape) != expected:
            raise InputError(
                f"The trainer's transforms must keep the shapes of data and seg, {expected[0]} and {expected[1]}; "
                f"got {data.shape} and {seg.shape}."
            )
        last = len(self.model.plan.description.stored_values) - 1
        fractional = seg.dtype.kind == "f" and (seg != seg.round()).any()
        if fractional or seg.min() < 0 or seg.max() > last:
            raise InputError(f"The trainer's transforms must leave only whole numbers from 0 to {last} in seg.")
