"""The leaves of a batch of octrees, as a `Grid`."""

from collections.abc import Sequence
from typing import override

import numpy as np

from octnnunet.errors import InputError
from octnnunet.octree.backend import backend_for, spread
from octnnunet.octree.cells import DEPTH, ROW, Array, Shape, halved
from octnnunet.octree.grid import Grid, dense_grid
from octnnunet.octree.scores import SplitScore
from octnnunet.octree.splitting import Splitter


class OctreeGrid(Grid):
    """The shape of a batch of octrees, without values. Its arrays lie where `levels` does, and so must its operands.

    Args:
        levels: log2 of the leaf width in each cell, as (samples, *halved(shape)). See `Splitter.levels`.
        shape: The volumes' (D, H, W).
        flat: Whether only the last two axes split, so that leaves are one slice thick.
        depth: The highest level that a leaf can have. Each pooling lowers it by one.
        trusted: Whether to skip checking that `levels` describe a tree. Only for those that a `Splitter` gave.
    """

    cells: Array
    """Each cell's row, or that of its first voxel, in the shape of `levels`."""
    nodes: Array
    """Each node's sample, first voxel (z, y, x), level and first row, as (nodes, 6)."""
    width_starts: np.ndarray
    """The first node of width 8, 4, 2 and 1, then the node count."""

    def __init__(
        self, levels: Array, shape: Shape, *, flat: bool = False, depth: int = DEPTH, trusted: bool = False
    ) -> None:
        super().__init__(len(levels), shape)
        self.backend = backend_for(levels)
        self.flat = flat
        self.depth = depth
        self.z_shift = 0 if flat else 1
        xp = self.backend.xp
        self.levels = _contiguous(xp.asarray(levels, dtype=xp.uint8))
        if not trusted:
            self._check_levels()
        self.cells, self.nodes, self.volumes, starts = self.backend.number_leaves(self.levels, shape, self.z_shift)
        self.run_starts = starts[:, 1].copy()
        self.width_starts = starts[:: self.samples, 0].copy()
        self.first_voxel_row = int(starts[DEPTH * self.samples, 1])

    @classmethod
    def of(
        cls, volumes: Array, scores: Sequence[SplitScore], footprint: float, *, tau: float = -np.inf, flat: bool = False
    ) -> "OctreeGrid":
        """Split each volume of a batch by its own score.

        Args:
            volumes: (samples, C, D, H, W), as a numpy array or as a tensor on a GPU.
            scores: One for each sample.
            footprint: The most leaves ÷ voxels that a sample may have.
            tau: No cell with this score or less splits, even if the footprint has room for it.
            flat: Whether only the last two axes split.

        Raises:
            InputError: `footprint` is above 1, or below `cells.smallest_footprint`.
        """
        levels = []
        for volume, score in zip(volumes, scores, strict=True):
            splitter = Splitter(volume, score=score, flat=flat)
            threshold = max(splitter.tau_for(footprint), tau)
            levels.append(splitter.levels(threshold))
        return cls(backend_for(volumes).xp.stack(levels), splitter.shape, flat=flat, trusted=True)

    def _check_levels(self) -> None:
        # Kernels do not check bounds, so nothing but a true tree may reach them.
        levels = self.levels
        if levels.shape[1:] != halved(self.shape, self.flat) or not levels.max() <= self.depth <= DEPTH:
            raise InputError(f"Levels of shape {levels.shape} do not describe an octree over {self.shape}.")
        for level in range(2, self.depth + 1):
            # All cells of a leaf this wide, or wider, must agree with the first.
            corners = self._corners(levels)
            expected = spread(corners * (corners >= level), levels.shape[1:], self.flat)
            if (levels * (levels >= level) != expected).any():
                raise InputError(f"The levels do not describe an octree: leaves of width {1 << level} overlap others.")
            levels = corners

    def _check_values(self, values: Array) -> None:
        if values.ndim != 2 or len(values) != len(self):
            raise InputError(f"Expected values of shape ({len(self)}, C), got {values.shape}.")

    def _corners(self, cells: Array) -> Array:
        """Pick the first of every group of cells that share a parent."""
        return cells[:, :: 1 + self.z_shift, ::2, ::2]

    @override
    def average(self, dense: Array) -> Array:
        self._check_dense(dense)
        return self.backend.leaf_means(self, dense)

    def class_counts(self, labels: Array, classes: int) -> Array:
        """Count each leaf's voxels by class, as (classes, leaves) in float32.

        Args:
            labels: Each voxel's class, as (samples, D, H, W) in uint8.
            classes: How many there are. A voxel with a higher label counts in none.
        """
        self._check_dense(labels[:, None])
        return self.backend.class_counts(self, labels, classes)

    @override
    def expand(self, values: Array) -> Array:
        values = self.backend.xp.asarray(values)
        self._check_values(values)
        channels = [self.backend.expand(self, column) for column in values.T]
        if len(channels) > 1:
            return self.backend.xp.stack(channels, 1)
        return channels[0][:, None]  # without the copy that stacking makes

    @override
    def interpolate(self, values: Array) -> Array:
        xp = self.backend.xp
        values = _contiguous(xp.asarray(values, dtype=xp.float32))
        self._check_values(values)
        # Smoothing alone would wipe out a structure of one wide leaf, so what it takes from a leaf is added first.
        sharpened = 2 * values - self.average(self._smooth(values))
        return self._smooth(sharpened)

    def _smooth(self, values: Array) -> Array:
        """Expand `values`, interpolating linearly between the centres of wide leaves."""
        means = self.backend.node_means(self, values, self.derived(OctreeGrid._node_parents))
        coarser = self.coarser()
        coarse = coarser._smooth(means) if isinstance(coarser, OctreeGrid) else coarser.expand(means)
        return self.backend.refine(self, coarse, values)

    def boxes(self) -> Array:
        """List each leaf's sample, first voxel (z, y, x) and extent along those axes, as (leaves, 7).

        Do not change the result: a grid on a GPU, where many passes need it, builds it once and keeps it. On the
        host it is seldom needed twice, and would take 28 bytes for each leaf for as long as the grid lives.
        """
        if isinstance(self.cells, np.ndarray):
            return self.backend.leaf_boxes(self)
        return self.derived(self.backend.leaf_boxes)

    @property
    def block_shape(self) -> Shape:
        """The voxels of a *block*, the widest leaf that the tree can have."""
        side = 1 << self.depth
        return (1 if self.flat else side), side, side

    def leaf_blocks(self) -> Array:
        """Give each leaf's block, as its index in a raster of the blocks of its sample."""
        _, height, width = halved(self.shape, self.flat, self.depth)
        _, z, y, x, _, _ = self.nodes.T
        blocks = ((z >> self.depth * self.z_shift) * height + (y >> self.depth)) * width + (x >> self.depth)
        return self.backend.repeat(blocks, self.node_rows(), 0, len(self))

    def part(self, start: Sequence[int], end: Sequence[int]) -> tuple["OctreeGrid", Array]:
        """Cut out the voxels from `start` up to `end`, which must be whole blocks.

        Returns:
            Their grid, and for each of its leaves the row in this one.
        """
        for first, last, side, size in zip(start, end, self.block_shape, self.shape, strict=True):
            if not 0 <= first < last <= size or first % side or (last % side and last != size):
                raise InputError(f"The voxels from {start} up to {end} are not whole blocks of {self.shape}.")
        shape = (end[0] - start[0], end[1] - start[1], end[2] - start[2])
        cells = (slice(None), *map(slice, halved(start, self.flat), halved(end, self.flat)))
        part = OctreeGrid(self.levels[cells], shape, flat=self.flat, depth=self.depth, trusted=True)
        sample, z, y, x, _, first_rows = part.nodes.T
        offsets = self.cells[cells][sample, z >> self.z_shift, y >> 1, x >> 1] - first_rows
        rows = self.backend.xp.arange(len(part), dtype=offsets.dtype, device=offsets.device)
        return part, rows + self.backend.repeat(offsets, part.node_rows(), 0, len(part))

    def node_rows(self) -> Array:
        """Count the leaves that each node holds."""
        rows = self.nodes[:, ROW]
        return self.backend.xp.concatenate([rows[1:] - rows[:-1], len(self) - rows[-1:]])

    @override
    def leaf_ids(self) -> Array:
        xp = self.backend.xp
        return self.backend.expand(self, xp.arange(len(self), dtype=xp.int32, device=self.cells.device))

    def _check_pooling(self, flat: bool | None) -> None:
        if flat not in (None, self.flat):
            raise InputError(f"A tree built with flat={self.flat} cannot be pooled with flat={flat}.")

    @override
    def coarser(self, flat: bool | None = None) -> Grid:
        self._check_pooling(flat)
        return self.derived(OctreeGrid._pooled)

    def _pooled(self) -> Grid:
        """Build the coarser grid, in which every leaf is half as wide and every cell of single voxels is one voxel."""
        shape = halved(self.shape, self.flat)
        if self.depth == 1:
            return dense_grid(self.samples, shape)
        levels = self._corners(self.levels).clip(min=1) - 1
        return OctreeGrid(levels, shape, flat=self.flat, depth=self.depth - 1, trusted=True)

    def _node_parents(self) -> Array:
        """Find each node's row in the coarser grid, whose voxels are this tree's cells."""
        sample, z, y, x, _, _ = self.nodes.T
        ids = self.backend.adopt(self.coarser().leaf_ids(), self.cells)
        return ids[sample, z >> self.z_shift, y >> 1, x >> 1]

    @override
    def parents(self, flat: bool | None = None) -> Array:
        self._check_pooling(flat)
        return self.backend.repeat(self.derived(OctreeGrid._node_parents), self.node_rows(), 0, len(self))


def _contiguous(array: Array) -> Array:
    """Put an array or a tensor in raster order, copying only if it is not."""
    return array.ravel().reshape(array.shape)
