"""Simulating a tighter field of view, so that a mask does not depend on how closely its scan was cropped."""

from collections.abc import Sequence

import numpy as np

from octnnunet.imaging.boxes import Box
from octnnunet.imaging.masks import bounding_box
from octnnunet.schema.preprocessing import Normalisation

CUT_SHARE = 0.7  # of the six sides


def crop_field_of_view(
    patch: np.ndarray, labels: np.ndarray, normalisation: Sequence[Normalisation], rng: np.random.Generator
) -> None:
    """Change a (C, D, H, W) patch in place, as if its scan had been cropped somewhere outside the (D, H, W) labels."""
    marked = Box.of(bounding_box(labels))
    if not marked.voxels:
        return
    room = np.array([marked.start, labels.shape - marked.end])
    cuts = (room * rng.random((2, 3)) * (rng.random((2, 3)) < CUT_SHARE)).astype(int)
    kept = Box(cuts[0], labels.shape - cuts[1]).slices(labels.shape)
    for channel, settings in zip(patch, normalisation, strict=True):
        inside = channel[kept].copy()
        if settings.scheme == "zscore":  # which takes its mean and SD from what is left: all of the patch at the most
            towards_own = rng.random()
            inside -= towards_own * inside.mean()
            inside /= (inside.std() or 1) ** towards_own
        channel[:] = inside.min()
        channel[kept] = inside
