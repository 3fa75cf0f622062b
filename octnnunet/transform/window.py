"""The intensity window within which differences make an octree's cell split."""

from collections.abc import Sequence

import numpy as np

from octnnunet.octree import IntensityRange
from octnnunet.schema.preprocessing import OUTSIDE_WINDOW, Normalisation, Window


def window_score(
    window: Window, normalisation: Sequence[Normalisation], outside: float = OUTSIDE_WINDOW
) -> IntensityRange:
    """The split score for normalised volumes.

    Args:
        window: For each channel, the lowest and highest intensity in its own units, such as HU.
        normalisation: How each channel was normalised.
        outside: The weight of differences outside the window.
    """
    normalised = [channel.apply(np.array(ends)).tolist() for ends, channel in zip(window, normalisation, strict=True)]
    return IntensityRange(normalised, outside=outside)
