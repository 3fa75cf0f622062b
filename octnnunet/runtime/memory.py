"""How much memory a device has, and how much a piece of work takes."""

import ctypes
import os
import platform
import threading

import psutil
import torch

from octnnunet.runtime.limits import memory_limits

GB = 1 << 30
SAMPLING_SECONDS = 0.001
RUNS_VARIABLE = "OCTNNUNET_RUNS"
"""Says how many trainings share this machine."""


def memory_gb(device: torch.device) -> float:
    """Return the whole memory of a CUDA GPU or, for any other device, what the host lets this process use."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory / GB
    totals = [limit.total for limit in memory_limits()]
    return min([psutil.virtual_memory().total, *totals]) / GB


def host_share_gb() -> float:
    """Return this process's equal share of the host's memory, among all the training processes that it knows of."""
    processes = 1
    for variable in ("LOCAL_WORLD_SIZE", RUNS_VARIABLE):  # torchrun sets the first
        text = os.environ.get(variable, "")
        if text.isdecimal():
            processes *= max(int(text), 1)
    return memory_gb(torch.device("cpu")) / processes


def unused_host_gb() -> float:
    """Return the host's memory that this process could still take, whoever holds the rest."""
    left = [max(limit.total - limit.used, 0) for limit in memory_limits()]
    return min([psutil.virtual_memory().available, *left]) / GB


def free_memory_gb(device: torch.device) -> float:
    """Return the memory that this process could use: what is free, and what it holds already."""
    if device.type == "cuda":
        free, _total = torch.cuda.mem_get_info(device)
        return (free + torch.cuda.memory_reserved(device)) / GB
    held = psutil.Process().memory_info().rss
    return min(unused_host_gb() + held / GB, memory_gb(device))


class PeakMemory:
    """A context manager that measures the most memory that its block adds.

    On a CUDA GPU that is the memory of tensors, and elsewhere the resident memory of the process.

    Attributes:
        gb: The result, once the block has ended.
    """

    gb: float
    _peak: int

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._done = threading.Event()

    def _watch(self, process: psutil.Process) -> None:
        # The system's own peak cannot be reset, so it would be that of an earlier, larger model.
        while not self._done.wait(SAMPLING_SECONDS):
            self._peak = max(self._peak, process.memory_info().rss)

    def __enter__(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self.device)
            self._before = torch.cuda.memory_allocated(self.device)
            return
        if platform.libc_ver()[0] == "glibc":  # which keeps freed pages, and would hand them out unseen
            ctypes.CDLL(None).malloc_trim(0)
        process = psutil.Process()
        self._before = process.memory_info().rss
        self._peak = self._before
        self._watcher = threading.Thread(target=self._watch, args=[process], daemon=True)
        self._watcher.start()

    def __exit__(self, *_: object) -> None:
        if self.device.type == "cuda":
            self._peak = torch.cuda.max_memory_allocated(self.device)
        else:
            self._done.set()
            self._watcher.join()
        self.gb = (self._peak - self._before) / GB
