"""Holm's correction for multiple tests."""

import gc
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from statsmodels.stats.multitest import multipletests

from octnnunet.statistics import ALPHA


@contextmanager
def _quick_garbage_collection() -> Iterator[None]:
    """Hide the objects that exist from the garbage collector.

    statsmodels ends Holm's method with a full collection. With torch imported that takes a third of a second, and a
    report corrects dozens of families.
    """
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()  # Triton would report its objects as leaks at exit if they stayed frozen


def holm(p_values: Sequence[float]) -> list[float]:
    """Correct one family of p-values, and keep their order.

    >>> holm([0.04, 0.01, 0.5])
    [0.08, 0.03, 0.5]
    """
    with _quick_garbage_collection():
        _, corrected, _, _ = multipletests(p_values, method="holm")
    return corrected.tolist()


def patients_needed(tests: int) -> int:
    """Count the patients with which the smallest two-sided Wilcoxon p survives the correction for this many tests."""
    return math.floor(math.log2(2 * tests / ALPHA)) + 1
