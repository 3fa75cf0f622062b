"""Octree encoding of volumes. Needs only numpy and Numba.

Start at `Octree`, which is one volume's tree with its values. `Splitter` decides which cells split, and a `Grid` is
the shape of a batch of trees, which the operators in `octnnunet.nn` work on.
"""

from octnnunet.octree.grid import DenseGrid, Grid
from octnnunet.octree.leaves import OctreeGrid
from octnnunet.octree.scores import IntensityRange, SplitScore, VoxelPriority
from octnnunet.octree.splitting import Splitter
from octnnunet.octree.tree import Octree

__all__ = ["DenseGrid", "Grid", "IntensityRange", "Octree", "OctreeGrid", "SplitScore", "Splitter", "VoxelPriority"]
