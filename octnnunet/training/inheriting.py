"""Fit a pretrained model's networks to another plan: to its backbone, its slices and its labels."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from octnnunet.data.description import Description
from octnnunet.inference.backbones import backbone_class
from octnnunet.inference.models.model import Model
from octnnunet.nn import Architecture
from octnnunet.octree.cells import DEPTH
from octnnunet.schema.configuration import Configuration
from octnnunet.schema.plan import Plan

NEW_LABEL_LAG = 2  # in logits, behind the background

type Weights = dict[str, Tensor]


def only_refines(configuration: Configuration) -> bool:
    """Whether its main network merely corrects its scout."""
    return backbone_class(configuration.backbone).refines_scout and configuration.scout is not None


def _for_slices(pretrained: Architecture, planned: Architecture) -> Architecture:
    """The pretrained architecture. If only one of the two is for thick slices, it treats slices as planned."""
    suits_flat_octree = pretrained.flat_poolings >= min(planned.flat_poolings, DEPTH)
    if bool(pretrained.flat_poolings) == bool(planned.flat_poolings) and suits_flat_octree:
        return pretrained
    if not planned.flat_poolings:
        return replace(pretrained, flat_poolings=0, planar_levels=0)
    # Any further levels must not pool the slices more often than was planned.
    flat_poolings = planned.flat_poolings + max(pretrained.levels - planned.levels, 0)
    return replace(pretrained, flat_poolings=flat_poolings, planar_levels=planned.planar_levels)


def _inherit_network(planned: Configuration, pretrained: Model) -> tuple[Configuration, Weights]:
    """The planned configuration with the pretrained architecture, and the weights that go with it."""
    theirs = pretrained.configuration
    architecture = theirs.architecture
    changes: dict[str, object] = {}
    weights = pretrained.network.state_dict(prefix="network.")
    if planned.scout and theirs.scout:
        scout_architecture = _for_slices(theirs.scout.architecture, planned.scout.architecture)
        changes["scout"] = planned.scout.model_copy(update={"architecture": scout_architecture})
    if only_refines(planned) and not only_refines(theirs):
        changes["backbone"] = "octree"  # which runs a whole U-Net on the leaves, as the pretrained one is
    elif theirs.scout and only_refines(theirs) and not only_refines(planned):
        architecture = theirs.scout.architecture  # the scout is its whole U-Net
        scout = pretrained.network.get_submodule("scout")
        weights = scout.state_dict(prefix="network.unet.") | scout.state_dict(prefix="network.scout.")
    changes["architecture"] = _for_slices(architecture, planned.architecture)
    return planned.model_copy(update=changes), weights


def _inherit_locator(planned: Configuration, pretrained: Model) -> tuple[Configuration, Weights]:
    """Likewise for the locator, where both have regions."""
    if not (planned.regions and pretrained.configuration.regions and pretrained.locator):
        return planned, {}
    architecture = _for_slices(pretrained.locator.configuration.architecture, planned.regions.locator.architecture)
    locator = planned.regions.locator.model_copy(update={"architecture": architecture})
    regions = planned.regions.model_copy(update={"locator": locator})
    return planned.model_copy(update={"regions": regions}), pretrained.locator.network.state_dict(prefix="locator.")


def _inherit_refiner(
    planned: Configuration, pretrained: Model, weights: Weights, plan: Plan
) -> tuple[Configuration, Weights]:
    """Keep the pretrained refiner if it has the planned one's labels, cell shape and flatness. Else drop it."""
    ours = planned.refiner
    theirs = pretrained.configuration.refiner
    if ours and theirs and plan.description.labels == pretrained.plan.description.labels:
        is_equally_flat = bool(ours.architecture.flat_poolings) == bool(theirs.architecture.flat_poolings)
        if is_equally_flat and ours.cell_shape == theirs.cell_shape:
            refiner = ours.model_copy(update={"architecture": theirs.architecture})
            return planned.model_copy(update={"refiner": refiner}), weights
    return planned, {name: tensor for name, tensor in weights.items() if not name.startswith("network.refiner.")}


def _with_depth(kernel: Tensor, depth: int) -> Tensor:
    """A kernel of 1 or 3 slices that answers as this one does, where all slices are alike."""
    if kernel.shape[2] == depth:
        return kernel
    return kernel.sum(2, keepdim=True) if depth == 1 else functional.pad(kernel, (0, 0, 0, 0, 1, 1))


def _classes_by_name(description: Description) -> dict[str, int]:
    single = [structure for structure in description.structures if len(structure.classes) == 1]
    return {structure.name.casefold(): structure.classes[0] for structure in single}


def _fit_heads(weights: Mapping[str, Tensor], theirs: Description, ours: Description) -> Weights:
    """The weights with last layers for our labels, or with none if no label has the name of one of theirs.

    A label that they lack starts as a less likely background.
    """
    if theirs.labels == ours.labels:
        return dict(weights)
    known = _classes_by_name(theirs)
    rows = [0] * len(ours.label_values)
    for name, index in _classes_by_name(ours).items():
        rows[index] = known.get(name, 0)
    fitted = {name: tensor for name, tensor in weights.items() if ".head." not in name}
    if not any(rows):
        return fitted
    is_new = torch.tensor([index > 0 and row == 0 for index, row in enumerate(rows)])
    for name in weights.keys() - fitted.keys():
        fitted[name] = weights[name][rows]
        if name.endswith("bias"):
            fitted[name] -= NEW_LABEL_LAG * is_new
    return fitted


def inherit(plan: Plan, planned: Configuration, pretrained: Model) -> tuple[Configuration, Weights]:
    """Return the planned configuration with the pretrained architecture, and the weights that it starts with."""
    settings, weights = _inherit_network(planned, pretrained)
    settings, weights = _inherit_refiner(settings, pretrained, weights, plan)
    settings, locator_weights = _inherit_locator(settings, pretrained)
    weights = _fit_heads(weights | locator_weights, pretrained.plan.description, plan.description)
    with torch.device("meta") as nowhere:  # only its shapes are needed
        wanted = Model(plan, settings, nowhere).weights.state_dict()
    for name in weights.keys() & wanted.keys():
        if wanted[name].ndim == 5:
            weights[name] = _with_depth(weights[name], wanted[name].shape[2])
    return settings, weights
