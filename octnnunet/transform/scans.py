"""A scan and its labels on the network's grid, and the network's answer on the scan's."""

import math

import numpy as np
import torch
from torch import Tensor

from octnnunet.errors import InputError
from octnnunet.imaging.boxes import Box
from octnnunet.imaging.formats import MAX_VOXELS
from octnnunet.imaging.hounsfield import TOP_OF_SCALE, without_implants
from octnnunet.imaging.intensities import in_units
from octnnunet.imaging.resampling import resize, resized_classes
from octnnunet.imaging.scans import Scan
from octnnunet.schema.preprocessing import Normalisation, Preprocessing, Sampling
from octnnunet.transform.probabilities import Probabilities

SLAB_VOXELS = 1 << 17  # so many are normalised at a time, which stay in the cache


def as_cached(channel: np.ndarray, normalisation: Normalisation) -> Tensor:
    """A normalised channel, rounded as the caches store it: to 16 bits, unless its scale is unknown."""
    dtype = torch.float32 if normalisation.scheme == "none" else torch.float16
    return torch.from_numpy(channel).to(dtype)


def padding_values(volume: np.ndarray) -> np.ndarray:
    """What lies outside a (C, D, H, W) scan: each channel's darkest value, as air would be."""
    return volume.min(axis=(1, 2, 3))


def _is_blind_to_metal(normalisation: Normalisation) -> bool:
    """Whether a channel is CT whose structures are far darker than metal, so that clipping makes the two alike."""
    return normalisation.scheme == "ct" and normalisation.clip is not None and normalisation.clip[1] < TOP_OF_SCALE / 2


def preprocess_scan(scan: Scan, settings: Preprocessing) -> np.ndarray:
    """Transpose, resample and normalise a scan. The result is (C, D, H, W) in float32, on the network's grid."""
    axes = settings.sampling.axes_for(scan.spacing)
    shape = settings.sampling.shape_for(scan.channels.shape[1:], scan.spacing)
    if math.prod(shape) > MAX_VOXELS:
        raise InputError(
            f"{scan.path} would have shape {shape} at the plan's spacing. Is its own, {scan.spacing} mm, right?"
        )
    volume = torch.from_numpy(np.empty((len(scan.channels), *shape), np.float32))  # numpy asks for huge pages
    planes = math.ceil(SLAB_VOXELS / (shape[1] * shape[2]))
    channels = in_units(scan.channels, settings.schemes)
    for index, normalisation in enumerate(settings.normalisation):
        channel = next(channels)
        if _is_blind_to_metal(normalisation):
            channel = without_implants(channel, scan.spacing)
        channel = channel.transpose(axes)
        channel = resize(torch.from_numpy(channel), shape, cubic=True).numpy()
        for start in range(0, len(channel), planes):
            slab = normalisation.apply(channel[start : start + planes])
            # Rounded, so that prediction sees exactly what training saw.
            volume[index, start : start + planes] = as_cached(slab, normalisation)
    return volume.numpy()


def preprocess_classes(classes: np.ndarray, scan: Scan, sampling: Sampling) -> np.ndarray:
    """Bring the (D, H, W) classes of a scan's voxels onto the network's grid, by a linear vote."""
    shape = sampling.shape_for(classes.shape, scan.spacing)
    classes = np.ascontiguousarray(classes.transpose(sampling.axes_for(scan.spacing)))
    if shape == classes.shape:
        return classes

    def masks_in(box: Box) -> dict[int, np.ndarray]:
        part = classes[box.slices(classes.shape)]
        present = np.flatnonzero(np.bincount(part.ravel())).tolist()
        return {index: (part == index).astype(np.float32) for index in present}

    return resized_classes(masks_in, classes.shape, shape)


def _own_shape(scan: Scan, sampling: Sampling) -> list[int]:
    """The scan's own shape, with the axes in the network's order."""
    return [scan.channels.shape[1 + axis] for axis in sampling.axes_for(scan.spacing)]


def _with_own_axes(volume: np.ndarray, scan: Scan, sampling: Sampling) -> np.ndarray:
    return volume.transpose(np.argsort(sampling.axes_for(scan.spacing)))


def restore_classes(probabilities: Probabilities, scan: Scan, sampling: Sampling) -> np.ndarray:
    """The likeliest class for each of the scan's own voxels, from probabilities on the network's grid."""

    def scores_in(box: Box) -> dict[int, np.ndarray]:
        present = probabilities.contenders(box)
        return {index: probabilities.read(index, box) for index in [0, *present]} if present else {}

    classes = resized_classes(scores_in, probabilities.box.size.tolist(), _own_shape(scan, sampling))
    return scan.within_scan(_with_own_axes(classes, scan, sampling))


def restore_scores(scores: np.ndarray, scan: Scan, sampling: Sampling) -> np.ndarray:
    """One class's (D, H, W) scores, interpolated from the network's grid to the scan's own voxels."""
    resized = resize(torch.from_numpy(scores), _own_shape(scan, sampling))
    return _with_own_axes(resized.numpy(), scan, sampling)
