"""Turning settings, written as for `sbatch` or for submitit, into submitit's parameters."""

import math
import re
import shlex
from collections.abc import Callable, Mapping
from typing import Any

from octnnunet.errors import InputError
from octnnunet.schema.plan import Plan

SPARE_MEMORY = 1.2  # times the plan's estimate
GPU_HOST_GB = 8  # for CUDA's libraries, and the decoded cases that a GPU's process keeps
LEAST_MEGABYTES = 1000  # no run fits in less, so a smaller number was meant as GB

_OTHER_WAYS = {
    "gpus_per_node": ("gres", "gpus_per_task", "num_gpus", "gpus"),
    "cpus_per_task": ("cpus_per_gpu",),
    "mem": ("mem_gb", "mem_per_cpu", "mem_per_gpu"),
}
"""For a default, the settings that ask for the same thing. `sbatch` refuses some of them together."""
_OTHER_NAMES = {"timeout_min": "time", "gpus": "gpus_per_node"}  # a job has one node
_LISTS = ("setup", "teardown", "srun_args", "additional_parameters")
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def _minutes(text: str) -> int:
    """Read a time limit in any of Slurm's forms. submitit reckons with it, so it needs a number."""
    if text.casefold() in ("unlimited", "infinite"):
        return 0
    match = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", text)
    if not match:
        raise ValueError("expected minutes, hours:minutes:seconds or days-hours")
    days, clock = match.groups()
    parts = [int(part) for part in clock.split(":")]
    if days is None and len(parts) < 3:
        parts.insert(0, 0)
    hours, minutes, seconds = [*parts, 0, 0][:3]
    return (int(days or 0) * 24 + hours) * 60 + minutes + math.ceil(seconds / 60)


def _memory(text: str) -> str:
    if text.isdecimal() and 0 < int(text) < LEAST_MEGABYTES:
        raise ValueError(f"Slurm would take that for megabytes. Write {text}G")
    return text


def _truth(text: str) -> bool:
    if text.casefold() not in _TRUTH:
        raise ValueError("expected true or false")
    return _TRUTH[text.casefold()]


def _exclusive(text: str) -> bool | str | None:
    """A flag without a value, unless it has one such as "user"."""
    return _TRUTH.get(text.casefold(), text) or None


_READERS: dict[str, Callable[[str], Any]] = {
    "time": _minutes,
    "mem": _memory,
    "mem_gb": float,
    "exclusive": _exclusive,
    "use_srun": _truth,
    "stderr_to_stdout": _truth,
    **dict.fromkeys(("nodes", "tasks_per_node", "ntasks_per_node", "cpus_per_task"), int),
    **dict.fromkeys(("array_parallelism", "signal_delay_s"), int),
}


def _read_list(key: str, value: Any) -> Any:
    """Text holds a command on each line or, for the other settings, words as a shell splits them."""
    if not isinstance(value, str):
        return dict(value) if key == "additional_parameters" else list(value)
    if key in ("setup", "teardown"):
        return value.splitlines()
    words = shlex.split(value)
    if key == "srun_args":
        return words
    pairs = (word.lstrip("-").partition("=") for word in words)
    return {name: given or True for name, _, given in pairs}


def _read(key: str, value: Any) -> Any:
    """A setting's value as submitit needs it. None leaves the option out."""
    if value is None or (key in _OTHER_WAYS and str(value).casefold() == "none"):
        return None
    if key in _LISTS:
        return _read_list(key, value)
    if "\n" in str(value):  # the rest would be a command in the job's script
        raise ValueError("it takes one value, on one line")
    return _READERS.get(key, str)(str(value))


def read_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Give settings submitit's names and types.

    Raises:
        InputError: A value cannot be read, or a setting is given twice.

    >>> read_settings({"time": "1-02:30", "cpus-per-task": "4", "setup": "module load cuda"})
    {'time': 1590, 'cpus_per_task': 4, 'setup': ['module load cuda']}
    """
    read = {}
    for name, value in settings.items():
        key = name.lstrip("-").replace("-", "_")
        key = _OTHER_NAMES.get(key, key)
        if key in read:
            raise InputError(f"The Slurm setting {key} is given twice, once as {name}.")
        try:
            read[key] = _read(key, value)
        except (ValueError, TypeError) as error:
            raise InputError(f"The Slurm setting {name}={value!r} cannot be used: {error}.") from None
    return read


def with_defaults(settings: Mapping[str, Any], device: str | None, plan: Plan) -> dict[str, Any]:
    """Complete what `read_settings` gave: a day, eight cores, a GPU unless `device` is the CPU, and a plan's memory."""
    estimates = [configuration.estimate for configuration in plan.configurations.values()]
    needed = max(estimate.memory_gb if estimate else plan.memory_budget_gb for estimate in estimates)
    gigabytes = math.ceil(SPARE_MEMORY * needed)
    defaults = {"time": 24 * 60, "cpus_per_task": 8, "mem": f"{gigabytes}G"}
    if device != "cpu":
        defaults |= {"gpus_per_node": 1, "mem": f"{gigabytes + GPU_HOST_GB}G"}
    additional = [name.replace("-", "_") for name in settings.get("additional_parameters") or ()]
    given = {*settings, *additional}
    kept = {key: value for key, value in defaults.items() if given.isdisjoint([key, *_OTHER_WAYS.get(key, ())])}
    return {key: value for key, value in {**kept, **settings}.items() if value is not None}
