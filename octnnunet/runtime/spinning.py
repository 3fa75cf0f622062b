"""Letting OpenMP's threads spin while the cores are ours, and sleep while other programs want them.

Between two parallel loops the threads of GNU OpenMP, which torch and Numba share on Linux, spin for milliseconds. That
is fastest on an idle machine. On a busy one a thread spins its turn away, and every loop waits for its next.

GOMP_SPINCOUNT cannot settle this: no one value suits both cases, and it is read only as torch is imported. But the
manual promises that threads spin only 100 times while there are more of them than cores. So a team of threads that do
nothing is kept for as long as ours have to queue for a core. The number that work, and so every result, stays the same.
"""

import ctypes
import math
import os
import threading
import time
from contextlib import suppress
from pathlib import Path

from octnnunet.runtime.threads import thread_count

TASKS = Path("/proc/self/task")
CHECK_SECONDS = 0.25
BUSY_SHARE = 0.3  # of the time, spent by some thread in the queue for a core; a passing task causes less
CALM_SECONDS = 2  # without such queues, before threads spin again
USER_SETTINGS = ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY")


def _queued_seconds() -> float:
    """How long this process's threads have been ready to run without a core, in all."""
    nanoseconds = 0
    for task in TASKS.glob("*"):
        with suppress(OSError):  # the thread has ended
            _running, queued, _turns = (task / "schedstat").read_bytes().split()
            nanoseconds += int(queued)
    return nanoseconds / 1e9


def _keep_idle_team(dismissed: threading.Event) -> None:
    """Run an empty parallel region. Its threads then sleep, and count as OpenMP's, until this thread ends."""
    with suppress(OSError):  # another OpenMP is in use
        openmp = ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD)
        nothing = ctypes.CDLL(None).getpid
        openmp.GOMP_parallel(nothing, None, len(os.sched_getaffinity(0)) + 1, 0)
    dismissed.wait()


class _Governor:
    """Watches the queues, and starts and dismisses the idle team."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._checked_at = -math.inf
        self._busy_at = -math.inf
        self._queued = 0.0
        self._dismiss: threading.Event | None = None

    def adapt(self) -> None:
        now = time.monotonic()
        if now - self._checked_at < CHECK_SECONDS:
            return
        with self._lock:
            elapsed = now - self._checked_at
            if elapsed < CHECK_SECONDS:  # another thread has just checked
                return
            self._checked_at = now
            if thread_count() > 1 and not any(name in os.environ for name in USER_SETTINGS):
                self._check(now, elapsed)

    def _check(self, now: float, elapsed: float) -> None:
        queued = _queued_seconds()
        if queued - self._queued > BUSY_SHARE * elapsed:
            self._busy_at = now
        self._queued = queued
        is_busy = now - self._busy_at < CALM_SECONDS
        if is_busy and self._dismiss is None:
            self._dismiss = threading.Event()
            threading.Thread(target=_keep_idle_team, args=[self._dismiss], name="idle team", daemon=True).start()
        elif not is_busy and self._dismiss is not None:
            self._dismiss.set()
            self._dismiss = None


_GOVERNOR = _Governor()


def adapt_spinning() -> None:
    """Have threads spin or sleep, as the machine's load calls for. It is cheap enough to call before every loop."""
    _GOVERNOR.adapt()
