"""Grids say which voxels each row of a feature matrix stands for."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, override

import numpy as np

from octnnunet.errors import InputError
from octnnunet.octree.backend import backend_for, spread
from octnnunet.octree.cells import Array, Shape, halved

MAX_VOXELS = 2**31 - 1  # rows are int32


class Grid(ABC):
    """A batch of volumes of one shape, divided into leaves. Features on it are (leaves, channels) matrices."""

    volumes: Array
    """Voxels in each leaf."""
    run_starts: np.ndarray
    """Rows `run_starts[i]` to `run_starts[i + 1]` belong to sample `i % samples`."""
    first_voxel_row: int
    """Leaves from this row on are single voxels."""

    def __init__(self, samples: int, shape: Shape) -> None:
        if not 0 < samples * math.prod(shape) <= MAX_VOXELS:
            raise InputError(f"A batch holds 1 to {MAX_VOXELS:,} voxels, got {samples} of shape {shape}.")
        self.samples = samples
        self.shape = shape
        self._derived: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return int(self.run_starts[-1])

    @property
    def footprint(self) -> float:
        """Leaves ÷ voxels."""
        return len(self) / (self.samples * math.prod(self.shape))

    def derived[T](self, build: Callable[..., T], *arguments: Hashable) -> T:
        """Call `build(self, *arguments)` once and keep the result, so that layers share their index tables."""
        key = (build, *arguments)
        if key not in self._derived:
            self._derived[key] = build(self, *arguments)
        return self._derived[key]

    def _check_dense(self, dense: Array) -> None:
        if dense.ndim != 5 or (len(dense), *dense.shape[2:]) != (self.samples, *self.shape):
            raise InputError(f"Expected {self.samples} volumes of shape (C, *{self.shape}), got {dense.shape}.")

    @abstractmethod
    def expand(self, values: Array) -> Array:
        """Copy leaf values (leaves, C) to their voxels, as (samples, C, D, H, W)."""

    def interpolate(self, values: Array) -> Array:
        """Expand without steps between wide leaves, whose means stay near their values.

        The result can overshoot the range of `values`.
        """
        return self.expand(values)

    @abstractmethod
    def average(self, dense: Array) -> Array:
        """Average (samples, C, D, H, W) volumes over each leaf, as (leaves, C)."""

    @abstractmethod
    def leaf_ids(self) -> Array:
        """Give each voxel's row, as (samples, D, H, W)."""

    @abstractmethod
    def coarser(self, flat: bool | None = None) -> "Grid":
        """Give the grid after one pooling.

        Args:
            flat: Whether the pooling spares the first axis. By default it does so only in a flat tree.
        """

    @abstractmethod
    def parents(self, flat: bool | None = None) -> Array:
        """Give each leaf's row in `coarser(flat)`."""


class DenseGrid(Grid):
    """Every voxel is a leaf, in raster order: a feature matrix is a channels-last tensor."""

    def __init__(self, samples: int, shape: Shape) -> None:
        super().__init__(samples, shape)
        self.run_starts = np.arange(samples + 1) * math.prod(shape)
        self.volumes = np.ones(len(self), np.float32)
        self.first_voxel_row = 0

    @override
    def average(self, dense: Array) -> Array:
        self._check_dense(dense)
        xp = backend_for(dense).xp
        means = xp.asarray(xp.moveaxis(dense, 1, -1), dtype=xp.promote_types(dense.dtype, xp.float32))
        return means.reshape(len(self), -1)

    @override
    def expand(self, values: Array) -> Array:
        channels_last = values.reshape(self.samples, *self.shape, -1)
        return backend_for(values).xp.moveaxis(channels_last, -1, 1)

    @override
    def leaf_ids(self) -> Array:
        return np.arange(len(self), dtype=np.int32).reshape(self.samples, *self.shape)

    @override
    def coarser(self, flat: bool | None = None) -> Grid:
        return dense_grid(self.samples, halved(self.shape, bool(flat)))

    @override
    def parents(self, flat: bool | None = None) -> Array:
        return spread(self.coarser(flat).leaf_ids(), self.shape, bool(flat)).ravel()


dense_grid = lru_cache(maxsize=8)(DenseGrid)
"""A shared `DenseGrid`, so that training builds its index tables once."""
