"""How many threads the package may use."""

import os
import sys

import numba


def thread_count() -> int:
    """Return torch's number of threads or, if torch is not loaded, that in OMP_NUM_THREADS.

    It is never more than the cores that this process may use, which is also the default.
    """
    cores = numba.config.NUMBA_NUM_THREADS
    torch = sys.modules.get("torch")
    if torch is not None:
        return min(torch.get_num_threads(), cores)
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if limit.isdecimal() and int(limit) > 0:
        return min(int(limit), cores)
    return cores
