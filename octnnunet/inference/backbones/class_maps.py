"""From a network's logits to the voxels' probabilities, at a cost that follows the structures and not the scan."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from octnnunet.imaging.boxes import Box
from octnnunet.imaging.masks import bounding_box
from octnnunet.imaging.resampling import parts_of_resizing, resize_part
from octnnunet.octree import OctreeGrid
from octnnunet.octree.backend import backend_for
from octnnunet.octree.cells import Array
from octnnunet.transform.probabilities import ANY_STRUCTURE, ClassMap, class_maps


def _occupied_blocks(is_occupied: Array, blocks: Array, shape: Sequence[int]) -> Box:
    """The box around the blocks that hold these leaves. `blocks` numbers each leaf's, in a raster of this `shape`."""
    occupied = backend_for(blocks).xp.zeros(math.prod(shape), dtype=is_occupied.dtype, device=blocks.device)
    occupied[blocks[is_occupied]] = True
    return Box.of(bounding_box(torch.as_tensor(occupied).numpy(force=True).reshape(shape)))


def interpolated_maps(grid: OctreeGrid, logits: Tensor, negligible: float) -> Iterator[ClassMap]:
    """Interpolate one sample's probabilities between its leaves, each class only where it is more than `negligible`.

    Args:
        grid: The sample's tree.
        logits: As (classes, leaves).
        negligible: A probability.
    """
    shares = logits.softmax(0)
    shares[ANY_STRUCTURE] = 1 - shares[0]
    blocks = grid.leaf_blocks()
    side = np.array(grid.block_shape)
    all_blocks = Box.whole(-(-np.array(grid.shape) // side))
    for index in (shares.amax(1) > negligible).nonzero().ravel().tolist():
        own = grid.backend.adopt(shares[index], blocks)
        occupied = _occupied_blocks(own > negligible, blocks, all_blocks.size.tolist())
        reached = occupied.grown([0 if grid.flat else 1, 1, 1])  # interpolation carries a wide leaf into the next
        box = reached.scaled(side).within(Box.whole(grid.shape))
        part, rows = grid.part(box.start.tolist(), box.end.tolist())
        values = torch.as_tensor(part.interpolate(own[rows][:, None])).clamp_(0, 1).numpy(force=True)[0, 0]
        yield ClassMap(index, box, values)


def enlarged_maps(logits: Tensor, shape: Sequence[int], negligible: float) -> Iterator[ClassMap]:
    """Resize (classes, d, h, w) logits to `shape` and take their softmax, except where the background is sure."""
    source = logits.shape[1:]
    sure_lead = math.log(len(logits) / negligible) if negligible else math.inf
    is_sure = (logits[0] - logits[1:].amax(0) > sure_lead).numpy(force=True)
    for read, made in parts_of_resizing(source, shape):
        if is_sure[read.slices(source)].all():
            continue
        enlarged = resize_part(logits[:, *read.slices(source)], read, made, source, shape)
        for index, box, values in class_maps(enlarged.softmax(0).numpy(force=True), negligible):
            yield ClassMap(index, box.moved(made.start), values)
