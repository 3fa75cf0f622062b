"""Time training steps on two cores: alone, and beside two busy programs on one of them. Linux only.

    python tools/benchmark_busy.py [--seconds 4] [--cores 0 1] [--only default]

Run it on a quiet machine, where it takes under a minute. It compares the default with threads that never spin, and
with threads that spin as long as OpenMP has them by itself.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack

lazy import torch

lazy from octnnunet.nn import OctreeUNet

WAITING = {"default": {}, "passive": {"OMP_WAIT_POLICY": "PASSIVE"}, "spinning": {"GOMP_SPINCOUNT": "300000"}}
BUSY = "import sys, time\nend = time.monotonic() + float(sys.argv[1])\nwhile time.monotonic() < end: pass"


def _step_seconds(step: Callable[[], None], seconds: float) -> float:
    steps = 0
    start = time.perf_counter()
    while time.perf_counter() - start < seconds:
        step()
        steps += 1
    return (time.perf_counter() - start) / steps


def measure(name: str, busy_core: int, seconds: float) -> None:
    """Print the time of a step in this process, alone and then beside the others."""
    torch.manual_seed(0)  # this imports torch before octnnunet, as most programs do
    network = OctreeUNet(1, 3, footprint=0.2, fvd=8)
    optimiser = torch.optim.AdamW(network.parameters())
    volumes = torch.randn(1, 1, 48, 48, 48)

    def step() -> None:
        network(volumes).square().mean().backward()
        optimiser.step()
        optimiser.zero_grad()

    step()  # which loads the kernels
    alone = _step_seconds(step, seconds)
    with ExitStack() as stack:
        for _ in range(2):
            command = ["taskset", "-c", str(busy_core), sys.executable, "-c", BUSY, str(2 * seconds)]
            neighbour = stack.enter_context(subprocess.Popen(command))
            stack.callback(neighbour.kill)
        beside = _step_seconds(step, seconds)
    print(f"{name:9} alone {1000 * alone:6.1f} ms   beside {1000 * beside:7.1f} ms   {beside / alone:5.1f}×")


def main() -> None:
    """Measure each way of waiting in a process of its own, because OpenMP reads its settings once."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--cores", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--only", nargs="+", choices=WAITING, default=list(WAITING))
    parser.add_argument("--child", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        measure(arguments.child, arguments.cores[-1], arguments.seconds)
        return
    cores = ",".join(map(str, arguments.cores))
    for name in arguments.only:
        command = ["taskset", "-c", cores, sys.executable, __file__, *sys.argv[1:], "--child", name]
        environment = os.environ | {"OMP_NUM_THREADS": str(len(arguments.cores))} | WAITING[name]
        subprocess.run(command, env=environment, check=True)


if __name__ == "__main__":
    main()
