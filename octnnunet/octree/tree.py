"""One volume as an octree."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from octnnunet.errors import InputError
from octnnunet.octree import storage
from octnnunet.octree.leaves import OctreeGrid
from octnnunet.octree.scores import SplitScore
from octnnunet.octree.splitting import Splitter


@dataclass(frozen=True, eq=False)
class Octree:
    """A volume divided into leaves 1, 2, 4 or 8 voxels wide, each holding the mean of its voxels.

    >>> volume = np.zeros((16, 16, 16), np.float32)
    >>> volume[0, 0, 0] = 1
    >>> tree = Octree.from_dense(volume, tau=0)
    >>> len(tree), bool((tree.to_dense() == volume).all())
    (29, True)
    """

    grid: OctreeGrid
    values: np.ndarray
    """Each leaf's mean, as (leaves, channels)."""
    tau: float
    """No leaf wider than a voxel has a score above this."""
    channel_axis: bool = True
    """Whether `to_dense` gives (C, D, H, W) or (D, H, W)."""

    @classmethod
    def from_dense(
        cls,
        volume: ArrayLike,
        *,
        tau: float | None = None,
        footprint: float | None = None,
        score: SplitScore | None = None,
        flat: bool = False,
    ) -> "Octree":
        """Encode a volume. Give `tau`, `footprint` or both; with both, the higher τ holds.

        Args:
            volume: Real numbers, as (D, H, W) or (C, D, H, W).
            tau: Cells split when their score exceeds this.
            footprint: The most leaves ÷ voxels. τ is the lowest that keeps within it.
            score: By default a cell's intensity range.
            flat: Whether never to merge voxels along the first axis, which suits thick slices.

        Raises:
            InputError: An argument is out of range, or the volume holds NaN or infinite values.
        """
        array = np.asarray(volume)
        if array.ndim not in (3, 4) or array.size == 0 or array.dtype.kind not in "biuf":
            raise InputError(
                f"Expected real numbers of shape (D, H, W) or (C, D, H, W), got {array.dtype} {array.shape}."
            )
        if tau is None and footprint is None:
            raise InputError("Give tau, footprint or both.")
        if tau is not None and not tau >= 0:
            raise InputError(f"tau cannot be negative or NaN, got {tau}.")
        dense = np.ascontiguousarray(array, np.result_type(array, np.float32)).reshape(-1, *array.shape[-3:])
        with np.errstate(invalid="ignore"):
            splitter = Splitter(dense, score=score, flat=flat)
        threshold = -np.inf if tau is None else tau
        if footprint is not None:
            threshold = max(threshold, splitter.tau_for(footprint))
        grid = OctreeGrid(splitter.levels(threshold)[None], splitter.shape, flat=flat, trusted=True)
        values = grid.average(dense[None])
        if not np.isfinite(values).all():  # far fewer than voxels, and each voxel has a share in one
            raise InputError("The volume holds NaN or infinite values.")
        reached_tau = 0.0 if threshold == -np.inf else float(threshold)
        return cls(grid, values, reached_tau, channel_axis=array.ndim == 4)

    @staticmethod
    def batch(trees: Sequence["Octree"]) -> tuple[OctreeGrid, np.ndarray]:
        """Join trees of the same shape into one grid, and their values into one matrix on it."""
        kinds = {(tree.shape, tree.grid.flat, tree.values.shape[1]) for tree in trees}
        if len(kinds) != 1:
            raise InputError(f"Trees in a batch share (shape, flat, channels), got {sorted(kinds)}.")
        levels = np.concatenate([tree.grid.levels for tree in trees])
        grid = OctreeGrid(levels, trees[0].shape, flat=trees[0].grid.flat)
        # A grid orders its rows by width first, and only then by sample.
        runs_by_tree = [np.split(tree.values, tree.grid.run_starts[1:-1]) for tree in trees]
        runs_by_width = zip(*runs_by_tree, strict=True)
        return grid, np.concatenate([run for runs in runs_by_width for run in runs])

    def __len__(self) -> int:
        return len(self.grid)

    @property
    def shape(self) -> tuple[int, int, int]:
        """The volume's (D, H, W)."""
        return self.grid.shape

    @property
    def footprint(self) -> float:
        """Leaves ÷ voxels."""
        return self.grid.footprint

    def leaf_ids(self) -> np.ndarray:
        """Give each voxel's row in `values` or any other feature matrix, as (D, H, W)."""
        return self.grid.leaf_ids()[0]

    def to_dense(self) -> np.ndarray:
        """Restore the volume, in its original shape. Each voxel takes the value of its leaf."""
        dense = self.grid.expand(self.values)[0]
        return dense if self.channel_axis else dense[0]

    def save(self, path: str | Path) -> None:
        """Write the tree to a file, without loss. Needs Python 3.14 or later."""
        storage.write(Path(path), self.grid, self.values, self.tau, self.channel_axis)

    @classmethod
    def load(cls, path: str | Path) -> "Octree":
        """Read a file that `save` wrote. Needs Python 3.14 or later.

        Raises:
            InputError: The file is missing, damaged or of a newer format.
        """
        return cls(*storage.read(Path(path)))
