"""The processes that train one fold together under `torchrun`. The first does everything else alone."""

import atexit
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any

import torch
from torch import Tensor, distributed
lazy from torch.distributed.elastic.multiprocessing.api import SignalException
lazy from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
lazy from torch.distributed.run import main as torchrun

from octnnunet.errors import InputError
from octnnunet.runtime.cuda_builds import check_kernels
from octnnunet.runtime.devices import choose_device

PATIENCE = timedelta(days=2)  # the others wait while the first preprocesses and validates
CLOSING_SECONDS = 0.5  # for all the connections of a process that has ended to be seen as closed


@dataclass(frozen=True)
class Processes:
    """This process's place among those that share each batch. By default it is the only one.

    Every process must make the same exchanges in the same order. They raise `InputError` if one has ended.

    Attributes:
        rank: This process's number, from 0.
        size: How many there are.
        host: A group for small things on the CPU, which NCCL does not carry.
    """

    rank: int = 0
    size: int = 1
    host: Any = None

    @property
    def is_first(self) -> bool:
        """Whether this is the process that preprocesses, logs, saves and validates."""
        return self.rank == 0

    def share[Item](self, items: list[Item]) -> list[Item]:
        """Return the items that fall to this process."""
        return items[self.rank :: self.size]

    def total(self, part: Tensor) -> Tensor:
        """Sum a tensor over the processes, differentiably.

        The gradient is scaled up by their number, because `DistributedDataParallel` takes the mean of theirs.
        """
        if self.size == 1:
            return part
        whole = part.detach().clone()
        with self.exchanging():
            distributed.all_reduce(whole)
        return whole + self.size * (part - part.detach())

    def maximum(self, *values: float) -> list[float]:
        """Return, for each of the values, the highest that any process gives."""
        if self.size == 1:
            return list(values)
        shared = torch.tensor(values, dtype=torch.float64)
        with self.exchanging():
            distributed.all_reduce(shared, distributed.ReduceOp.MAX, self.host)
        return shared.tolist()

    def wait_for_all(self) -> None:
        """Return once every process has come this far."""
        self.maximum(0)

    def from_first(self, message: Any = None) -> Any:
        """Return the first process's `message` in every process."""
        if self.size == 1:
            return message
        box = [message]
        with self.exchanging():
            distributed.broadcast_object_list(box, 0, self.host, torch.device("cpu"))
        return box[0]

    @contextmanager
    def exchanging(self) -> Iterator[None]:
        """Turn the block's failure into an `InputError` if its cause is that another process has ended.

        Gloo reports that as a plain `RuntimeError`, and so does a network that fails for reasons of its own. The
        connections tell the two apart.
        """
        try:
            yield
        except RuntimeError as error:
            if self.size > 1 and self._one_has_ended():
                raise InputError("Another process of this training has ended, so this one does too.") from error
            raise

    def _one_has_ended(self) -> bool:
        time.sleep(CLOSING_SECONDS)
        try:
            for rank in range(self.size):
                if rank != self.rank:
                    # This fails at once on a closed connection, and waits for nothing on an open one.
                    distributed.isend(torch.zeros(1), rank, self.host)
        except RuntimeError:
            return True
        return False


ONE_PROCESS = Processes()


def _under_torchrun() -> bool:
    return "LOCAL_RANK" in os.environ


@cache
def join_processes(device: torch.device) -> Processes:
    """Connect to the other processes that `torchrun` started, if there are any.

    The result is kept for the life of the process, because a group cannot be started a second time.
    """
    if not _under_torchrun() or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return ONE_PROCESS
    if device.type == "cuda":
        gpu = int(os.environ["LOCAL_RANK"])
        torch.cuda.set_device(gpu)
        check_kernels(gpu)
    if not distributed.is_initialized():
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=PATIENCE)
        atexit.register(distributed.destroy_process_group)
    host = distributed.new_group(backend="gloo", timeout=PATIENCE)
    return Processes(distributed.get_rank(), distributed.get_world_size(), host)


def launch(processes: int, device: str | None, program: Sequence[str]) -> bool:
    """Run a program under `torchrun`, unless it is to be one process, or this is one of them already.

    Args:
        processes: How many to start.
        device: The kind of device that they will use, or None for the default.
        program: Python's arguments, such as `["-m", "octnnunet.cli.train", ...]`.

    Returns:
        Whether the program was run. If not, the caller does the work itself.

    Raises:
        InputError: If the machine has too few GPUs, or one of the processes fails.
    """
    if processes == 1 or _under_torchrun():
        return False
    if processes < 1 or (choose_device(device).type == "cuda" and processes > torch.cuda.device_count()):
        raise InputError(f"-num_gpus is {processes}, and this machine has {torch.cuda.device_count()}.")
    threads = max(torch.get_num_threads() // processes, 1)
    os.environ.setdefault("OMP_NUM_THREADS", str(threads))
    try:
        torchrun(["--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={processes}", *program])
    except SignalException as signal:
        raise SystemExit(128 + signal.sigval) from None
    except ChildFailedError as error:
        rank, failure = error.get_first_failure()
        if failure.exitcode < 0:
            cause = f"was killed by {failure.signal_name()}, perhaps for lack of memory"
        else:
            cause = "failed as it says above"
        raise InputError(f"Process {rank} {cause}. Any checkpoint is kept: continue with --c.") from None
    return True
