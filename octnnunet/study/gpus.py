"""Run jobs side by side on this machine's GPUs."""

import logging
import os
import subprocess
from collections.abc import Sequence
from dataclasses import astuple
from queue import SimpleQueue

from octnnunet.data.folders import VARIABLES
from octnnunet.errors import InputError
from octnnunet.runtime.memory import RUNS_VARIABLE
from octnnunet.runtime.progress import map_with_progress
from octnnunet.study.job import Job

log = logging.getLogger(__name__)


def run_on_gpus(jobs: Sequence[Job], gpus: Sequence[int | str]) -> None:
    """Run each job as a process, one at a time for each entry of `gpus`, which are values for CUDA_VISIBLE_DEVICES.

    Raises:
        InputError: Once all have been tried, naming those that failed.
    """
    pool = _GpuPool(gpus)
    map_with_progress(pool.run, jobs, "Training", len(gpus), on_abort=pool.stop)


class _GpuPool:
    """Lends each GPU to one job at a time."""

    def __init__(self, gpus: Sequence[int | str]) -> None:
        self._free = SimpleQueue[str]()
        for gpu in gpus:
            self._free.put(str(gpu))
        self._runs = len(gpus)
        self._threads = max((os.process_cpu_count() or 1) // len(gpus), 1)
        self._started: list[subprocess.Popen[str]] = []

    def run(self, job: Job) -> None:
        gpu = self._free.get()
        log.info("Starting %s on GPU %s", job, gpu)
        try:
            process = subprocess.Popen(
                job.command(),
                env=self._environment(job, gpu),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                text=True,
            )
            self._started.append(process)
            _, errors = process.communicate()
        finally:
            self._free.put(gpu)
        if process.returncode < 0:
            raise InputError(f"{job} failed: it was killed by signal {-process.returncode}, perhaps for lack of memory")
        if process.returncode > 0:
            last_line = errors.strip().rpartition("\n")[2]
            raise InputError(f"{job} failed: {last_line}")

    def stop(self) -> None:
        for process in self._started:
            process.terminate()  # on which it saves

    def _environment(self, job: Job, gpu: str) -> dict[str, str]:
        environment = dict(os.environ)
        environment.setdefault("OMP_NUM_THREADS", str(self._threads))
        environment.setdefault(RUNS_VARIABLE, str(self._runs))
        environment["CUDA_VISIBLE_DEVICES"] = gpu
        for variable, folder in zip(VARIABLES, astuple(job.folders), strict=True):
            environment[variable] = str(folder)
        return environment
