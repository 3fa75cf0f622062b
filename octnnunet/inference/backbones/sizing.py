"""The sizes that the planner proposes to a backbone, and the usual networks for them."""

import math
from dataclasses import dataclass

import numpy as np

from octnnunet.nn import Architecture
from octnnunet.octree.cells import DEPTH, Shape
from octnnunet.schema.configuration import NATIVE, Refiner, Scout, SlidingWindow, downsampled_shape
from octnnunet.schema.fingerprint import Fingerprint

MAX_LEVELS = 6
BOTTOM_SIDE = 5  # voxels: no pooling makes the longest side shorter
MAX_CHANNELS = 320
MAX_CPU_CHANNELS = 64  # unless that is less than two doublings; the optimiser's time grows with their cube
SCOUT_VOXELS_PER_BORDER_VOXEL = 1.5
SMALL_PATCH_VOXELS = 1 << 17
STACK_SLACK = 2
MIN_FLAT_ANISOTROPY = 2  # From this ratio on, pooling within a slice brings voxels closer to cubes.
MAX_CELL_SIDE = 2  # In voxels.
REFINER_FVD = 16
REFINER_LEVELS = 2
REFINER_BLOCK = (8, 16, 16)  # In cells.
FLAT_REFINER_BLOCK = (4, 24, 24)
BLOCKS_PER_SAMPLE = 6  # Of the U-Net's batch, on a CPU.
GPU_BLOCK_FACTOR = 4
REFINER_FRACTIONS = (0.03, 0.4)  # Of a run: the minimum and the maximum.
FRACTION_PER_BORDER_ERROR = 2.5
EDGE_CONTRAST = 0.25  # Of the intensity window.


@dataclass(frozen=True)
class Sizing:
    """One size of model that the planner tries. `Backbone.configure` turns it into a configuration."""

    backbone: str
    """The name that the backbone is installed under."""
    footprint: float
    fvd: int
    patch_size: Shape
    batch_size: int
    fingerprint: Fingerprint
    on_cpu: bool
    scout_footprint: float | None = None
    """Set if the user has asked for one."""
    downsampling: tuple[float, float, float] = NATIVE
    """The width of the U-Net's voxels, in those of the plan's grid."""
    uses_tree: bool = False
    """Whether the U-Net runs on an octree."""

    def architecture(self, footprint: float = 1) -> Architecture:
        """The usual U-Net for the patch, after `downsampling` and a further one to `footprint` times its voxels."""
        flat = self.fingerprint.flat
        patch_size = np.ceil(np.divide(self.patch_size, self.downsampling)).astype(int).tolist()
        seen = downsampled_shape(patch_size, footprint, flat)
        levels = int(np.clip(1 + math.log2(max(seen) / BOTTOM_SIDE), 2, MAX_LEVELS))
        spacing = np.multiply(self.fingerprint.preprocessing.sampling.spacing, self.patch_size) / seen
        anisotropy = spacing[0] / spacing[1:].max()
        planar_levels = 0
        flat_poolings = 0
        # An octree is flat throughout or not at all, and a U-Net that shrinks its own input keeps thick slices.
        is_fixed = self.uses_tree or footprint < 1
        if flat if is_fixed else anisotropy >= MIN_FLAT_ANISOTROPY:
            planar_levels = int(np.clip(math.log2(anisotropy), 0, levels - 1))
            slice_poolings = int(math.log2(max(seen[0] / BOTTOM_SIDE, 1)))
            until_cubic = DEPTH if is_fixed else round(math.log2(anisotropy))
            flat_poolings = max(until_cubic, planar_levels, levels - 1 - slice_poolings)
        return Architecture(
            fvd=self.fvd,
            levels=levels,
            max_channels=min(max(4 * self.fvd, MAX_CPU_CHANNELS), MAX_CHANNELS) if self.on_cpu else MAX_CHANNELS,
            flat_poolings=flat_poolings,
            planar_levels=planar_levels,
            light_decoder=True,
        )

    def sliding_window(self) -> SlidingWindow:
        """Stacks of thick slices differ much in their number of slices, and a small one is better taken whole."""
        is_small_stack = self.fingerprint.flat and math.prod(self.patch_size) <= SMALL_PATCH_VOXELS
        return SlidingWindow(one_pass_slack=STACK_SLACK) if is_small_stack else SlidingWindow()

    def scout(self, per_border_voxel: float = SCOUT_VOXELS_PER_BORDER_VOXEL) -> Scout:
        """The usual scout. It has a quarter to half of the resolution, as a short border may mean small structures."""
        half_resolution = 1 / (4 if self.fingerprint.flat else 8)
        for_border = float(f"{per_border_voxel * self.fingerprint.border_share:.2g}")
        usual = min(max(for_border, half_resolution**2), half_resolution, self.footprint)
        footprint = self.scout_footprint or usual
        return Scout(footprint=footprint, architecture=self.architecture(footprint))

    def choose_edge_tau(self) -> float:
        """The τ above which the refiner takes a cell for an edge, in the first channel's units."""
        low, high = self.fingerprint.curve.window[0]
        return float(f"{EDGE_CONTRAST * (high - low):.3g}")

    def build_refiner(self) -> Refiner:
        """The usual refiner. Its training time grows with the detail that `downsampling` takes from the labels."""
        spacing = np.array(self.fingerprint.preprocessing.sampling.spacing)
        # A cell joins voxels along the fine axes, up to the coarsest spacing and to half of a voxel of the U-Net.
        max_width = np.minimum(spacing.max(), spacing * self.downsampling / 2)
        cell_shape = np.clip(max_width / spacing + 0.01, 1, MAX_CELL_SIDE).astype(int)
        cell_spacing = spacing * cell_shape
        anisotropy = cell_spacing[0] / cell_spacing[1:].max()
        flat = anisotropy >= MIN_FLAT_ANISOTROPY
        architecture = Architecture(
            fvd=max(self.fvd, REFINER_FVD),
            levels=REFINER_LEVELS,
            flat_poolings=DEPTH if flat else 0,
            planar_levels=int(math.log2(anisotropy)) if flat else 0,
            light_decoder=True,
            normalised=False,
        )
        border_error = self.fingerprint.estimate_border_error(self.downsampling)
        block_shape = np.minimum(
            FLAT_REFINER_BLOCK if flat else REFINER_BLOCK, -(-np.array(self.patch_size) // cell_shape)
        )
        return Refiner(
            architecture=architecture,
            cell_shape=cell_shape.tolist(),
            time_fraction=round(float(np.clip(FRACTION_PER_BORDER_ERROR * border_error, *REFINER_FRACTIONS)), 2),
            block_shape=block_shape.tolist(),
            block_count=BLOCKS_PER_SAMPLE * self.batch_size * (1 if self.on_cpu else GPU_BLOCK_FACTOR),
        )
