"""The recipe's augmentation of a patch that has been cut, as batchgenerators transforms."""

import numpy as np
import torch
from batchgenerators.transforms.abstract_transforms import AbstractTransform
lazy from batchgenerators.augmentations.noise_augmentations import augment_gaussian_blur
lazy from batchgenerators.transforms.color_transforms import (
    BrightnessMultiplicativeTransform,
    BrightnessTransform,
    GammaTransform,
)
lazy from batchgenerators.transforms.resample_transforms import SimulateLowResolutionTransform
lazy from batchgenerators.transforms.spatial_transforms import SpatialTransform

from octnnunet.schema.recipe import Augmentation

FILTER_SHARE = 0.7  # of `intensity_probability`, for noise and for blur
MAX_NOISE = 0.1  # a standard deviation, in normalised units
BLUR_SIGMA = (0.5, 1.0)  # voxels
CONTRAST = (0.75, 1.25)
BRIGHTNESS_SIGMA = 0.15  # in normalised units
GAMMA = (0.7, 1.5)
LOW_RESOLUTION_ZOOM = (0.5, 1.0)
ELASTIC_SIGMA = (9.0, 13.0)  # voxels: how smooth the displacements are
ELASTIC_ALPHA = (0.0, 900.0)  # how strong they are
ELASTIC_ALPHA_IN_PLANE = (0.0, 200.0)  # smoothing weakens them less in two dimensions than in three

type Sample = dict[str, np.ndarray]


class OccasionalTransform(AbstractTransform):
    """A transform that changes a sample with the given probability, and otherwise costs nothing."""

    def __init__(self, probability: float) -> None:
        self.probability = probability

    def __call__(self, **sample: np.ndarray) -> Sample:
        """Transform `data` and `seg`, which hold one sample as (1, channels, D, H, W)."""
        if np.random.uniform() < self.probability:
            self._change(sample)
        return sample

    def _change(self, sample: Sample) -> None:
        raise NotImplementedError


class GaussianNoise(OccasionalTransform):
    """Add noise of a random strength to each channel. torch draws it four times as fast as batchgenerators."""

    def _change(self, sample: Sample) -> None:
        generator = torch.Generator().manual_seed(np.random.randint(1 << 62))
        for channel in sample["data"][0]:
            strength = np.random.uniform(0, MAX_NOISE)
            channel += torch.empty(channel.shape).normal_(0, strength, generator=generator).numpy()


class GaussianBlur(OccasionalTransform):
    """Blur each channel as batchgenerators' `GaussianBlurTransform` does, whose module takes 37 MB to import."""

    def _change(self, sample: Sample) -> None:
        augment_gaussian_blur(sample["data"][0], BLUR_SIGMA)


class ElasticDeformation(OccasionalTransform):
    """Deform the image and its labels alike. With `flat`, every slice gets the same deformation in its own plane."""

    def __init__(self, probability: float, flat: bool) -> None:
        super().__init__(probability)
        self.flat = flat
        self._deform = SpatialTransform(
            patch_size=None,
            alpha=ELASTIC_ALPHA_IN_PLANE if flat else ELASTIC_ALPHA,
            sigma=ELASTIC_SIGMA,
            do_rotation=False,
            do_scale=False,
            random_crop=False,
            order_data=1,
            order_seg=1,  # a vote among the classes, never a value between two
            border_mode_data="nearest",
            border_mode_seg="nearest",
        )

    def _change(self, sample: Sample) -> None:
        volumes = {key: sample[key] for key in ("data", "seg")}
        if self.flat:  # the slices pass for channels of one 2D image
            volumes = {key: volume.reshape(1, -1, *volume.shape[-2:]) for key, volume in volumes.items()}
        for key, deformed in self._deform(**volumes).items():
            sample[key] = deformed.reshape(sample[key].shape)


def recipe_transforms(settings: Augmentation, flat: bool) -> list[AbstractTransform]:
    """List the transforms that `settings` switch on, in the order in which they are applied.

    Args:
        settings: The plan's augmentation. Its shift, rotation, scale and mirroring are done when the patch is cut.
        flat: Whether the slices are thick, so that deformation and low resolution stay in their plane.
    """
    transforms: list[AbstractTransform] = []
    if settings.elastic_probability:
        transforms.append(ElasticDeformation(settings.elastic_probability, flat))
    if settings.intensity_probability:
        transforms += _intensity_transforms(settings.intensity_probability)
    if settings.low_resolution_probability:
        transforms.append(_low_resolution(settings.low_resolution_probability, flat))
    return transforms


def _intensity_transforms(probability: float) -> list[AbstractTransform]:
    return [
        GaussianNoise(FILTER_SHARE * probability),
        GaussianBlur(FILTER_SHARE * probability),
        BrightnessMultiplicativeTransform(CONTRAST, p_per_sample=probability),
        BrightnessTransform(0, BRIGHTNESS_SIGMA, p_per_sample=probability),
        GammaTransform(GAMMA, per_channel=True, retain_stats=True, p_per_sample=probability),
    ]


def _low_resolution(probability: float, flat: bool) -> AbstractTransform:
    return SimulateLowResolutionTransform(
        LOW_RESOLUTION_ZOOM,
        per_channel=True,
        order_downsample=0,
        order_upsample=1,  # cubic takes five times as long
        p_per_sample=probability,
        ignore_axes=[0] if flat else None,
    )
