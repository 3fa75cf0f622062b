"""Run jobs on Slurm, or on any other executor of submitit, which is an optional dependency."""

import logging
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

lazy import submitit
lazy from submitit.core.utils import UncompletedJobError

from octnnunet.errors import InputError, raise_all
from octnnunet.study.job import Job

log = logging.getLogger(__name__)
MAX_TIMEOUTS = 100


def slurm_executor(folder: Path, settings: Mapping[str, Any]) -> submitit.Executor:
    """Make an executor that submits to Slurm.

    Args:
        folder: For the jobs' logs.
        settings: With submitit's names and types for the options of `sbatch`, such as `partition`.

    Raises:
        InputError: If submitit or Slurm is missing, or a setting is unknown.
    """
    if find_spec("submitit") is None:
        raise InputError("Slurm needs submitit. Install octnnunet[slurm].")
    try:
        executor = submitit.AutoExecutor(folder, "slurm", slurm_max_num_timeout=MAX_TIMEOUTS)
        executor.update_parameters(name="octnnunet", **{f"slurm_{key}": value for key, value in settings.items()})
    except (RuntimeError, NameError, ValueError, AssertionError) as error:
        raise InputError(f"Slurm cannot be used: {error}") from None
    return executor


def run_on_executor(jobs: Sequence[Job], executor: submitit.Executor) -> None:
    """Submit the jobs as one array, and wait for it.

    Raises:
        InputError: If the array is refused or, once all have ended, naming the jobs that failed.
    """
    try:
        with executor.batch():
            submitted = {executor.submit(job): job for job in jobs}
    except UncompletedJobError as error:
        raise InputError(f"The jobs were not accepted: {error}") from None
    log.info(
        "Submitted %d jobs, whose logs go to %s. They go on if this command is stopped.", len(jobs), executor.folder
    )
    problems = []
    for number, task in enumerate(submitit.helpers.as_completed(list(submitted), poll_frequency=1), 1):
        job = submitted[task]
        log.info("%s has ended (%d of %d)", job, number, len(jobs))
        failure = task.exception()
        if failure:
            problems.append(f"{job} failed: {_last_error(str(failure))} (see {task.paths.stderr})")
    raise_all(problems)


def _last_error(report: str) -> str:
    """Shorten submitit's report of a failure, which holds a whole traceback, to the line worth showing."""
    errors = [line for line in report.splitlines() if "Error: " in line]
    return errors[-1] if errors else report
