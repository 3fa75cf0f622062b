"""Backbones: how a scan becomes rows for a U-Net, what that costs, and how it is configured by default."""

from octnnunet.inference.backbones.cascade import CascadeBackbone
from octnnunet.inference.backbones.costs import Cost, unet_cost
from octnnunet.inference.backbones.dense import Backbone, LeafLogits, run_unet
from octnnunet.inference.backbones.downsampled import DownsampledBackbone
from octnnunet.inference.backbones.lookup import backbone_class, build_backbone, installed_backbones
from octnnunet.inference.backbones.octree import OctreeBackbone, intensity_range
from octnnunet.inference.backbones.refining import RefiningBackbone
from octnnunet.inference.backbones.sizing import Sizing

Opinion = LeafLogits
"""The name by which plug-ins for release 0.3 import it."""

__all__ = [
    "Backbone",
    "CascadeBackbone",
    "Cost",
    "DownsampledBackbone",
    "LeafLogits",
    "OctreeBackbone",
    "Opinion",
    "RefiningBackbone",
    "Sizing",
    "backbone_class",
    "build_backbone",
    "installed_backbones",
    "intensity_range",
    "run_unet",
    "unet_cost",
]
