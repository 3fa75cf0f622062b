"""What the networks' votes say of each structure, before any comparison with the training cases."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
lazy from scipy import ndimage

from octnnunet.data.description import Structure
from octnnunet.imaging.boxes import Box
from octnnunet.imaging.scans import Scan
from octnnunet.inference.models.model import Model
from octnnunet.inference.models.votes import Votes
from octnnunet.inference.quality.lattice import Lattice, grid_spacing
from octnnunet.inference.quality.looks import measure_looks
from octnnunet.schema.calibration import Looks

TRACE = 0.25  # a probability that shows the network to have wavered
NOISE_CORRELATION = 0.05  # between neighbouring voxels. In any image that shows something it is far higher.
NOISE_POINTS = 1 << 14
CORNERS_CONNECT = np.ones((3, 3, 3), bool)


class Found(NamedTuple):
    """A structure that is in the mask."""

    looks: Looks
    own_dice: float
    """The Dice that it would have if the network's probabilities were true."""
    strays: float
    """The share of its voxels outside its largest piece, before any islands were dropped."""
    locator_dice: float | None
    """With the locator's probabilities, if there is a locator."""
    fold_dice: float | None
    """Between two folds, if two have run."""


class Absent(NamedTuple):
    """A structure that is not in the mask."""

    has_trace: bool
    """Whether a fold or the locator has nearly found it."""


type Evidence = dict[str, Found | Absent]
"""By the structures' names, in the order of `Description.structures`."""


def is_noise(scan: Scan) -> bool:
    """Tell whether the voxels of one of a scan's channels have nothing in common with their neighbours."""
    shape = np.array(scan.channels.shape[1:])
    step = max(int(np.cbrt(shape.prod() / NOISE_POINTS)), 1)
    finest = int(np.argmin(scan.spacing))
    for channel in scan.channels:
        turned = channel.swapaxes(0, finest)
        voxels = turned[:-1:step, ::step, ::step].ravel()
        neighbours = turned[1::step, ::step, ::step].ravel()
        voxels = voxels - voxels.mean(dtype=float)
        chance = 3 / np.sqrt(voxels.size)
        if voxels @ neighbours < (NOISE_CORRELATION + chance) * (voxels @ voxels):
            return True
    return False


def _largest_piece(mask: np.ndarray) -> np.ndarray:
    pieces, count = ndimage.label(mask, CORNERS_CONNECT)
    return mask if count == 1 else pieces == np.bincount(pieces[mask]).argmax()


def _located(votes: Votes, structure: Structure) -> np.ndarray | None:
    located = votes.search.located
    return None if located is None else located[list(structure.classes)].sum(0)


def _locator_dice(mask: np.ndarray, lattice: Lattice, located: np.ndarray, content: Box, model: Model) -> float:
    assert model.locator
    coarsening = np.multiply(model.locator.configuration.coarsening, model.configuration.downsampling)
    at_points = located
    for axis, factor in enumerate(coarsening):
        indices = (lattice.positions(axis) - content.start[axis]) // factor
        at_points = at_points.take(indices.astype(int), axis, mode="clip")
    located_points = located.sum() * np.prod(coarsening) / lattice.step.prod()
    return min(float(2 * at_points[mask].sum() / (np.count_nonzero(mask) + located_points)), 1)


def _fold_dice(votes: Votes, structure: Structure) -> float | None:
    """Known only class by class, and folds that differ on a region's parts may well agree on the region."""
    if votes.agreement is None or len(structure.classes) > 1:
        return None
    dice = float(votes.agreement[structure.classes[0]])
    return None if np.isnan(dice) else dice


def _examine(
    structure: Structure, votes: Votes, model: Model, spacing: np.ndarray, drops_islands: bool
) -> Found | Absent:
    probabilities = votes.probabilities
    located = _located(votes, structure)
    fold_dice = _fold_dice(votes, structure)
    tiles = [tile for index in structure.classes for tile in probabilities.tiles(index)]
    # Where a region is likelier than not, at least one of its classes exceeds this.
    least = 0.5 / len(structure.classes)
    counts = [int(np.count_nonzero(values > least)) for _, values in tiles]
    if any(counts):
        box = Box.around(box for (box, _), count in zip(tiles, counts, strict=True) if count)
        lattice = Lattice.around(box, sum(counts), spacing, probabilities.box)
        shares = lattice.sample_tiles(tiles)
    if not any(counts) or shares.max() <= 0.5:
        has_wavered = fold_dice is not None or any(values.max() > TRACE for _, values in tiles)
        return Absent(has_trace=has_wavered or (located is not None and bool(located.max() > 0.5)))

    lattice, near = lattice.close_to(shares > 0.5)
    shares = shares[near]
    likely = shares > 0.5
    largest = _largest_piece(likely)
    mask = largest if drops_islands else likely
    expected_points = max(sum(values.sum() for _, values in tiles) / lattice.step.prod(), shares.sum())
    content = votes.search.content
    return Found(
        looks=measure_looks(mask, votes.volume, lattice, content),
        own_dice=min(float(2 * shares[mask].sum() / (np.count_nonzero(mask) + expected_points)), 1),
        strays=1 - np.count_nonzero(largest) / np.count_nonzero(likely),
        locator_dice=None if located is None else _locator_dice(mask, lattice, located, content, model),
        fold_dice=fold_dice,
    )


def gather_evidence(votes: Votes, scan: Scan, model: Model, whole_classes: Collection[int]) -> Evidence:
    """Examine each structure.

    Args:
        votes: The folds' answer for the scan.
        scan: The scan.
        model: The first of those folds.
        whole_classes: The classes that keep only their largest piece.
    """
    spacing = grid_spacing(model.plan.preprocessing.sampling, scan.spacing)
    evidence = {}
    for structure in model.plan.description.structures:
        drops_islands = len(structure.classes) == 1 and structure.classes[0] in whole_classes
        evidence[structure.name] = _examine(structure, votes, model, spacing, drops_islands)
    return evidence
