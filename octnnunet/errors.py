"""Failures that a user can mend."""

import difflib
import sys
from collections.abc import Iterable, Sequence

# These libraries have no exception type for a lack of memory, so the text of their RuntimeError is the only sign.
# torch raises it from any operator, so there is no one call at which to translate it.
_OUT_OF_MEMORY_TEXTS = (
    "can't allocate memory",  # torch on a CPU
    "out of memory",  # torch on MPS, and CUDA outside torch's own allocator
    "Failed to allocate",  # ITK
    "bad_alloc",  # any other C++ in torch or ITK
    "can't start new thread",  # Python, when there is no room for a stack
)


class InputError(ValueError):
    """Something the user supplied cannot be used. The message names it and says why."""


def suggest(word: str, options: Iterable[str]) -> str:
    """Return a sentence that proposes the option nearest to `word`, with a space after it, or "" if none is near.

    >>> suggest("cardiak", ["Cardiac", "Liver"])
    'Did you mean Cardiac? '
    """
    by_folded_name = {option.casefold(): option for option in options}
    nearest = difflib.get_close_matches(word.casefold(), by_folded_name, n=1)
    if not nearest:
        return ""
    return f"Did you mean {by_folded_name[nearest[0]]}? "


def raise_all(problems: Sequence[str]) -> None:
    """Raise one `InputError` with a line for each problem, if there are any."""
    if problems:
        raise InputError("\n".join(problems))


def is_out_of_memory(error: BaseException) -> bool:
    """Tell whether an error means that memory ran out, on the host or on a GPU."""
    if isinstance(error, MemoryError):
        return True
    torch = sys.modules.get("torch")  # slow to import, and it cannot have raised anything unless it is loaded
    if torch is not None and isinstance(error, torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and any(text in str(error) for text in _OUT_OF_MEMORY_TEXTS)
