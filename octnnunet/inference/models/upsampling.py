"""From the probabilities of a coarse copy to those on the plan's grid, with the refiner's corrections."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from octnnunet.imaging.boxes import Box
from octnnunet.imaging.masks import bounding_box
from octnnunet.imaging.resampling import find_source_box, resize_part
from octnnunet.inference.backbones import Backbone
from octnnunet.inference.backbones.cascade import CoarseLogits
from octnnunet.inference.backbones.scouting import compute_margins
from octnnunet.octree.cells import DEPTH
from octnnunet.transform.probabilities import ANY_STRUCTURE, Probabilities

MIN_LOGIT = -10  # Of a log-probability. The refiner is trained with the same limit.
TILE_CELLS = (64, 96, 96)  # The most that one call of the refiner gets, which bounds its memory.
HALO_CELLS = 3  # The minimum context around a tile. In training, many voxels of a block have less.


def _read_logits(coarse: Probabilities, class_indices: Sequence[int], box: Box) -> Tensor:
    """Return the log-probabilities of some classes in a box, as (classes, d, h, w)."""
    probabilities = torch.from_numpy(np.stack([coarse.read(index, box) for index in class_indices]))
    return probabilities.clamp_(min=math.exp(MIN_LOGIT)).log_()


def _find_max_margin(coarse: Probabilities, voxel_count: float) -> float:
    """Find the margin that at most `voxel_count` of the coarse voxels fall below."""
    box = coarse.box_of(ANY_STRUCTURE)
    if box is None or box.voxels <= voxel_count:
        return math.inf
    margins = []
    for tile, _ in coarse.tiles(ANY_STRUCTURE):
        class_indices = [0, *coarse.present(tile)]
        if len(class_indices) > 1:
            margins.append(compute_margins(_read_logits(coarse, class_indices, tile)).ravel())
    rank = int(voxel_count)
    return float(np.partition(np.concatenate(margins), rank)[rank]) if sum(map(len, margins)) > rank else math.inf


def _split_box(box: Box, max_size: np.ndarray) -> Iterator[Box]:
    """Divide a box into near-equal tiles of at most `max_size` voxels."""
    ranges = []
    for start, end, side in zip(box.start, box.end, max_size, strict=True):
        cuts = np.linspace(start, end, math.ceil((end - start) / side) + 1).round().astype(int)
        ranges.append(itertools.pairwise(cuts))
    for tile in itertools.product(*ranges):
        yield Box(*np.array(tile).T)


class Upsampler:
    """Interpolates one scan's coarse logits, and has the refiner correct them, only near the structures.

    Args:
        network: The backbone. If its configuration has no refiner, the logits are only interpolated.
        coarse: The probabilities on the whole coarse copy of `volume`.
        volume: The preprocessed scan, (C, D, H, W).
        searched_voxels: The voxels of the coarse copy that the U-Net has seen, to which the footprint refers.
        negligible: A probability that need not be stored.
        device: Where the octrees are built as tensors. By default they are numpy arrays.
    """

    def __init__(
        self,
        network: Backbone,
        coarse: Probabilities,
        volume: np.ndarray,
        searched_voxels: int,
        negligible: float,
        device: torch.device | None = None,
    ) -> None:
        self._network = network
        self._coarse = coarse
        self._volume = volume
        self._negligible = negligible
        self._whole = Box.whole(volume.shape[1:])
        self._shapes = coarse.box.size.tolist(), self._whole.size.tolist()
        self._device = device
        self._cell_shape = np.ones(3, int)
        self._min_probability = negligible
        refiner = network.configuration.refiner
        if refiner:
            self._cell_shape = np.array(refiner.cell_shape)
            voxel_count = network.configuration.footprint * searched_voxels * math.prod(refiner.cell_shape)
            self._max_margin = _find_max_margin(coarse, voxel_count)
            self._min_probability = min(negligible, math.exp(-refiner.sure_margin - refiner.edge_margin))

    def compute_probabilities(self) -> Probabilities:
        """Return the probabilities on the grid of `volume`."""
        result = Probabilities(self._whole, self._coarse.classes)
        structures = self._crop_to_structures(self._whole)
        for tile in _split_box(structures, self._cell_shape * TILE_CELLS) if structures else ():
            box = self._crop_to_structures(tile)
            class_indices = [0, *self._coarse.present(find_source_box(tile, *self._shapes))]
            if box is None or len(class_indices) < 2:
                continue
            probabilities = self._compute_logits(box, class_indices).softmax(0).numpy(force=True)
            np.subtract(1, probabilities[0], out=probabilities[ANY_STRUCTURE])
            for index, values in zip(class_indices, probabilities, strict=True):
                result.add(index, box, values, negligible=self._negligible)
        return result

    def _crop_to_structures(self, box: Box) -> Box | None:
        """Return the part of a box outside which the background is certain, or None if it is certain throughout."""
        source = find_source_box(box, *self._shapes)
        likely = Box.of(bounding_box(self._coarse.stored(ANY_STRUCTURE, source) > self._min_probability))
        if not likely.voxels:
            return None
        # Interpolation carries a coarse voxel as far as its neighbours' centres.
        reach = likely.moved(source.start).grown(0.5).scaled(self._whole.size / self._coarse.box.size)
        cropped = Box(np.floor(reach.start).astype(int), np.ceil(reach.end).astype(int)).within(box)
        return cropped if cropped.voxels else None

    def _interpolate(self, box: Box, class_indices: Sequence[int]) -> Tensor:
        source = find_source_box(box, *self._shapes)
        logits = _read_logits(self._coarse, class_indices, source).to(self._device)
        return resize_part(logits, source, box, *self._shapes)

    def _compute_logits(self, box: Box, class_indices: list[int]) -> Tensor:
        """Return the final logits in a box, as (classes, D, H, W)."""
        if not self._network.configuration.refiner:
            return self._interpolate(box, class_indices)
        # Whole blocks of the octree, so that a voxel's leaf and its poolings do not depend on the tile.
        block = self._cell_shape << DEPTH
        grown = box.grown(self._cell_shape * HALO_CELLS)
        context = Box(grown.start // block, -(-grown.end // block)).scaled(block).within(self._whole)
        logits = self._pad_to_cells(self._interpolate(context, class_indices))
        volume = torch.from_numpy(self._volume[:, *context.slices(self._volume.shape[1:])])
        volumes = self._pad_to_cells(volume.to(logits.device))[None]
        coarse = CoarseLogits(logits[:, None], class_indices, self._max_margin)
        refined = self._network(volumes if self._device else volumes.numpy(), coarse)
        logits.flatten(1).index_copy_(1, refined.voxel_indices, refined.values.to(logits.device))
        return logits[:, *box.moved(-context.start).slices(logits.shape[1:])]

    def _pad_to_cells(self, volume: Tensor) -> Tensor:
        """Repeat the last voxels of a (C, D, H, W) volume until each side is a whole number of cells."""
        depth, height, width = (-np.array(volume.shape[1:]) % self._cell_shape).tolist()
        if depth or height or width:
            volume = functional.pad(volume, (0, width, 0, height, 0, depth), mode="replicate")
        return volume.contiguous()
