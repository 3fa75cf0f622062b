"""Choose a U-Net's resolution and width for its training time.

A finer or wider network ends more accurate, and a smaller one gets more steps. `estimate_error` weighs the two.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from octnnunet.inference.backbones import backbone_class
from octnnunet.planning.search import GOOD_FVD, USEFUL_FVD, Size, SizeSearch
from octnnunet.schema.configuration import Configuration, ShortRun

CPU_TRAINING_MINUTES = 60  # The default length of a fold.
MIN_PLANNED_MINUTES = 0.25  # Every shorter run trains the same size.
MIN_PATCH_SIDE = 16  # The longest side of the coarsest patch, in the U-Net's voxels.
MAX_GPU_PATCH_VOXELS = 1 << 22

# The terms of the expected loss in border Dice. docs/method.md says what they were fitted to.
HALVING_WEIGHT = 0.004  # For each halving of the number of voxels.
BORDER_WEIGHT = 0.35  # Times the fraction of the labels' border that the grid loses.
MIN_REFINED_ERROR = 0.04  # Below this border error a refiner gets too little time to lower it.
REFINED_FRACTION = 0.5  # Of the border error above that, which a refiner removes.
WIDTH_WEIGHT = 0.2  # Divided by the FVD.
STEP_WEIGHT = 6  # Divided by the number of steps.

type Downsampling = tuple[float, float, float]


def list_downsamplings(search: SizeSearch, max_fraction: float = 1) -> list[Downsampling]:
    """List ever coarser grids of near-cubic voxels, each with about half of the previous one's.

    `max_fraction` is the most voxels that a grid may have, as a fraction of those of the plan's grid.
    """
    sampling = search.costs.fingerprint.preprocessing.sampling
    downsamplings: list[Downsampling] = []
    voxel_size = min(sampling.spacing)
    while True:
        factors = sampling.get_downsampling(voxel_size)
        is_coarsest = np.divide(search.largest_patch, factors)[1:].max() < MIN_PATCH_SIDE
        if is_coarsest and downsamplings:
            return downsamplings
        if math.prod(factors) * max_fraction >= 0.99:
            downsamplings.append(factors)
        voxel_size *= 2 ** (1 / 3)


def find_downsampling(search: SizeSearch, fraction: float) -> Downsampling:
    """Find the grid of near-cubic voxels that has this `fraction` of the voxels of the plan's grid."""
    sampling = search.costs.fingerprint.preprocessing.sampling
    finest = min(sampling.spacing)
    grids = [sampling.get_downsampling(size) for size in np.geomspace(finest, 100 * finest, 1000)]
    return min(grids, key=lambda factors: abs(math.log(math.prod(factors) * fraction)))


def estimate_error(configuration: Configuration, search: SizeSearch, minutes: float) -> float:
    """Estimate how much border Dice a run of this length loses through its grid, its width and its step count."""
    unet_seconds = 60 * minutes * (1 - configuration.refiner.time_fraction if configuration.refiner else 1)
    step_count = unet_seconds / search.costs.estimate(configuration).step_seconds
    border_error = search.costs.fingerprint.estimate_border_error(configuration.downsampling)
    if configuration.refiner:
        border_error -= REFINED_FRACTION * max(border_error - MIN_REFINED_ERROR, 0)
    grid_error = HALVING_WEIGHT * math.log2(math.prod(configuration.downsampling)) + BORDER_WEIGHT * border_error
    return grid_error + WIDTH_WEIGHT / configuration.architecture.fvd + STEP_WEIGHT / step_count


def choose_resolution(
    backbone: str, footprint: float, downsamplings: Sequence[Downsampling], search: SizeSearch
) -> Configuration | None:
    """Return the best configuration on one of these grids, for a run of the default length. None if none fits."""
    largest = [search.largest(backbone, footprint, downsampling=factors) for factors in downsamplings]
    fitting = [configuration for configuration in largest if configuration]
    candidates = [configuration for configuration in fitting if configuration.patch_size == search.largest_patch]
    if search.on_cpu:  # `largest` gives up width to keep a step short, which a long run need not.
        size = search.size(GOOD_FVD, search.largest_patch, 1)
        wide = [search.configure(backbone, footprint, size._replace(downsampling=each)) for each in downsamplings]
        candidates += [each for each in wide if search.fits(each, backbone_class(backbone).max_step_seconds)]
    else:
        candidates = [
            each for each in candidates if math.prod(each.to_network_grid().patch_size) <= MAX_GPU_PATCH_VOXELS
        ]
    if not candidates:
        return fitting[-1] if fitting else None
    minutes = CPU_TRAINING_MINUTES if search.on_cpu else math.inf
    return min(candidates, key=lambda configuration: estimate_error(configuration, search, minutes))


def _find_changes(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    changes = {}
    for key, value in after.items():
        if value != before[key]:
            is_nested = isinstance(value, dict) and isinstance(before[key], dict)
            changes[key] = _find_changes(before[key], value) if is_nested else value
    return changes


def _list_smaller_sizes(
    configuration: Configuration, downsamplings: Sequence[Downsampling], search: SizeSearch
) -> Iterator[ShortRun]:
    """Yield each width on each of these grids, or on the configuration's own if there are none, for 0 minutes."""
    full = Size.of(configuration)
    for fvd in USEFUL_FVD, GOOD_FVD:
        size = search.size(fvd if downsamplings else min(fvd, full.fvd), full.patch_size, 1)
        short_run = ShortRun(below_minutes=0, fvd=size.fvd, batch_size=size.batch_size)
        if not downsamplings:
            yield short_run
        narrowed = configuration.narrowed(size.fvd, size.batch_size)
        for factors in downsamplings:
            if math.prod(factors) >= math.prod(full.downsampling):
                resized = search.configure(
                    configuration.backbone, configuration.footprint, size._replace(downsampling=factors)
                )
                before, after = (
                    each.model_dump(mode="json", exclude={"recipe", "estimate"}) for each in (narrowed, resized)
                )
                yield short_run.model_copy(update={"changes": _find_changes(before, after)})


def plan_short_runs(
    configuration: Configuration, downsamplings: Sequence[Downsampling], search: SizeSearch
) -> list[ShortRun]:
    """List a configuration's short runs, the shortest first. A GPU gets none: nothing is known of its step times.

    Args:
        configuration: The one for a run of the default length.
        downsamplings: The grids that a short run may take. Without any, only the width and the batch change.
        search: Gives the costs and the user's options.
    """
    if not search.on_cpu:
        return []
    max_step_seconds = search.costs.estimate(configuration).step_seconds
    sizes: list[tuple[ShortRun | None, Configuration]] = [(None, configuration)]
    for short_run in _list_smaller_sizes(configuration, downsamplings, search):
        smaller = configuration.for_short_run(short_run)
        if search.fits(smaller, max_step_seconds):
            sizes.append((short_run.model_copy(update={"estimate": search.costs.estimate(smaller)}), smaller))
    # An error is a constant plus a term in 1 / minutes, so two lengths determine it for all.
    limits = np.array([estimate_error(each, search, math.inf) for _, each in sizes])
    slopes = np.array([estimate_error(each, search, 1) for _, each in sizes]) - limits
    lengths = np.geomspace(MIN_PLANNED_MINUTES, CPU_TRAINING_MINUTES, 100)
    best = (limits + slopes / lengths[:, None]).argmin(1).tolist()
    longest = {index: float(f"{minutes:.2g}") for index, minutes in zip(best, lengths, strict=True)}
    return [
        short_run.model_copy(update={"below_minutes": minutes})
        for index, minutes in longest.items()
        if (short_run := sizes[index][0])
    ]
