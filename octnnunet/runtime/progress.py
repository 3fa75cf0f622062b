"""Progress bars, and work spread over threads behind one."""

import logging
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import override

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn

from octnnunet.errors import InputError, raise_all
from octnnunet.runtime.threads import thread_count

log = logging.getLogger(__name__)

MAX_WORKERS = 8
LINE_SECONDS = 30  # between two lines of progress in a log
REDRAW_SECONDS = 0.5
NOTEBOOK_BAR_WIDTH = 30


def default_workers(wanted: int | None) -> int:
    """Return how many cases to work on at once: `wanted`, or by default one for each thread, up to `MAX_WORKERS`."""
    if wanted is None:
        return min(thread_count(), MAX_WORKERS)
    if wanted < 1:
        raise InputError(f"The number of workers must be at least 1, got {wanted}.")
    return wanted


class _LoggedProgress(Progress):
    """Progress for logs and pipes: no bar, but a plain line now and then."""

    def __init__(self) -> None:
        super().__init__(console=Console(stderr=True), disable=True, auto_refresh=False, speed_estimate_period=600)
        self._last_line_at = time.monotonic()

    @override
    def advance(self, task_id: TaskID, advance: float = 1) -> None:
        super().advance(task_id, advance)
        task = self.tasks[task_id]
        line_is_due = time.monotonic() - self._last_line_at > LINE_SECONDS
        if line_is_due and task.time_remaining and task.percentage < 99:
            self._last_line_at = time.monotonic()
            log.info("%s: %.0f%%, %s left", task.description, task.percentage, timedelta(seconds=task.time_remaining))


class _NotebookProgress(Progress):
    """Progress for Jupyter, as one line that is written over. Rich's own display there would need ipywidgets."""

    def __init__(self) -> None:
        super().__init__(console=Console(stderr=True), disable=True, auto_refresh=False, speed_estimate_period=600)
        self._drawn_at = -REDRAW_SECONDS
        self._width = 0

    def _draw(self) -> None:
        task = self.tasks[-1]
        filled = round(NOTEBOOK_BAR_WIDTH * task.percentage / 100)
        line = f"{task.description} {'█' * filled:░<{NOTEBOOK_BAR_WIDTH}} {task.percentage:.0f}%"
        if task.time_remaining:
            line += f", {timedelta(seconds=task.time_remaining)} left"
        print(f"\r{line:<{self._width}}", end="", file=sys.stderr, flush=True)
        self._width = len(line)
        self._drawn_at = time.monotonic()

    @override
    def refresh(self) -> None:
        if self.tasks and self.tasks[-1].total and time.monotonic() - self._drawn_at >= REDRAW_SECONDS:
            self._draw()

    @override
    def advance(self, task_id: TaskID, advance: float = 1) -> None:
        super().advance(task_id, advance)
        self.refresh()

    @override
    def stop(self) -> None:
        if self._width:
            self._draw()
            print(file=sys.stderr, flush=True)


def progress_bar() -> Progress:
    """Return a bar that is drawn on standard error in a terminal or a notebook, and else logs a line now and then."""
    console = Console(stderr=True)
    if console.is_jupyter:
        return _NotebookProgress()
    if not console.is_terminal:
        return _LoggedProgress()
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        refresh_per_second=2,
    )


def map_with_progress[Item, Result](
    work: Callable[[Item], Result],
    items: Sequence[Item],
    title: str,
    workers: int,
    problems: list[str] | None = None,
    on_abort: Callable[[], None] | None = None,
) -> list[Result]:
    """Call `work` on every item in a pool of threads, behind a progress bar. Bad input does not stop the other items.

    Args:
        work: What to do with one item.
        items: The items.
        title: Shown beside the bar.
        workers: The number of threads.
        problems: If given, it receives the message of each `InputError`, and none is raised.
        on_abort: Called on any other exception, such as Ctrl-C, before waiting for the items that have started.

    Returns:
        The results of the items that succeeded, in order.

    Raises:
        InputError: With a line for each bad item, after all have been tried.
    """
    results = []
    messages = []
    pool = ThreadPoolExecutor(workers)
    try:
        with progress_bar() as bar:
            futures = [pool.submit(work, item) for item in items]
            for future in bar.track(futures, description=title):
                try:
                    results.append(future.result())
                except InputError as error:
                    messages.append(str(error))
    except BaseException:
        pool.shutdown(wait=False, cancel_futures=True)
        if on_abort:
            on_abort()
        raise
    finally:
        pool.shutdown()
    if problems is None:
        raise_all(messages)
    else:
        problems.extend(messages)
    return results
