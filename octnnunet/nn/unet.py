"""The U-Net. The grid that it is called with makes it an octree U-Net or a dense one."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from octnnunet.nn.backend import grid_of
from octnnunet.nn.convolution import octree_conv3d
from octnnunet.nn.normalisation import octree_instance_norm
from octnnunet.nn.pooling import octree_max_pool3d, octree_upsample3d
from octnnunet.octree import Grid, Octree


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """The shape of a U-Net, apart from its numbers of input channels and classes."""

    fvd: int = 8
    """Feature vector depth: the first level's channels, doubled at each level up to `max_channels`."""
    levels: int = 4
    """The number of resolutions, which is one more than that of poolings."""
    max_channels: int = 320
    flat_poolings: int = 0
    """How many of the first poolings spare the first axis."""
    planar_levels: int = 0
    """How many of the first levels use 1×3×3 kernels."""
    light_decoder: bool = False
    """Whether each level of the decoder has one convolution, in place of the two that the encoder has."""
    normalised: bool = True
    """Whether instance normalisation and a leaky ReLU follow each convolution, or a bias and a plain ReLU."""
    negative_slope: float = 0.01
    """Of that leaky ReLU."""
    epsilon: float = 1e-5
    """What instance normalisation adds to the variance."""

    @property
    def widths(self) -> list[int]:
        """Each level's channels."""
        most = max(self.max_channels, self.fvd)
        return [min(self.fvd << level, most) for level in range(self.levels)]


class _Layer(nn.Module):
    """A convolution and its activation."""

    def __init__(self, inputs: int, outputs: int, planar: bool, architecture: Architecture) -> None:
        super().__init__()
        self.negative_slope = architecture.negative_slope
        self.epsilon = architecture.epsilon
        self.weight = nn.Parameter(torch.empty(outputs, inputs, 1 if planar else 3, 3, 3))
        if not self.weight.is_meta:  # where drawing would import half of torch
            nn.init.kaiming_normal_(self.weight, self.negative_slope)
        self.scale = nn.Parameter(torch.ones(outputs)) if architecture.normalised else None
        self.shift = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor, grid: Grid) -> Tensor:
        if self.scale is None:
            return octree_conv3d(x, grid, self.weight, self.shift).relu()
        x = octree_conv3d(x, grid, self.weight)
        return octree_instance_norm(
            x, grid, self.scale, self.shift, eps=self.epsilon, negative_slope=self.negative_slope, overwrite=True
        )


class _Stage(nn.Module):
    """The one or two layers of a level, in the encoder or the decoder."""

    def __init__(self, inputs: int, level: int, architecture: Architecture, light: bool = False) -> None:
        super().__init__()
        outputs = architecture.widths[level]
        planar = level < architecture.planar_levels
        self.first = _Layer(inputs, outputs, planar, architecture)
        self.second = None if light else _Layer(outputs, outputs, planar, architecture)

    def forward(self, x: Tensor, grid: Grid) -> Tensor:
        x = self.first(x, grid)
        return self.second(x, grid) if self.second else x


class UNet(nn.Module):
    """Maps features (leaves, channels) to logits (leaves, classes), on a grid of any shape.

    >>> tree = Octree.from_dense(torch.rand(20, 30, 40), footprint=0.25)
    >>> UNet(1, 3, Architecture(fvd=4))(torch.from_numpy(tree.values), tree).shape == (len(tree), 3)
    True
    """

    def __init__(self, channels: int, classes: int, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        widths = architecture.widths
        encoder_inputs = [channels, *widths[:-1]]
        decoder_inputs = [2 * width for width in widths[:-1]]  # from below, and from the skip connection
        self.encoder = nn.ModuleList(_Stage(inputs, level, architecture) for level, inputs in enumerate(encoder_inputs))
        self.narrow = nn.ModuleList(nn.Linear(coarse, fine, bias=False) for fine, coarse in pairwise(widths))
        self.decoder = nn.ModuleList(
            _Stage(inputs, level, architecture, architecture.light_decoder)
            for level, inputs in enumerate(decoder_inputs)
        )
        self.head = nn.Linear(widths[0], classes)

    def forward(self, x: Tensor, tree: Octree | Grid) -> Tensor:
        """Compute logits (leaves, classes) from features `x` (leaves, channels) that lie on `tree`."""
        return self.classify(self.features(x, tree))

    def features(self, x: Tensor, tree: Octree | Grid) -> Tensor:
        """Run all but the last layer. The result is (leaves, FVD)."""
        grid = grid_of(tree)
        skips = []
        for level in range(len(self.decoder)):
            x = self.encoder[level](x, grid)
            flat = level < self.architecture.flat_poolings
            skips.append((x, grid, flat))
            x, grid = octree_max_pool3d(x, grid, flat=flat)
        x = self.encoder[-1](x, grid)
        for level in reversed(range(len(self.decoder))):
            skip, grid, flat = skips.pop()
            x = self.narrow[level](x)
            x = octree_upsample3d(x, grid, skip=skip, flat=flat)
            del skip  # frees its memory before the decoder takes more
            x = self.decoder[level](x, grid)
        return x

    def classify(self, features: Tensor) -> Tensor:
        """Turn the result of `features` into logits (leaves, classes)."""
        # Classes vary slowest in memory: a softmax over a short contiguous axis does not vectorise.
        return torch.addmm(self.head.bias[:, None], self.head.weight, features.T).T
