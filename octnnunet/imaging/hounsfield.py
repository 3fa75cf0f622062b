"""What can be told of a CT without a model: whether it is in Hounsfield units, and which of it is metal."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from octnnunet.errors import InputError
from octnnunet.imaging.boxes import find_pieces

SAMPLED_VOXELS = 1 << 18
TOP_OF_SCALE = 3071  # HU. Only metal is brighter, on scanners with an extended scale.
MAX_METAL_SHARE = 0.05
MIN_IMPLANT_ML = 5  # more than a valve, a stent or a lead, and less than a pacemaker or a joint
INTERCEPT = 1024
CT_WIDTHS = (2, 5000)  # millimetres: well below a mouse's heart, and above any scanner's table

# Ranges in HU. They leave out air, which padding of any value can mimic.
_SOFT_TISSUE = (-175, 175)
_BETWEEN_LUNG_AND_FAT = (-575, -225)
_LUNG_AND_FAT = (-900, -100)
_MIN_TISSUE_SHARE = 0.02


def even_sample(channel: np.ndarray) -> np.ndarray:
    """Return a view of at most about `SAMPLED_VOXELS` of a (D, H, W) channel, from all over it."""
    step = math.ceil((channel.size / SAMPLED_VOXELS) ** (1 / 3))
    return channel[::step, ::step, ::step]


def without_metal(sample: np.ndarray) -> np.ndarray:
    """Leave out the voxels above CT's usual scale, if they are few enough to be implants."""
    is_metal = sample > TOP_OF_SCALE
    return sample[~is_metal] if is_metal.mean() <= MAX_METAL_SHARE else sample


def without_implants(channel: np.ndarray, spacing: Sequence[float]) -> np.ndarray:
    """Give large pieces of metal the value of water. Once clipped, they would look like a chamber full of contrast.

    Returns:
        A new (D, H, W) array, or `channel` itself if it holds none.
    """
    if channel.max() <= TOP_OF_SCALE:
        return channel
    is_metal = channel > TOP_OF_SCALE
    fewest_voxels = MIN_IMPLANT_ML * 1000 / math.prod(spacing)
    if np.count_nonzero(is_metal) < fewest_voxels:
        return channel
    cleared = channel.copy()
    for box, voxels in find_pieces(is_metal):
        if voxels >= fewest_voxels:
            around = box.slices(channel.shape)
            cleared[around][is_metal[around]] = 0
    return cleared


def offset_from_hu(sample: np.ndarray) -> int:
    """Return 1024 if a CT's intercept was never applied, −1024 if it was applied twice, and otherwise 0.

    Soft tissue makes a sharp peak near 0 HU, and a body that shows it also shows fat, lung or the edge of the skin.
    Bone and contrast agent may reach 1000 HU, but not as such a peak with nothing just below water.
    """
    values = sample[sample > sample.min()]  # the rest is padding

    def count(ends: tuple[int, int], offset: int = 0) -> int:
        return int(np.count_nonzero((values > ends[0] + offset) & (values < ends[1] + offset)))

    raised_tissue = count(_SOFT_TISSUE, INTERCEPT)
    is_peak = raised_tissue > max(_MIN_TISSUE_SHARE * values.size, count(_BETWEEN_LUNG_AND_FAT, INTERCEPT))
    if is_peak and raised_tissue > 10 * count(_LUNG_AND_FAT):
        return INTERCEPT
    lacks_tissue = 20 * count(_SOFT_TISSUE) < count(_SOFT_TISSUE, -INTERCEPT)
    is_darker_than_air = count(_LUNG_AND_FAT, -INTERCEPT) > _MIN_TISSUE_SHARE * values.size
    if lacks_tissue and is_darker_than_air:
        return -INTERCEPT
    return 0


def offset_advice(offset: int) -> str:
    """Say what an `offset_from_hu` means, as the end of a sentence."""
    return f"cannot be CT in HU: its soft tissue lies near {offset}, not 0. Apply the rescale intercept exactly once"


def check_ct(channel: np.ndarray, spacing: Sequence[float], path: Path) -> None:
    """Refuse the (D, H, W) channel from `path` if its values are offset from HU, or no CT has its size."""
    offset = offset_from_hu(even_sample(channel))
    if offset:
        raise InputError(f"{path} {offset_advice(offset)}.")
    longest = np.multiply(channel.shape, spacing).max()
    if not CT_WIDTHS[0] <= longest <= CT_WIDTHS[1]:
        raise InputError(
            f"{path} measures {longest:.3g} mm at its longest, which no CT does. Correct the spacing or the unit of "
            "length in its header."
        )
