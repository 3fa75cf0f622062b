"""What the fingerprint keeps of one case."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from octnnunet.data.dataset import Case
from octnnunet.data.description import Description
from octnnunet.data.identity import CaseDigests
from octnnunet.imaging.boxes import Box, labelled_pieces
from octnnunet.imaging.intensities import Scheme, in_units, nonzero_share, scheme_for
from octnnunet.imaging.masks import bounding_box, count_classes, with_neighbours
from octnnunet.octree.cells import Shape
from octnnunet.runtime.progress import map_with_progress
from octnnunet.schema.preprocessing import thick_axis
from octnnunet.transform.modality import Span, measure_spans

SAMPLES = 1_000_000  # intensities kept from the whole dataset, of each kind
MIN_CASE_SAMPLES = 100
MASKED_BELOW = 0.75
"""nnU-Net's rule: z-scores leave out the zeros around the anatomy if the median `nonzero_share` is less."""


@dataclass(frozen=True)
class CaseSummary:
    """A case's grid, samples of its intensities, and the sizes of its structures."""

    case: Case
    path: Path
    shape: Shape
    spacing: tuple[float, ...]
    tilt: float
    """In degrees."""
    spans: list[Span]
    nonzero_share: float
    """Of the box around the voxels that are not zero. It is measured only if a channel is z-scored, and else 1."""
    schemes: list[Scheme]
    pieces: list[Box]
    """Around each connected piece of the foreground."""
    foreground: np.ndarray
    """Intensities within the structures, as (channels, samples) in the units of each channel's scheme."""
    border: np.ndarray
    """Likewise, on either side of their borders."""
    label_ml: np.ndarray
    """Each structure's volume."""
    border_share: float
    """Of the voxels that are not ignored."""


def _channel_schemes(description: Description, share: float = 1) -> list[Scheme]:
    """How each channel is normalised, in a dataset with this `nonzero_share`."""
    return [scheme_for(name, masked=share < MASKED_BELOW) for _, name in sorted(description.channel_names.items())]


def _border(classes: np.ndarray, spacing: tuple[float, ...]) -> np.ndarray:
    """The voxels that touch another class. Thick slices do not touch each other."""
    axes = [axis for axis in range(3) if axis != thick_axis(spacing)]
    return with_neighbours(classes, np.maximum, axes) != with_neighbours(classes, np.minimum, axes)


def _sample(channels: list[np.ndarray], mask: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    voxels = np.flatnonzero(mask)
    chosen = rng.choice(voxels, min(count, len(voxels)))
    return np.stack([channel.flat[chosen] for channel in channels])


def _summarise(case: Case, digests: CaseDigests, schemes: list[Scheme] | None = None) -> CaseSummary:
    """Read, and so check, a case. By default its schemes are those of a dataset of cases like it."""
    description = digests.dataset.description
    scan, stored, _ = digests.read(case)
    all_classes = description.without_ignored(stored)
    box = bounding_box(all_classes, margin=1)
    classes = all_classes[box]
    border = _border(classes, scan.spacing)
    spans = measure_spans(scan)
    share = nonzero_share(scan.channels) if "zscore" in _channel_schemes(description) else 1
    schemes = schemes or _channel_schemes(description, share)
    channels = [channel[box] for channel in in_units(scan.channels, schemes)]

    pieces = labelled_pieces(classes)
    rng = np.random.default_rng(0)
    count = max(SAMPLES // len(digests.dataset.cases), MIN_CASE_SAMPLES)
    counts = count_classes(classes)
    label_voxels = np.array([counts[list(structure.classes)].sum() for structure in description.structures])
    ignored = description.ignored(stored)
    labelled_voxels = stored.size - (0 if ignored is None else np.count_nonzero(ignored))
    return CaseSummary(
        case=case,
        path=scan.path,
        shape=stored.shape,
        spacing=scan.spacing,
        tilt=scan.tilt,
        spans=spans,
        nonzero_share=share,
        schemes=schemes,
        pieces=[piece.moved(Box.of(box).start) for piece in pieces],
        foreground=_sample(channels, classes > 0, count, rng),
        border=_sample(channels, border, count, rng),
        label_ml=label_voxels * np.prod(scan.spacing) / 1000,
        border_share=min(np.count_nonzero(border) / max(labelled_voxels, 1), 1),
    )


def summarise_cases(digests: CaseDigests, workers: int, problems: list[str]) -> tuple[list[CaseSummary], list[Scheme]]:
    """Read, and so check, every case of the dataset that `digests` keeps. Each bad one adds a line to `problems`.

    Returns:
        The summaries of the good cases, and each channel's scheme.
    """
    cases = list(digests.dataset.cases.values())
    summaries = map_with_progress(partial(_summarise, digests=digests), cases, "Checking cases", workers, problems)
    shares = [summary.nonzero_share for summary in summaries]
    schemes = _channel_schemes(digests.dataset.description, float(np.median(shares or [1])))

    # The schemes are known only now, so the few cases that are unlike the rest were sampled in other units.
    unlike = [summary.case for summary in summaries if summary.schemes != schemes]
    summarise_again = partial(_summarise, digests=digests, schemes=schemes)
    again = {summary.case: summary for summary in map_with_progress(summarise_again, unlike, "Checking cases", workers)}
    return [again.get(summary.case, summary) for summary in summaries], schemes
