"""The refiner: an octree U-Net that corrects coarse logits where they are uncertain."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from octnnunet.nn.unet import Architecture, UNet
from octnnunet.octree import OctreeGrid

LOGIT_RANGE = 8  # A class that is further behind the highest logit has the input 0, like an absent one.
MAX_LOGIT_CHANNELS = 8
OUTPUT_GAIN = 5  # The last layer starts at zero, and Adam would take hundreds of steps to make it large enough.


def average_cells(volumes: Tensor, cell_shape: Sequence[int]) -> Tensor:
    """Average (A, B, D, H, W) volumes over cells of `cell_shape` voxels, which must divide (D, H, W)."""
    return functional.avg_pool3d(volumes, tuple(cell_shape)) if math.prod(cell_shape) > 1 else volumes


def _stack_cell_voxels(volumes: Tensor, cell_shape: Sequence[int]) -> Tensor:
    """Turn each cell's voxels into channels: (samples, C, D, H, W) becomes (samples, C × cell voxels, d, h, w)."""
    for axis in (2, 1, 0):
        volumes = volumes.unflatten(2 + axis, (-1, cell_shape[axis]))
    return volumes.permute(0, 1, 3, 5, 7, 2, 4, 6).flatten(1, 4)


class RefinerNetwork(nn.Module):
    """Adds a correction to the logits of the voxels in an octree's smallest leaves.

    The octree is built over cells of `cell_shape` voxels. Each voxel of a cell has its own input channels and its own
    logits, so anisotropic scans get near-cubic leaves at their full resolution. A new network corrects nothing.

    Args:
        channel_count: The scan's channels.
        class_count: The classes, with the background.
        architecture: The U-Net's. Without normalisation, its result does not depend on the size of its input.
        cell_shape: The voxels in the smallest leaf.
    """

    def __init__(
        self, channel_count: int, class_count: int, architecture: Architecture, cell_shape: Sequence[int]
    ) -> None:
        super().__init__()
        self.cell_shape = tuple(cell_shape)
        self.cell_voxels = math.prod(cell_shape)
        logit_channels = min(class_count, MAX_LOGIT_CHANNELS)
        self.class_embedding = nn.Parameter(torch.empty(class_count, logit_channels))
        input_count = channel_count * self.cell_voxels + logit_channels
        self.unet = UNet(input_count, class_count * self.cell_voxels, architecture)
        if not self.class_embedding.is_meta:
            with torch.no_grad():
                self.class_embedding.normal_(0, logit_channels**-0.5)[:logit_channels] = torch.eye(logit_channels)
                self.unet.head.weight.zero_()
                self.unet.head.bias.zero_()

    def forward(
        self, volumes: Tensor, cell_logits: Tensor, grid: OctreeGrid, class_indices: Sequence[int]
    ) -> tuple[Tensor, Tensor]:
        """Compute the corrections.

        Args:
            volumes: Normalised scans, (samples, C, D, H, W), on the device of `grid`.
            cell_logits: The coarse logits of each cell, (classes, samples, d, h, w), likewise.
            grid: The octrees over the cells.
            class_indices: The classes that `cell_logits` holds. All others are absent.

        Returns:
            The corrected voxels' indices in a flattened (samples, D, H, W), and their corrections as (classes, voxels).
        """
        device = self.class_embedding.device
        lags = (cell_logits - cell_logits.amax(0)).div_(LOGIT_RANGE / 2).add_(2).clamp_(min=0)
        intensities, lags = (
            torch.as_tensor(grid.average(grid.backend.adopt(dense, grid.cells))).to(device)
            for dense in (_stack_cell_voxels(volumes, self.cell_shape), lags.transpose(0, 1))
        )
        indices = list(class_indices)
        inputs = torch.cat([intensities, lags @ self.class_embedding[indices]], 1)
        features = self.unet.features(inputs, grid)[grid.first_voxel_row :]
        weight = self.unet.head.weight.unflatten(0, (-1, self.cell_voxels))[indices].flatten(0, 1)
        bias = self.unet.head.bias.view(-1, self.cell_voxels)[indices].view(-1, 1)
        corrections = torch.addmm(bias, weight, features.T, beta=OUTPUT_GAIN, alpha=OUTPUT_GAIN).float()
        return self._index_voxels(grid, volumes.shape[2:]), corrections.view(len(indices), -1)

    def _index_voxels(self, grid: OctreeGrid, shape: Sequence[int]) -> Tensor:
        """List the voxels of the smallest leaves: first each leaf's first voxel, then each leaf's second, and so on."""
        boxes = torch.as_tensor(grid.boxes())[grid.first_voxel_row :]
        first_voxels = boxes[:, 0].long()
        offsets = first_voxels.new_zeros(1)
        for axis, (size, side) in enumerate(zip(shape, self.cell_shape, strict=True)):
            first_voxels = first_voxels * size + boxes[:, 1 + axis] * side
            offsets = (offsets[:, None] * size + torch.arange(side, device=offsets.device)).ravel()
        return (offsets[:, None] + first_voxels).ravel()
