"""The memory limits that a container or a cluster's job sets, which psutil does not see."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

MEMBERSHIPS = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")
MB = 1 << 20


class Limit(NamedTuple):
    """In bytes: the most that a group of processes may hold, and what it holds that the system cannot take back."""

    total: int
    used: int


class _Files(NamedTuple):
    """What one version of cgroups calls things."""

    mount: str
    limits: tuple[str, ...]
    usage: str
    file_cache: tuple[str, ...]


_VERSION_1 = _Files(
    "memory", ("memory.limit_in_bytes",), "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")
)
_VERSION_2 = _Files("", ("memory.max", "memory.high"), "memory.current", ("active_file", "inactive_file"))


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text().splitlines()
    except OSError:  # another system than Linux, or a group that has no such limit
        return []


def _numbers(path: Path) -> list[int]:
    """The number that a file holds, if it does. Version 2 writes "max" for no limit."""
    return [int(line) for line in _lines(path) if line.isdecimal()]


def _used(folder: Path, files: _Files) -> int:
    statistics = dict(line.split() for line in _lines(folder / "memory.stat"))
    file_cache = sum(int(statistics.get(name, 0)) for name in files.file_cache)
    return max(sum(_numbers(folder / files.usage)) - file_cache, 0)


def _groups() -> Iterator[tuple[Path, _Files]]:
    """The folders of this process's cgroups and of all above them.

    Slurm limits the job, some levels above the task. Docker shows the container's own group as the root.
    """
    for line in _lines(MEMBERSHIPS):
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        files = _VERSION_1 if controllers else _VERSION_2
        group = PurePosixPath(name.lstrip("/"))
        for level in (group, *group.parents):
            yield CGROUPS / files.mount / level, files


def _slurm_megabytes() -> int:
    """What the job has asked for on this node, or 0. Some clusters enforce that without cgroups."""

    def number(name: str) -> int:
        text = os.environ.get(name, "")
        return int(text) if text.isdecimal() else 0

    return number("SLURM_MEM_PER_NODE") or number("SLURM_MEM_PER_CPU") * number("SLURM_CPUS_ON_NODE")


def memory_limits() -> Iterator[Limit]:
    """Yield every limit that this process is under."""
    for folder, files in _groups():
        totals = [total for name in files.limits for total in _numbers(folder / name)]
        if totals:
            yield Limit(min(totals), _used(folder, files))
    megabytes = _slurm_megabytes()
    if megabytes:
        yield Limit(megabytes * MB, used=0)
