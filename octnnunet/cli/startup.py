"""Importing a command's libraries quickly, once its arguments have parsed."""

import gc
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from types import LazyImportType

HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage")


def resolve_lazy_imports(module_globals: Mapping[str, object]) -> None:
    """Run all of a module's `lazy` imports now, out of the garbage collector's sight.

    Libraries' objects live to the end, so the collector need not visit them. That saves most of a second.

    Args:
        module_globals: The module's `globals()`.
    """
    if HUGE_PAGES.exists():  # else torch would warn
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # large tensors then cost far fewer page faults
    gc.disable()
    try:
        for value in list(module_globals.values()):
            if isinstance(value, LazyImportType):
                value.resolve()
    finally:
        if "triton" not in sys.modules:  # which would report frozen objects as leaks at exit
            gc.freeze()
        gc.enable()
