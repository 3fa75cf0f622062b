"""Let training save before a signal takes effect."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# submitit sends SIGUSR2 before a job's time runs out. Windows lacks that signal.
STOPPING = [kind for kind in signal.Signals if kind.name in ("SIGINT", "SIGTERM", "SIGUSR2")]


def _deferrable_signals() -> list[signal.Signals]:
    if threading.current_thread() is not threading.main_thread():  # no other thread may set a handler
        return []
    return [kind for kind in STOPPING if signal.getsignal(kind) not in (None, signal.SIG_IGN)]


@contextmanager
def deferring_signals() -> Iterator[list[int]]:
    """Hold back the signals that would stop the process, and raise them again after the block.

    A second Ctrl-C acts at once.

    Yields:
        A list to which each signal's number is added as it arrives.
    """
    received: list[int] = []
    previous_handlers = {kind: signal.getsignal(kind) for kind in _deferrable_signals()}

    def restore_handlers() -> None:
        for kind, handler in previous_handlers.items():
            signal.signal(kind, handler)

    def defer(number: int, _frame: object) -> None:
        received.append(number)
        # Not for SIGTERM: schedulers send that to every process, and wrappers pass it on once more.
        if number == signal.SIGINT:
            restore_handlers()

    for kind in previous_handlers:
        signal.signal(kind, defer)
    try:
        yield received
    finally:
        restore_handlers()
    for number in received:
        signal.raise_signal(number)
