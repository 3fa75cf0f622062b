"""Augmentation of the refiner's blocks, without resampling them.

Where exactly a label's border lies on an intensity edge differs between scans and between annotators. A refiner that
learns one such level from few scans moves the borders of new ones. So each block's edges are moved while its labels and
coarse logits stay, and the refiner learns to take the level from the logits and only the shape from the image.
"""

from collections.abc import Sequence

import numpy as np

from octnnunet.imaging.masks import with_neighbours

MAX_EDGE_SHIFT = 3  # In voxels.
LINEAR_SIGMA = 0.15  # Of the logarithm of the gain, and of the offset in normalised units.
MAX_SLOPE_CHANGE = 0.9  # Of the nonlinear map. Below 1, it keeps the order of the intensities.
FREQUENCY_RANGE = (0.8, 2.5)  # Of that map's sine, in radians per normalised unit.


def remap_intensities(volume: np.ndarray, rng: np.random.Generator) -> None:
    """Apply a random increasing function to each channel of a float32 (C, D, H, W) block, in place."""
    for channel in volume:
        channel *= float(np.exp(rng.normal(0, LINEAR_SIGMA)))
        channel += rng.normal(0, LINEAR_SIGMA)
        frequency = rng.uniform(*FREQUENCY_RANGE)
        amplitude = rng.uniform(0, MAX_SLOPE_CHANGE) / frequency
        channel += amplitude * np.sin(frequency * channel + rng.uniform(0, 2 * np.pi))


def shift_edges(volume: np.ndarray, downsampling: Sequence[float], rng: np.random.Generator) -> None:
    """Blend a (C, D, H, W) block with its dilation or erosion, in place.

    Edges move by up to about half a voxel of the U-Net, whose width in voxels is `downsampling`.
    """
    radii = [min(int(factor / 2 + 0.25), MAX_EDGE_SHIFT) for factor in downsampling]
    weight = rng.uniform(-1, 1)
    shifted = with_neighbours(volume, np.maximum if weight > 0 else np.minimum, np.repeat([1, 2, 3], radii).tolist())
    volume += abs(weight) * (shifted - volume)


def flip_blocks(blocks: Sequence[np.ndarray], rng: np.random.Generator) -> None:
    """Flip (..., D, H, W) arrays in place, all along the same random axes. The coarse logits tell left from right."""
    axes = tuple(axis for axis in (-3, -2, -1) if rng.random() < 0.5)
    for block in blocks:
        block[:] = np.flip(block, axes)
