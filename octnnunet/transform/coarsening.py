"""A scan and its labels on the wider voxels that a locator or a downsampled U-Net sees."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from octnnunet.imaging.masks import bounding_box
from octnnunet.imaging.resampling import block_means, resize
from octnnunet.octree.cells import Shape


def get_downsampled_shape(shape: Sequence[int], factors: Sequence[float]) -> Shape:
    """Return the shape that covers the same field of view with voxels about `factors` times as wide."""
    depth, height, width = (max(round(size / factor), 1) for size, factor in zip(shape, factors, strict=True))
    return depth, height, width


def downsample_volume(volume: np.ndarray, factors: Sequence[float]) -> np.ndarray:
    """Resize a (C, D, H, W) volume to `get_downsampled_shape`, with anti-aliasing."""
    shape = get_downsampled_shape(volume.shape[1:], factors)
    return resize(torch.from_numpy(volume), shape, cubic=True).numpy()


def coarsen_volume(volume: np.ndarray, factors: Sequence[int]) -> np.ndarray:
    """The means of a (C, D, H, W) volume over blocks of `factors` voxels. The last block on an axis may be short."""
    return block_means(torch.from_numpy(volume), factors).numpy()


def coarsen_classes(classes: np.ndarray, factors: Sequence[int]) -> np.ndarray:
    """The (D, H, W) classes on the same blocks, such that no structure vanishes.

    A block is background only if all its voxels are. Otherwise it goes to the class that has the largest share of its
    own voxels there, which favours small structures.
    """
    shape = [-(-size // factor) for size, factor in zip(classes.shape, factors, strict=True)]
    near = bounding_box(classes)
    positions = np.nonzero(classes[near])
    blocks = [
        (position + side.start) // factor for position, side, factor in zip(positions, near, factors, strict=True)
    ]
    blocks_by_voxel = np.ravel_multi_index(blocks, shape)
    classes_by_voxel = classes[near][positions]
    coarse = np.zeros(math.prod(shape), np.uint8)
    best = np.zeros(coarse.size)
    for index in np.unique(classes_by_voxel):
        own = blocks_by_voxel[classes_by_voxel == index]
        shares = np.bincount(own, minlength=coarse.size) / len(own)
        coarse[shares > best] = index
        np.maximum(best, shares, out=best)
    return coarse.reshape(shape)
