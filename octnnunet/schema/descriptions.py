"""What a configuration trains, in the words that the plan, the log and the report share."""

from collections.abc import Sequence

import numpy as np

from octnnunet.schema.configuration import Configuration

BUILT_IN_BACKBONES = ("cascade", "octree", "refining", "downsampled", "dense")


def format_spacing(spacing: Sequence[float]) -> str:
    """Format the millimetres along three axes.

    >>> format_spacing([0.75, 0.244, 0.244])
    '0.75 × 0.244 × 0.244 mm'
    """
    return " × ".join(f"{mm:.3g}" for mm in spacing) + " mm"


def describe_networks(configuration: Configuration, spacing: Sequence[float]) -> str:
    """Describe a configuration's networks as a noun phrase. `spacing` is the plan's."""
    fvd = f"of FVD {configuration.architecture.fvd}"
    grid = format_spacing(np.multiply(spacing, configuration.downsampling).tolist())
    footprint = f"{configuration.footprint:.1%}"
    if configuration.refiner:
        refiner = f"an octree refiner of FVD {configuration.refiner.architecture.fvd} at {format_spacing(spacing)}"
        return f"a U-Net {fvd} at {grid}, and {refiner} with a footprint limit of {footprint}"
    if configuration.backbone not in BUILT_IN_BACKBONES:
        return f"the {configuration.backbone} backbone {fvd} at {grid}, with a footprint of {footprint}"
    if configuration.backbone in ("octree", "refining") and (configuration.footprint < 1 or configuration.tau):
        network = "U-Net" if configuration.backbone == "octree" else "correction"
        scout = f", after a scout on {configuration.scout.footprint:.1%} of the voxels" if configuration.scout else ""
        return f"an octree {network} {fvd} at {grid} with a footprint of {footprint}{scout}"
    if configuration.backbone == "downsampled" and configuration.footprint < 1:
        return f"a U-Net {fvd} on {footprint} of the voxels at {grid}"
    return f"a U-Net {fvd} at {grid}"
