"""Whole training steps, from the cache to the optimiser, of the networks that the planner chooses."""

import re
import statistics
import time
from pathlib import Path

import psutil
import torch

from octnnunet.data.dataset import load_dataset
from octnnunet.data.folders import Folders
from octnnunet.data.splits import Split
from octnnunet.preprocessing import plan_and_preprocess
from octnnunet.preprocessing.cache import CaseCache
from octnnunet.preprocessing.derived import fill_derived_caches
from octnnunet.runtime.memory import GB
from octnnunet.schema.descriptions import describe_networks
from octnnunet.schema.run import Run, Schedule
from octnnunet.training import Trainer
from speed.timing import DATASET, in_new_process

MAX_DENSE_VOXELS = 1 << 25
BATCHES = 40  # enough to meet every augmentation


def _trainer(bench, plan, settings):
    plan = plan.model_copy(update={"configurations": {"timed": settings}})
    folders = Folders.under(bench.root)
    dataset = load_dataset(DATASET, folders)
    run = Run(plan=plan, configuration="timed", schedule=Schedule(seed=0, epochs=1), split_digest="")
    split = Split(train=list(dataset.cases), val=[])
    cache = CaseCache(dataset, plan, folders)
    fill_derived_caches(cache, settings, split.train, workers=1)
    trainer = Trainer(run, cache, split, bench.root, torch.device("cpu"))
    trainer.training.store.capacity = 0  # as in a cohort that is far larger than memory
    return trainer


def _seconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def _measure(bench, plan, settings):
    """Seconds for a step, the share of them that loading takes, and GB above the idle process."""
    torch.set_flush_denormal(True)
    _trainer(bench, plan, settings.model_copy(update={"patch_size": (32, 32, 32)})).step()  # loads the kernels
    trainer, idle = _trainer(bench, plan, settings), psutil.Process().memory_info().rss
    loading = [_seconds(trainer.training.__getitem__, index) for index in range(BATCHES)]
    learning = []
    while len(learning) < 3 or (sum(learning) < 10 and len(learning) < BATCHES):
        learning.append(_seconds(trainer.step) - loading[len(learning)])
    step = statistics.median(learning) + statistics.mean(loading)
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    return step, statistics.mean(loading) / step, (peak - idle) / GB


def compare(bench):
    plan = plan_and_preprocess(DATASET, device="cpu", folders=Folders.under(bench.root))
    octree = plan.configuration("octree")
    rivals = {"`octree`": octree, "`octree_tau`": plan.configuration("octree_tau")}
    if octree.short_runs:
        rivals["`octree` in a short run"] = octree.for_short_run(octree.short_runs[0])
    # The planner would give `dense` a smaller patch. Here it does the same work.
    dense = rivals["`octree_tau`"].model_copy(update={"backbone": "dense", "footprint": 1, "tau": None, "scout": None})
    peer = in_new_process(_measure, bench, plan, dense) if bench.voxels <= MAX_DENSE_VOXELS else [None] * 3
    for name, settings in rivals.items():
        seconds, loading, memory = in_new_process(_measure, bench, plan, settings)
        about = describe_networks(settings, plan.preprocessing.sampling.spacing)
        bench.report(f"Training step, {name} ({about}): `dense`", seconds, peer[0])
        bench.report("… memory above idle", memory, peer[2], "GB")
        bench.report("… loading and augmentation", 100 * loading, unit="%")
