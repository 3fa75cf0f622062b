"""The octree U-Net as an ordinary module."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from octnnunet.errors import InputError
from octnnunet.nn.unet import Architecture, UNet
from octnnunet.octree import IntensityRange, OctreeGrid, SplitScore


class OctreeUNet(nn.Module):
    """Maps images (batch, channels, D, H, W) of any size to logits (batch, classes, D, H, W).

    Each image gets a tree of its own, and logits are constant within a leaf.

    Args:
        in_channels: Of the images.
        out_channels: The number of classes.
        footprint: The most leaves ÷ voxels. No tree has fewer than one leaf for every 8³ voxels.
        fvd: The first level's channels, doubled at each level.
        levels: The number of resolutions.
        window: (low, high) in the units of the input. Short for `score=IntensityRange(window)`.
        score: Decides which cells split first.

    >>> OctreeUNet(1, 3, fvd=4)(torch.rand(2, 1, 20, 30, 40)).shape
    torch.Size([2, 3, 20, 30, 40])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        footprint: float = 0.125,
        fvd: int = 8,
        levels: int = 4,
        window: Sequence[float] = (-np.inf, np.inf),
        score: SplitScore | None = None,
    ) -> None:
        super().__init__()
        if not 0 < footprint <= 1:
            raise InputError(f"A footprint is a fraction in (0, 1], got {footprint}.")
        self.in_channels = in_channels
        self.footprint = footprint
        self.score = score or IntensityRange(window)
        self.unet = UNet(in_channels, out_channels, Architecture(fvd=fvd, levels=levels))

    def forward(self, images: Tensor) -> Tensor:
        """Build a tree for each image, and segment it.

        Raises:
            InputError: The images have the wrong shape, or need a higher footprint. The message gives the least.
        """
        if images.ndim != 5 or images.shape[1] != self.in_channels:
            raise InputError(
                f"Expected images of shape (batch, {self.in_channels}, D, H, W), got {tuple(images.shape)}."
            )
        images = images.as_subclass(Tensor).to(self.unet.head.weight.dtype)  # MONAI's have metadata to carry along
        plain = images.detach().float().contiguous()
        volumes = plain if plain.is_cuda else plain.cpu().numpy()
        grid = OctreeGrid.of(volumes, [self.score] * len(volumes), self.footprint)
        ids = torch.as_tensor(grid.leaf_ids()).to(images.device).flatten()
        if images.requires_grad:
            means = _differentiable_means(images, grid, ids)
        else:
            means = torch.as_tensor(grid.average(volumes)).to(images)
        logits = self.unet(means, grid)
        by_class = [column.index_select(0, ids).view(len(images), *grid.shape) for column in logits.T]
        return torch.stack(by_class, 1)


def _differentiable_means(images: Tensor, grid: OctreeGrid, ids: Tensor) -> Tensor:
    """Do what `grid.average` does, in operators that autograd follows. `ids` is each voxel's row."""
    voxels = images.movedim(1, -1).flatten(0, 3)
    sums = voxels.new_zeros(len(grid), images.shape[1]).index_add(0, ids, voxels)
    return sums / torch.as_tensor(grid.volumes).to(sums)[:, None]
