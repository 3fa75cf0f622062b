"""What a backbone's networks cost, counted from their layers. The planner turns these counts into GB and seconds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from octnnunet.nn import Architecture
from octnnunet.octree.cells import halved

TABLE_BYTES_PER_ROW = 8  # its voxel count and its parent
REGISTER_FLOATS = 8  # products are made a whole register at a time
GATHER_PRODUCTS = 5  # fetching an input takes as long as this many products


@dataclass(frozen=True)
class Cost:
    """The work and memory of one sample in one training step."""

    weights: float
    """The number of trained parameters."""
    saved_floats: float
    """The features that are kept for the backward pass."""
    products: float
    """The multiplications of the forward pass."""
    feature_floats: float
    """The size of the first level's feature matrix. A few of these are needed besides the saved ones."""
    loss_points: float
    """The leaves or voxels at which a loss is taken."""
    table_bytes: float
    """The index tables of the grids."""

    def with_network(self, other: Self) -> Self:
        """The cost once another network runs too. Loss points and tables are not added, since they may be shared."""
        return replace(
            self,
            weights=self.weights + other.weights,
            saved_floats=self.saved_floats + other.saved_floats,
            products=self.products + other.products,
        )


def rows_by_level(architecture: Architecture, shape: Sequence[int], footprints: Sequence[float] = ()) -> list[float]:
    """One sample's rows at each level of a U-Net.

    Args:
        architecture: The U-Net's.
        shape: Its input's, in voxels.
        footprints: Rows ÷ voxels at the first levels. The others are dense.
    """
    rows = []
    for level in range(architecture.levels):
        footprint = footprints[level] if level < len(footprints) else 1
        rows.append(math.prod(shape) * footprint)
        shape = halved(shape, flat=level < architecture.flat_poolings)
    return rows


def unet_cost(architecture: Architecture, rows: Sequence[float], channels: int) -> Cost:
    """The cost of a U-Net with `channels` inputs and these `rows` at its levels. Rows of deeper levels are ignored."""
    weights = saved_floats = products = 0.0
    inputs = channels
    for level, width in enumerate(architecture.widths):
        decoder_layers = 1 if architecture.light_decoder else 2
        if level == architecture.levels - 1:
            decoder_layers = 0
        concatenations = min(decoder_layers, 1)
        taps = 9 if level < architecture.planar_levels else 27
        # Each layer keeps its convolution and its activation. The concatenation adds the half that comes from below.
        saved_floats += rows[level] * (inputs + (2 * (2 + decoder_layers) + concatenations) * width)
        layer_inputs = taps * (inputs + (1 + decoder_layers + concatenations) * width)
        weights += layer_inputs * width
        padded_width = math.ceil(width / REGISTER_FLOATS) * REGISTER_FLOATS
        products += rows[level] * layer_inputs * (padded_width + GATHER_PRODUCTS)
        inputs = width
    return Cost(
        weights=weights,
        saved_floats=saved_floats,
        products=products,
        feature_floats=rows[0] * architecture.fvd,
        loss_points=rows[0],
        table_bytes=TABLE_BYTES_PER_ROW * sum(rows[: architecture.levels]),
    )
