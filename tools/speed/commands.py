"""Commands, from process start to the last file written."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from octnnunet.data.folders import Folders
from speed.timing import DATASET, fastest

CORES = len(os.sched_getaffinity(0))


def ours(command):
    return Path(sys.executable).with_name(f"octnnunet_{command}")


def _plan(bench):
    return bench.run(ours("plan_and_preprocess"), "-d", DATASET, "-device", "cpu")[0]


def plan_nnunet(bench):
    options = "-c", "3d_fullres", "-np", CORES, "-npfp", CORES
    return bench.run(bench.peers.with_name("nnUNetv2_plan_and_preprocess"), "-d", 501, *options)[0]


def preprocess(bench):
    folder = Folders.under(bench.root).preprocessed / DATASET

    def from_scratch(plan, files):
        shutil.rmtree(folder, ignore_errors=True)
        return plan(bench), sum(path.stat().st_size for path in folder.glob(files)) / 2**20

    ours = min(from_scratch(_plan, "octnnunetCache_*/**/*.*") for _ in range(2))
    peer = min(from_scratch(plan_nnunet, "*_3d_fullres/*") for _ in range(2)) if bench.peers else [None] * 2
    bench.report("Plan and preprocess five scans: nnU-Net", ours[0], peer[0])
    bench.report("… caches", ours[1], peer[1], "MB", cost=True)


def start(bench):
    programs = ours("predict"), bench.peers and bench.peers.with_name("nnUNetv2_predict")
    helps = [lambda p=program: subprocess.run([p, "--help"], capture_output=True) for program in programs if program]
    bench.report("`--help`: nnU-Net", *fastest(*helps))
    with tempfile.TemporaryDirectory() as folder:
        variables = {name: f"{folder}/{name}" for name in ("nnUNet_raw", "nnUNet_preprocessed", "nnUNet_results")}
        bench.run(ours("synthesize"), "--size", 32, "--patients", 2, **variables)
        steps = [
            (ours("plan_and_preprocess"), "-d", 1, "-device", "cpu", "--fvd", 8),
            (ours("train"), 1, "octree", 0, "--minutes", 0.001, "--overwrite", "-device", "cpu"),
        ]
        first, again = (
            sum(bench.run(*step, **variables, NUMBA_CACHE_DIR=f"{folder}/kernels")[0] for step in steps)
            for _ in range(2)
        )
    bench.report("Compiling every kernel, once for a machine", first - again)
