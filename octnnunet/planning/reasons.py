"""The planner's decisions, as sentences for the user."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from octnnunet.data.description import Description
from octnnunet.imaging.intensities import UNITS
from octnnunet.planning.options import Options
from octnnunet.planning.search import SizeSearch
from octnnunet.planning.spacing import order_spacings
from octnnunet.schema.configuration import Configuration
from octnnunet.schema.descriptions import describe_networks, format_spacing
from octnnunet.schema.fingerprint import Fingerprint
from octnnunet.schema.preprocessing import Normalisation

_SCHEMES_IN_WORDS = {
    "ct": "left in HU",
    "zscore": "z-scored per scan",
    "masked_zscore": "z-scored per scan, without the zeros around the anatomy",
    "rescale": "rescaled to 0…1 per scan",
    "rgb": "divided by 255",
    "none": "left as it is",
}


def _shape(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape))


def _in_words(normalisation: Normalisation) -> str:
    if normalisation.clip:
        return f"clipped to {normalisation.clip[0]:.0f}…{normalisation.clip[1]:.0f} HU"
    return _SCHEMES_IN_WORDS[normalisation.scheme]


def preprocessing_reasons(fingerprint: Fingerprint, description: Description, options: Options) -> Iterator[str]:
    """How the scans are resampled and normalised, and where their cells split."""
    sampling = fingerprint.preprocessing.sampling
    median = np.median(order_spacings(np.array(fingerprint.spacings), sampling), axis=0)
    source = (
        "the dataset's median" if np.allclose(sampling.spacing, median, 1e-3) else "to keep the finest scans' detail"
    )
    yield f"Spacing {format_spacing(sampling.spacing)}, {'as requested' if options.spacing else source}."
    if fingerprint.flat:
        yield "The slices are thick, so leaves and the first poolings stay within a slice."
    for index, normalisation in enumerate(fingerprint.preprocessing.normalisation):
        low, high = fingerprint.curve.window[index]
        yield (
            f"{description.channel_names[index]} is {_in_words(normalisation)}. Cells split on differences within "
            f"{low:.4g}…{high:.4g} {UNITS[normalisation.scheme]}, the window that restored the labels best."
        )


def size_reasons(configurations: Mapping[str, Configuration], search: SizeSearch) -> Iterator[str]:
    """What each configuration trains, and how the first one changes with the length of a run."""
    spacing = search.costs.fingerprint.preprocessing.sampling.spacing
    if search.regions:
        yield (
            f"The structures lie close together. A locator on {_shape(search.regions.locator.patch_size)} voxels finds "
            "them, and the networks see only what lies around them."
        )
    for name, configuration in configurations.items():
        yield f"{name} trains {describe_networks(configuration, spacing)}."
    name, first = next(iter(configurations.items()))
    if first.refiner:
        error = search.costs.fingerprint.estimate_border_error(first.downsampling)
        yield (
            f"The U-Net's grid in {name} loses {error:.1%} of the labels' border, so the refiner gets "
            f"{first.refiner.time_fraction:.0%} of the training."
        )
    if first.patch_size != search.largest_patch:
        whole = "region" if first.regions else "scan"
        yield f"A whole {whole} would take too much memory or time for one step, so {name} trains on patches."
    for short in first.short_runs:
        smaller = first.for_short_run(short)
        yield (
            f"Given under {short.below_minutes:g} minutes, the U-Net of {name} has FVD {smaller.architecture.fvd} at "
            f"{format_spacing(np.multiply(spacing, smaller.downsampling).tolist())}, which learns sooner."
        )
