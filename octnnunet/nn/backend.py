"""What a device must implement. The operators and their gradients are written once, on top of this."""

import logging
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor

from octnnunet.errors import InputError
from octnnunet.nn import cpu, portable
from octnnunet.nn.portable import precise
from octnnunet.octree import Grid, Octree, OctreeGrid
from octnnunet.runtime.scratch import is_writable, scratch_folder

log = logging.getLogger(__name__)


class Backend(Protocol):
    """Primitives without autograd, which `cpu`, `cuda` and `portable` implement.

    Features are (leaves, C), and `terms` are stacked (samples, C) tensors. `flat` is as for `Grid.coarser`.
    """

    def convolve(
        self,
        grid: Grid,
        source: Tensor,
        taps: int,
        *,
        weights: Tensor | None = None,
        bias: Tensor | None = None,
        partner: Tensor | None = None,
        adjoint: bool = False,
    ) -> tuple[Tensor | None, Tensor | None]:
        """Gather the *taps* `T` (leaves, taps, C), the means of `source` over each leaf's shifted boxes; and multiply.

        Args:
            grid: What `source` lies on.
            source: (leaves, C)
            taps: The number of shifts: 27, or 9 for a kernel that is one slice thick.
            weights: (taps, C, K)
            bias: (K,)
            partner: (leaves, K), the other factor of a weight gradient.
            adjoint: Whether `T` holds sums of `source / volume` in place of means.

        Returns:
            `T @ weights + bias` as (leaves, K), and `Tᵀ @ partner` as (taps, C, K). Each is None without its operand.
        """

    def moments(self, grid: Grid, x: Tensor, centre: Tensor) -> Tensor:
        """Sum each sample's `x - centre` and its square, weighted by volume, as (2, samples, C)."""

    def normalise(self, grid: Grid, x: Tensor, terms: Tensor, slope: float, inplace: bool) -> Tensor:
        """Compute `leaky_relu((x - mean) * scale + shift)` for those three `terms`.

        `inplace` needs a contiguous `x`.
        """

    def gradient_sums(self, grid: Grid, x: Tensor, gradient: Tensor, terms: Tensor, slope: float) -> Tensor:
        """Sum each sample's `g` and `g * (x - mean)`, where `g` is `gradient` taken back through the ReLU."""

    def normalise_backward(self, grid: Grid, x: Tensor, gradient: Tensor, terms: Tensor, slope: float) -> Tensor:
        """Compute the gradient of `x`, which is `g * scale - volume * (offset + (x - mean) * drift)`.

        `terms` are mean, scale, shift, offset and drift.
        """

    def max_children(self, grid: Grid, flat: bool | None, x: Tensor, remember: bool) -> tuple[Tensor, Tensor | None]:
        """Take the maximum over each coarser leaf's children and, if asked, remember the first that holds it."""

    def max_children_backward(self, grid: Grid, flat: bool | None, winners: Tensor, gradient: Tensor) -> Tensor:
        """Give each coarse gradient to the child that `max_children` remembered."""

    def sum_children(self, grid: Grid, flat: bool | None, x: Tensor) -> Tensor:
        """Sum over each coarser leaf's children."""

    def spread(self, grid: Grid, flat: bool | None, coarse: Tensor, columns: int) -> Tensor:
        """Make a (leaves, columns) matrix that starts with each leaf's parent row. The rest is uninitialised."""


@cache
def _triton_starts() -> bool:
    """Have Triton build its driver, which is C, as it would for the first kernel. If it cannot, say so."""
    try:
        import triton

        if not is_writable(Path(triton.knobs.cache.dir)):
            triton.knobs.cache.dir = str(scratch_folder() / "triton")
        triton.runtime.driver.active.get_current_target()
    except Exception as error:  # its type depends on what is missing: the compiler, a header or a library
        log.warning(
            "Using the slower, portable GPU kernels, because Triton cannot start. It needs a C compiler (gcc, clang or "
            "the one that CC names) and Python's headers (Python.h). It says: %s",
            error,
        )
        return False
    return True


@cache
def runs_triton(device: torch.device) -> bool:
    """Tell whether the Triton kernels can run on a device.

    Triton supports NVIDIA GPUs from Ampere on, and torch brings it only on Linux.
    """
    nvidia = device.type == "cuda" and not torch.version.hip
    supported = nvidia and torch.cuda.get_device_capability(device) >= (8, 0)
    return supported and find_spec("triton") is not None and _triton_starts()


def backend_for(x: Tensor) -> Backend:
    """Choose the fastest back end for the device and type of `x`."""
    if x.dtype != torch.float64 and runs_triton(x.device):
        from octnnunet.nn import cuda  # it needs Triton, which may be absent

        return cuda
    if x.device.type == "cpu" and x.dtype == torch.float32:
        return cpu
    return portable


def grid_of(tree: Octree | Grid) -> Grid:
    """Take the grid of a tree. A grid stays as it is."""
    return tree.grid if isinstance(tree, Octree) else tree


def check_features(x: Tensor, grid: Grid, *parameters: Tensor | None) -> None:
    """Refuse features that do not lie on `grid`, and `parameters` of another device or type.

    Kernels take raw addresses, so sizes and types are settled before any of them runs.
    """
    if x.ndim != 2 or len(x) != len(grid) or x.shape[1] == 0 or not x.is_floating_point():
        raise InputError(f"Expected floating-point features of shape ({len(grid)}, C), got {x.dtype} {tuple(x.shape)}.")
    if isinstance(grid, OctreeGrid) and isinstance(grid.cells, Tensor) and grid.cells.device != x.device:
        raise InputError(f"Features are on {x.device}, but the tree was built on {grid.cells.device}.")
    for parameter in parameters:
        if parameter is not None and (parameter.device != x.device or parameter.dtype not in (x.dtype, precise(x))):
            raise InputError(f"Features are {x.dtype} on {x.device}, but got {parameter.dtype} on {parameter.device}.")
