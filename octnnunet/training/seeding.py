"""Reproducible results from code that draws from the global random generators, as batchgenerators does."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_GLOBAL_GENERATORS = threading.RLock()  # all threads share them


@contextmanager
def seeded_globals(seed: np.random.SeedSequence) -> Iterator[None]:
    """Seed `numpy.random` and `random` for the block, and give them their states back after it."""
    # Both are Mersenne Twisters, which would give the same numbers from the same seed.
    numpy_seed, python_seed = np.split(seed.generate_state(8), 2)
    with _GLOBAL_GENERATORS:
        numpy_state = np.random.get_state(legacy=False)
        python_state = random.getstate()
        try:
            np.random.seed(numpy_seed)
            random.seed(python_seed.tobytes())
            yield
        finally:
            np.random.set_state(numpy_state)
            random.setstate(python_state)
