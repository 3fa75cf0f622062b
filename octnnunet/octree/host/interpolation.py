"""Kernels that turn leaf values into volumes without steps, one halving of the leaf width at a time."""

from typing import Any

import numpy as np
from numba import prange

from octnnunet.octree.host.layout import sibling_index
from octnnunet.octree.host.memory import empty
from octnnunet.octree.jit import inlined, inner, int64, threaded, uint64


@inlined
def _beside(index: int, cells: int) -> int:
    """Find the second nearest cell to a voxel, along an axis of as many `cells`."""
    direction = 2 * (index & 1) - 1
    return min(max((index >> 1) + direction, 0), cells - 1)


@inlined
def _mix(near: Any, far: Any) -> Any:
    """Weigh the values of a voxel's two nearest cells."""
    return np.float32(0.75) * near + np.float32(0.25) * far


@inner
def _interpolate_plane(near: np.ndarray, far: np.ndarray, line: np.ndarray, fine: np.ndarray) -> None:
    """Fill one `fine` plane from the two nearest planes of cells. `line` is scratch memory, two cells too long."""
    height, width = fine.shape
    count = near.shape[1]
    for y in range(height):
        y0, y1 = uint64(y >> 1), uint64(_beside(y, len(near)))
        for x in range(uint64(count)):
            line[x + uint64(1)] = _mix(_mix(near[y0, x], near[y1, x]), _mix(far[y0, x], far[y1, x]))
        line[0], line[count + 1] = line[1], line[count]
        out = fine[y]
        for x in range(width >> 1):
            middle = line[uint64(x + 1)]
            out[uint64(2 * x)] = _mix(middle, line[uint64(x)])
            out[uint64(2 * x + 1)] = _mix(middle, line[uint64(x + 2)])
        if width & 1:
            out[width - 1] = _mix(line[count], line[count - 1])


@inner
def _put_voxels(
    cells: np.ndarray, values: np.ndarray, channel: int, first_voxel_row: int, z_shift: int, z: int, fine: np.ndarray
) -> None:
    """Give the voxels of one `fine` plane that are leaves their own values."""
    height, width = fine.shape
    for cell_y in range(len(cells)):
        for cell_x in range(cells.shape[1]):
            row = cells[uint64(cell_y), uint64(cell_x)]
            if row < first_voxel_row:
                continue
            for y in range(2 * cell_y, min(2 * cell_y + 2, height)):
                for x in range(2 * cell_x, min(2 * cell_x + 2, width)):
                    own_row = uint64(row + sibling_index(z, y, x, z_shift, height, width))
                    fine[uint64(y), uint64(x)] = values[own_row, uint64(channel)]


@inner
def _refine_plane(
    coarse: np.ndarray,
    cells: np.ndarray,
    values: np.ndarray,
    first_voxel_row: int,
    z_shift: int,
    z: int,
    fine: np.ndarray,
) -> None:
    """Fill plane `z` of one sample's `fine` volume: interpolate it, then put in its single voxels."""
    z0 = z >> z_shift
    z1 = _beside(z, coarse.shape[1]) if z_shift else z
    line = np.empty(coarse.shape[3] + 2, np.float32)
    for channel in range(len(fine)):
        _interpolate_plane(coarse[channel, z0], coarse[channel, z1], line, fine[channel, z])
        _put_voxels(cells[z0], values, channel, first_voxel_row, z_shift, z, fine[channel, z])


@threaded
def _refine(
    coarse: np.ndarray, cells: np.ndarray, values: np.ndarray, first_voxel_row: int, z_shift: int, fine: np.ndarray
) -> None:
    for plane in prange(len(fine) * fine.shape[2]):
        sample, z = int64(plane) // fine.shape[2], int64(plane) % fine.shape[2]
        _refine_plane(coarse[sample], cells[sample], values, first_voxel_row, z_shift, z, fine[sample])


def refine(grid: Any, coarse: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Double the resolution of `coarse`, and put in the voxels that are leaves. See `Backend.refine`."""
    fine = empty((grid.samples, values.shape[1], *grid.shape), np.float32)
    _refine(np.ascontiguousarray(coarse), grid.cells, values, grid.first_voxel_row, grid.z_shift, fine)
    return fine
