"""Clocks, peak memory, and where a benchmark keeps its files."""

import json
import math
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

DATASET = "Dataset501_Chest"
# A child's peak memory starts from its parent's, so a small process stands between.
_WATCHER = """import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20)"""


@dataclass(frozen=True)
class Bench:
    root: Path
    shape: tuple[int, int, int]
    peers: Path | None

    @property
    def voxels(self):
        return math.prod(self.shape)

    def case(self, index, kind):
        name = f"imagesTr/chest{index}_0000" if kind == "image" else f"labelsTr/chest{index}"
        return self.root / "nnUNet_raw" / DATASET / f"{name}.nii.gz"

    def run(self, *command, **variables):
        """A command's seconds and peak GB. For one with several processes, the peak is that of the largest."""
        return tuple(map(float, self._output([sys.executable, "-c", _WATCHER, *command], variables).split()))

    def ask_peer(self, *arguments, **variables):
        """Run a function of `peers.py` in the peers' environment, and return the JSON that it ends with."""
        output = self._output([self.peers, Path(__file__).with_name("peers.py"), *arguments], variables)
        return json.loads(output.splitlines()[-1])

    def _output(self, command, variables):
        folders = {name: str(self.root / name) for name in ("nnUNet_raw", "nnUNet_preprocessed", "nnUNet_results")}
        environment = os.environ | folders | variables
        done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        return done.stdout

    def report(self, work, ours, peer=None, unit="s", *, cost=False):
        """The ratio says how many times better ours is; for a `cost`, how many times as much ours takes."""
        shown = ["" if value is None else f"{value:.3g} {unit}" for value in (ours, peer)]
        ratio = "" if peer is None else f"takes {ours / peer:.2f}×" if cost else f"{peer / ours:.1f}×"
        print("|", " | ".join(["·".join(map(str, self.shape)), work, *shown, ratio]), "|", flush=True)


def fastest(*works, seconds=3, wait=lambda: None):
    """Each one's best time after a warm-up. They take turns, so that a machine's drift falls on all alike."""
    times = [[] for _ in works]
    while len(times[0]) < 3 or sum(sum(each[1:]) for each in times) < seconds:
        for work, each in zip(works, times, strict=True):
            start = time.perf_counter()
            work()
            wait()
            each.append(time.perf_counter() - start)
    return [min(each[1:]) for each in times]


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
