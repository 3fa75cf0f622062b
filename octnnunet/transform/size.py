"""Telling when a scan's size in millimetres is absurd, as it is when a header gives the wrong unit."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from octnnunet.errors import InputError
from octnnunet.imaging.scans import Scan
from octnnunet.schema.plan import Plan

# A wrong unit changes the voxels and the field of view alike, at least tenfold. A crop changes only the field of view,
# and another reconstruction only the voxels.
ABSURD_FIELD = 8
SMALL_FIELD = 3
OTHER_VOXELS = 1.5
WIDEST_IN_CM = 70  # a scanner's bore. A wider scan is a true detail, not a body whose centimetres were taken for mm.


def check_extent(
    path: Path, shape: Sequence[int], spacing: Sequence[float], usual_extent: np.ndarray, usual_spacing: Sequence[float]
) -> None:
    """Refuse the scan at `path` if it cannot show what the training scans do. Axes may be in any order.

    Args:
        path: The scan, for the message.
        shape: Its voxels along each axis.
        spacing: Its millimetres between voxels.
        usual_extent: The millimetres that a training scan spans along each axis, or at least those that matter.
        usual_spacing: Their millimetres between voxels.
    """
    extent = np.multiply(shape, spacing)
    field = np.cbrt(extent.prod() / usual_extent.prod())
    voxels = np.cbrt(np.prod(spacing) / np.prod(usual_spacing))
    is_tiny = extent.max() * ABSURD_FIELD < np.median(usual_extent)
    is_shrunk = field * SMALL_FIELD < 1 and voxels * SMALL_FIELD < 1 and np.median(extent) <= WIDEST_IN_CM
    is_shrunk_far = field * ABSURD_FIELD < 1 and voxels * OTHER_VOXELS < 1
    # A whole body is long, but not wide.
    is_swollen = np.median(extent) > ABSURD_FIELD * usual_extent.max() and voxels > OTHER_VOXELS
    if is_tiny or is_shrunk or is_shrunk_far or is_swollen:
        raise InputError(
            f"{path} measures {_in_words(extent)} mm in voxels of {_in_words(spacing)} mm, and the training scans "
            f"about {_in_words(usual_extent)} mm in voxels of {_in_words(usual_spacing)} mm. "
            "Correct the spacing or the unit of length in its header."
        )


def _in_words(lengths: Sequence[float] | np.ndarray) -> str:
    return " × ".join(np.format_float_positional(length, 3, fractional=False, trim="-") for length in lengths)


def check_size(scan: Scan, plan: Plan) -> None:
    """Refuse a scan whose size is absurd for a plan. Its networks' widest view stands for the training scans."""
    spacing = plan.preprocessing.sampling.spacing
    networks = list(plan.configurations.values())
    networks += [network.regions.locator for network in networks if network.regions]
    widest = np.max([np.multiply(network.patch_size, network.coarsening) for network in networks], axis=0)
    check_extent(scan.path, scan.channels.shape[1:], scan.spacing, widest * spacing, spacing)
