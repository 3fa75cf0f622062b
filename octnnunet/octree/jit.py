"""How kernels are compiled and threaded. Whatever Numba need not generate shortens a machine's first run."""

import sys
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numba
import numpy as np

from octnnunet.runtime.scratch import scratch_folder
from octnnunet.runtime.spinning import adapt_spinning
from octnnunet.runtime.threads import thread_count

_jit = partial(numba.njit, error_model="numpy", no_cfunc_wrapper=True)
inner = _jit(no_cpython_wrapper=True)
"""Compiles a kernel that only other kernels call, which hold it in their caches. A call from Python would crash."""
inlined = _jit(no_cpython_wrapper=True, forceinline=True)
"""As `inner`, and always inlined."""
int64: Any = np.int64
"""A cast. It keeps Numba from compiling a callee again for a literal or a narrower integer."""
uint64: Any = np.uint64
"""A cast for an index. It spares Numba the test for a negative one, which would count from the end."""


def kernel(function: Callable[..., Any], parallel: bool = False) -> Any:
    """Compile a kernel that Python calls, and keep it for later processes."""
    decorate = _jit(cache=True, nogil=True, parallel=parallel)
    try:
        return decorate(function)
    except RuntimeError:  # Numba can write neither beside the source nor in the home folder
        numba.config.CACHE_DIR = str(scratch_folder() / "numba")
        return decorate(function)


def _set_numba_threads() -> None:
    """Give Numba `thread_count` threads, and leave torch with as many as it had."""
    torch = sys.modules.get("torch")
    if torch is None:
        numba.set_num_threads(thread_count())
        return
    torch_threads = torch.get_num_threads()
    numba.set_num_threads(thread_count())
    if torch.get_num_threads() != torch_threads:  # starting Numba's pool resets an OpenMP runtime that they share
        torch.set_num_threads(torch_threads)


def threaded(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a kernel that Python calls, and that spreads a `prange` over `thread_count` threads."""
    compiled = kernel(function, parallel=True)

    @wraps(function)
    def launch(*arguments: Any) -> Any:
        _set_numba_threads()
        adapt_spinning()
        return compiled(*arguments)

    return launch
