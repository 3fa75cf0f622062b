"""Putting a channel's intensities on a scale that scans share. The schemes are nnU-Net's."""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
lazy from scipy.ndimage import binary_fill_holes

from octnnunet.imaging.masks import bounding_box

Scheme = Literal["ct", "zscore", "masked_zscore", "rescale", "rgb", "none"]

AIR = -1024  # HU
BRIGHTEST_COLOUR = 255
UNITS = {
    "ct": "HU",
    "zscore": "SD",
    "masked_zscore": "SD",
    "rescale": "of the range",
    "rgb": "of the range",
    "none": "image units",
}
_BY_NAME: dict[str, Scheme] = {
    "ct": "ct",
    "cta": "ct",
    "nonorm": "none",
    "rescale_to_0_1": "rescale",
    "rgb_to_0_1": "rgb",
}


def scheme_for(channel_name: str, masked: bool = False) -> Scheme:
    """Choose the normalisation for a channel by its name in `dataset.json`.

    Args:
        channel_name: CT or CTA, noNorm, rescale_to_0_1, rgb_to_0_1, or any other, which is z-scored.
        masked: Whether the dataset's scans are zero around the anatomy, as skull-stripped ones are.
    """
    name = unicodedata.normalize("NFKC", channel_name).strip().strip(".").casefold()
    return _BY_NAME.get(name, "masked_zscore" if masked else "zscore")


def nonzero_share(channels: np.ndarray) -> float:
    """The share of a (C, D, H, W) scan that lies in the box around its voxels that are not zero."""
    nonzero = channels.any(axis=0)
    return nonzero[bounding_box(nonzero)].size / nonzero.size


def _nonzero_mask(channels: np.ndarray) -> np.ndarray:
    """The voxels that are not zero in every channel, and those that they enclose."""
    mask = channels.any(axis=0)
    box = bounding_box(mask)
    mask[box] = binary_fill_holes(mask[box])
    return mask


def _zscore(values: np.ndarray) -> np.ndarray:
    centred = values - np.float32(values.mean(dtype=np.float64))
    deviation = np.sqrt(np.square(centred).mean(dtype=np.float64))
    centred /= np.float32(deviation or 1)
    return centred


def _to_units(channel: np.ndarray, scheme: Scheme, mask: np.ndarray | None) -> np.ndarray:
    if scheme == "zscore":
        return _zscore(channel)
    if scheme == "masked_zscore":
        scores = np.zeros_like(channel)
        scores[mask] = _zscore(channel[mask])
        return scores
    if scheme == "rescale":
        shifted = channel - channel.min()
        shifted /= shifted.max() or 1
        return shifted
    if scheme == "rgb":
        return channel / BRIGHTEST_COLOUR
    if scheme == "ct" and channel.min() < AIR:  # padding outside the scanner's field of view
        return np.maximum(channel, AIR)
    return channel


def in_units(channels: np.ndarray, schemes: Sequence[Scheme]) -> Iterator[np.ndarray]:
    """Convert each channel of a (C, D, H, W) scan that is not blank to its scheme's `UNITS`, one at a time.

    "zscore" gives standard deviations from the scan's mean. "masked_zscore" leaves the zeros around the anatomy out of
    both, and at zero. "rescale" takes the scan's own range to 0…1, and "rgb" that of 0…255.

    Yields:
        A new array, or the channel itself if nothing changes.
    """
    mask = _nonzero_mask(channels) if "masked_zscore" in schemes else None
    for channel, scheme in zip(channels, schemes, strict=True):
        yield _to_units(channel, scheme, mask)
