"""Whether a dataset's structures lie in a few small regions, and the patch and the locator for them."""

import math
from dataclasses import dataclass

import numpy as np

from octnnunet.imaging.boxes import Box
from octnnunet.inference.backbones import Backbone, Sizing
from octnnunet.inference.models.regions import group_pieces
from octnnunet.octree.cells import Shape
from octnnunet.schema.configuration import Configuration
from octnnunet.schema.fingerprint import Fingerprint
from octnnunet.schema.recipe import MAX_RATE_BOOST, Augmentation, Recipe

MARGIN_SHARE = 0.13  # of the structures' usual extent, on each side
MIN_MARGIN = 4  # voxels, along the finest axis
PATCH_PERCENTILE = 75  # of the regions' sizes
MAX_REGIONS = 6  # in a case; more are scattered lesions or vessels, which a coarse locator may overlook
MAX_SHOWN_SHARE = 0.7  # of a scan; if the regions hold more, the locator is not worth its time
LOCATOR_VOXELS = 12_000
LOCATOR_FVD = 8
LOCATOR_EPOCHS_ON_CPU = 12
LOCATOR_EPOCHS_ON_GPU = 100
LOCATOR_SHIFT = 0.15  # far more than the network's, since scans differ in their field of view
LOCATOR_CROPPING_PROBABILITY = 0.2


@dataclass(frozen=True)
class RegionPlan:
    """The patches in which a dataset's structures lie."""

    margin: Shape
    patch_size: Shape
    """Holds most regions whole."""
    most: int
    """The most regions in any case."""
    largest: Shape
    """The greatest extent of any region along each axis."""
    border_share: float
    """The voxels that touch another label, as a share of those that the network sees."""


def _pieces_on_grid(fingerprint: Fingerprint) -> list[list[Box]]:
    """Each case's pieces, from its own voxels to the network's."""
    sampling = fingerprint.preprocessing.sampling
    cases = []
    for pieces, own_shape, spacing, shape in zip(
        fingerprint.pieces, fingerprint.shapes, fingerprint.spacings, fingerprint.grid_shapes, strict=True
    ):
        axes = list(sampling.axes_for(spacing))
        zoom = np.divide(shape, np.take(own_shape, axes))
        corners = np.array(pieces, int).reshape(-1, 2, 3)[:, :, axes] * zoom
        cases.append([Box(np.floor(start).astype(int), np.ceil(end).astype(int)) for start, end in corners])
    return cases


def _margin(cases: list[list[Box]], spacing: np.ndarray) -> Shape:
    """The same in millimetres along each axis."""
    largest = [max(pieces, key=lambda piece: piece.voxels).size * spacing for pieces in cases]
    millimetres = max(MARGIN_SHARE * np.median(largest), MIN_MARGIN * spacing.min())
    depth, height, width = np.maximum(np.round(millimetres / spacing), 1).astype(int).tolist()
    return depth, height, width


def plan_locator(fingerprint: Fingerprint, on_cpu: bool) -> Configuration:
    """A small dense U-Net on voxels that are about cubes, and so wide that a whole scan has few."""
    spacing = np.array(fingerprint.preprocessing.sampling.spacing)
    whole_scan = np.array(fingerprint.whole_scan)
    side = spacing.min()
    while np.prod(whole_scan / np.maximum(np.round(side / spacing), 1)) > LOCATOR_VOXELS:
        side += spacing.min()
    coarsening = np.maximum(np.round(side / spacing), 1).astype(int)
    depth, height, width = (-(-whole_scan // coarsening)).tolist()
    preprocessing = fingerprint.preprocessing.scale_spacing(coarsening.tolist())
    sizing = Sizing(
        backbone="dense",
        footprint=1,
        fvd=LOCATOR_FVD,
        patch_size=(depth, height, width),
        batch_size=1 if on_cpu else 4,
        fingerprint=fingerprint.model_copy(update={"preprocessing": preprocessing}),
        on_cpu=on_cpu,
    )
    epochs = LOCATOR_EPOCHS_ON_CPU if on_cpu else LOCATOR_EPOCHS_ON_GPU
    recipe = Recipe(
        epochs=epochs,
        max_rate_boost=MAX_RATE_BOOST,
        augmentation=Augmentation(shift=LOCATOR_SHIFT, cropping_probability=LOCATOR_CROPPING_PROBABILITY),
    )
    return Backbone.configure(sizing).model_copy(update={"coarsening": tuple(coarsening.tolist()), "recipe": recipe})


def plan_regions(fingerprint: Fingerprint) -> RegionPlan | None:
    """Plan regions for a dataset, unless its structures fill most of a scan or are scattered over it."""
    cases = [pieces for pieces in _pieces_on_grid(fingerprint) if pieces]
    margin = _margin(cases, np.array(fingerprint.preprocessing.sampling.spacing))
    regions_by_case = [group_pieces(pieces, margin) for pieces in cases]
    counts = [len(regions) for regions in regions_by_case]
    if max(counts) > MAX_REGIONS:
        return None
    extents = [np.max([region.size for region in regions], axis=0) for regions in regions_by_case]
    sizes = np.ceil(np.percentile(extents, PATCH_PERCENTILE, axis=0)) + 2 * np.array(margin)
    depth, height, width = np.minimum(sizes, fingerprint.whole_scan).astype(int).tolist()
    shown_share = float(
        np.median(counts) * depth * height * width / np.median(list(map(math.prod, fingerprint.grid_shapes)))
    )
    if shown_share > MAX_SHOWN_SHARE:
        return None
    largest = tuple(np.max(extents, axis=0).tolist())
    return RegionPlan(
        margin, (depth, height, width), max(counts), largest, min(fingerprint.border_share / shown_share, 1)
    )
