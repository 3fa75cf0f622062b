"""Choose among a configuration's short runs, for the time that a run is given and this machine's speed."""

import math
import time
from collections.abc import Iterable
from functools import cache

import numpy as np
import torch

from octnnunet.inference.backbones import build_backbone
from octnnunet.schema.configuration import Configuration, ShortRun
from octnnunet.schema.plan import Plan
from octnnunet.schema.run import Run

TIMED_PASSES = 3  # The first may compile kernels, and the fastest counts.
NETWORK_FRACTION = 0.75  # Of a step. The rest is loading, the loss and the optimiser.
MAX_SPEEDUP = 10  # No machine is assumed to exceed the plan's estimates by more.


def _find_short_run(settings: Configuration, minutes: float) -> ShortRun | None:
    return next((short_run for short_run in settings.short_runs if minutes < short_run.below_minutes), None)


@cache
def measure_step_seconds(plan_json: str, settings_json: str) -> float:
    """Time a training step of a configuration on the CPU, once in each process, from its U-Net's two passes."""
    settings = Configuration.model_validate_json(settings_json).to_network_grid()
    with torch.random.fork_rng(devices=[]):
        network = build_backbone(Plan.model_validate_json(plan_json), settings)
    shape = (settings.batch_size, network.channels, *settings.patch_size)
    volumes = np.random.default_rng(0).standard_normal(shape, np.float32)
    seconds = []
    for _ in range(TIMED_PASSES):
        start = time.perf_counter()
        torch.stack([logits.square().mean() for logits in network(volumes).logits]).sum().backward()
        seconds.append(time.perf_counter() - start)
    return min(seconds) / NETWORK_FRACTION


def choose_short_run(
    plan: Plan, name: str, minutes: float, device: torch.device, other_folds: Iterable[Run]
) -> ShortRun | None:
    """Return the entry of `short_runs` for a run of this length, or None for the configuration itself.

    CPUs differ severalfold from the plan's estimates, so `minutes` is scaled by this one's measured speed.

    Args:
        plan: The plan.
        name: One of its configurations.
        minutes: The run's length.
        device: Where it trains.
        other_folds: The same model's other runs. One of the same length decides, so that an ensemble shares its grid.
    """
    settings = plan.configuration(name)
    for run in other_folds:
        is_planned = run.short_run in (None, *settings.short_runs) and run.configuration == name and run.follows(plan)
        if is_planned and run.schedule.minutes == minutes and not run.is_pretrained:
            return run.short_run
    short_run = _find_short_run(settings, minutes)
    nominal = settings.for_short_run(short_run) if short_run else settings
    is_shortest_anywhere = not settings.short_runs or minutes * MAX_SPEEDUP < settings.short_runs[0].below_minutes
    if is_shortest_anywhere or device.type != "cpu" or nominal.estimate is None:
        return short_run
    speedup = nominal.estimate.step_seconds / measure_step_seconds(plan.model_dump_json(), nominal.model_dump_json())
    return _find_short_run(settings, minutes * min(speedup, MAX_SPEEDUP))


def match_voxel_size(plan: Plan, settings: Configuration, pretrained: Run) -> ShortRun | None:
    """Return the longest short run whose U-Net has the voxel size nearest to `pretrained`'s. None is `settings`."""
    source_volume = math.prod([*pretrained.plan.preprocessing.sampling.spacing, *pretrained.settings.downsampling])

    def compute_mismatch(short_run: ShortRun | None) -> float:
        downsampling = (settings.for_short_run(short_run) if short_run else settings).downsampling
        return abs(math.log(math.prod([*plan.preprocessing.sampling.spacing, *downsampling]) / source_volume))

    return min([None, *reversed(settings.short_runs)], key=compute_mismatch)
