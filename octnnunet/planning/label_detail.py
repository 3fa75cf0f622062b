"""Measure how much of the labels' borders is lost on a coarser grid."""

from collections.abc import Sequence

import numpy as np
import torch

from octnnunet.imaging.boxes import Box, class_boxes
from octnnunet.imaging.masks import with_neighbours
from octnnunet.imaging.resampling import resize, resized_argmax
from octnnunet.schema.preprocessing import Sampling
from octnnunet.transform.coarsening import get_downsampled_shape

VOXEL_SIZE_RATIOS = (2, 4, 8, 16)  # To the plan's finest spacing.
BLOCK_COUNT = 24  # For each case and ratio, in total over its structures.
BLOCK_SIDE = 8  # In coarse voxels.
BAND_WIDTH = 2  # In voxels on either side of a border, as for border Dice.


def list_voxel_sizes(sampling: Sampling) -> list[float]:
    """List the widths of the coarse voxels that are measured, in millimetres."""
    return [ratio * min(sampling.spacing) for ratio in VOXEL_SIZE_RATIOS]


def _find_band(inside: np.ndarray, outside: np.ndarray, width: int) -> np.ndarray:
    """Mark the voxels within `width` of both masks. Ignored voxels are in neither mask, so they make no border."""
    for _ in range(width):
        inside = with_neighbours(inside, np.logical_or, range(3))
        outside = with_neighbours(outside, np.logical_or, range(3))
    return inside & outside


def _count_errors(block: np.ndarray, index: int, class_count: int, factors: Sequence[float]) -> tuple[int, int]:
    """Downsample and restore a structure in a block. Returns the wrong voxels in its band, and all voxels in it."""
    inside = block == index
    is_labelled = block < class_count
    outside = is_labelled & ~inside
    masks = torch.from_numpy(np.stack([outside, inside]).astype(np.float32))
    restored = resized_argmax(resize(masks, get_downsampled_shape(block.shape, factors), cubic=True), block.shape)
    band = _find_band(inside, outside, BAND_WIDTH) & is_labelled
    return int(np.count_nonzero(band & (restored != inside))), int(np.count_nonzero(band))


def measure_border_errors(
    classes: np.ndarray, spacing: Sequence[float], sampling: Sampling, class_count: int
) -> np.ndarray:
    """Estimate the fraction of the border band that downsampling and restoring gets wrong, from random blocks.

    Args:
        classes: One case's labels, (D, H, W), with the axes in the plan's order.
        spacing: Their millimetres between voxels.
        sampling: The plan's grid.
        class_count: The classes with the background. A higher label is ignored.

    Returns:
        For each of `list_voxel_sizes`, the mean over the case's structures.
    """
    rng = np.random.default_rng(0)
    boxes = {index: box for index, box in class_boxes(classes).items() if index < class_count}
    whole = Box.whole(classes.shape)
    errors = []
    for index in rng.permutation(list(boxes))[:BLOCK_COUNT].tolist():
        box = boxes[index].grown(1).within(whole)
        part = classes[box.slices(classes.shape)]
        border = np.flatnonzero(_find_band(part == index, (part != index) & (part < class_count), 1))
        if not border.size:
            continue
        chosen = rng.choice(border, max(BLOCK_COUNT // len(boxes), 1))
        centres = np.transpose(np.unravel_index(chosen, part.shape)) + box.start
        by_size = []
        for voxel_size in list_voxel_sizes(sampling):
            factors = sampling.get_downsampling(voxel_size, spacing)
            size = np.round(BLOCK_SIDE * np.array(factors)).astype(int)
            blocks = [classes[Box(centre, centre).at_least(size).slices(classes.shape)] for centre in centres]
            wrong, total = np.sum([_count_errors(block, index, class_count, factors) for block in blocks], axis=0)
            by_size.append(wrong / max(total, 1))
        errors.append(by_size)
    return np.mean(errors or [[0.0] * len(VOXEL_SIZE_RATIOS)], axis=0)
