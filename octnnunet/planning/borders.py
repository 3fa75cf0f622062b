"""How many leaves a dataset's borders call for."""

from typing import NamedTuple

from octnnunet.octree.cells import DEPTH

LEAVES_PER_BORDER_VOXEL = 2.5  # whole cells, the scout's error, and some leaves left for the intensities
MIN_FOOTPRINT = 0.02  # however short the border, the intensities keep a say


class BorderFootprints(NamedTuple):
    """Two footprints that suit a dataset."""

    ample: float
    """Holds the border with room to spare."""
    tight: float
    """Only just holds it."""


def _rounded(footprint: float) -> float:
    return min(float(f"{footprint:.2g}"), 1)


def border_footprints(border_share: float, flat: bool) -> BorderFootprints:
    """The footprints for scans in which this share of the voxels touches another label."""
    children = 4 if flat else 8
    unsplit = children**-DEPTH
    for_border = max(LEAVES_PER_BORDER_VOXEL * border_share, MIN_FOOTPRINT)
    return BorderFootprints(ample=_rounded(unsplit + for_border), tight=_rounded(unsplit + for_border / 2))
