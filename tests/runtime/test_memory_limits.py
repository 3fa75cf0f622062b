"""Memory under cgroups and Slurm, on a made-up /sys/fs/cgroup."""

from types import SimpleNamespace

import psutil
import pytest
import torch

from octnnunet.runtime import limits
from octnnunet.runtime.memory import free_memory_gb, host_share_gb, memory_gb, unused_host_gb
from octnnunet.training.store import CaseStore

GB = 1 << 30
CPU = torch.device("cpu")
NO_LIMIT_IN_VERSION_1 = 9223372036854771712


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A host of 500 GB, 400 of them available. Call it with this process's groups and the files of all groups."""
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=500 * GB, available=400 * GB))
    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "MEMBERSHIPS", tmp_path / "memberships")

    def write(memberships, files):
        for name, content in {"memberships": memberships, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return write


@pytest.mark.parametrize(
    ("memberships", "files", "expected"),
    [
        ("0::/", {"memory.max": 8 * GB}, 8),
        ("0::/user.slice", {"user.slice/memory.max": "max"}, 500),
        ("0::/a:b", {"a:b/memory.max": 8 * GB, "a:b/memory.high": 6 * GB}, 6),
        ("0::/job/step/task", {"job/step/task/memory.max": "max", "job/memory.max": 16 * GB, "b/memory.max": 1}, 16),
        ("4:memory:/docker/abc\n3:cpu:/\n0::/", {"memory/memory.limit_in_bytes": 4 * GB}, 4),
        ("4:memory:/", {"memory/memory.limit_in_bytes": NO_LIMIT_IN_VERSION_1}, 500),
        (
            "5:cpuset:/other\n4:memory:/job/step",
            {
                "memory/job/step/memory.limit_in_bytes": NO_LIMIT_IN_VERSION_1,
                "memory/job/memory.limit_in_bytes": 12 * GB,
                "memory/other/memory.limit_in_bytes": 1,
            },
            12,
        ),
    ],
)
def test_the_tightest_limit_above_the_process_counts(host, memberships, files, expected):
    host(memberships, files)
    assert memory_gb(CPU) == expected
    assert free_memory_gb(CPU) <= expected


@pytest.mark.parametrize(
    ("memberships", "limit", "usage", "statistics", "prefix"),
    [
        ("0::/", "memory.max", "memory.current", "memory.stat", ""),
        ("4:memory:/", "memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "memory/memory.stat", "total_"),
    ],
)
def test_what_the_group_holds_is_not_free_unless_it_is_cached_files(
    host, memberships, limit, usage, statistics, prefix
):
    cached = f"{prefix}active_file {GB}\n{prefix}inactive_file {2 * GB}"
    host(memberships, {limit: 16 * GB, usage: 13 * GB, statistics: cached})
    assert unused_host_gb() == 6


def test_a_slurm_job_without_cgroups_keeps_to_its_request(host, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "0")
    assert memory_gb(CPU) == 500
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "2048")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    assert memory_gb(CPU) == 8
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "20480")
    assert memory_gb(CPU) == 20


def test_processes_and_runs_share_the_host(host, monkeypatch):
    host("0::/", {"memory.max": 64 * GB})
    assert host_share_gb() == 64
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    monkeypatch.setenv("OCTNNUNET_RUNS", "2")
    assert host_share_gb() == 8


def test_no_case_is_kept_while_others_have_filled_the_host(host, monkeypatch):
    monkeypatch.setattr(CaseStore, "whole", lambda self, name: SimpleNamespace(byte_count=2000))
    store = CaseStore(None, GB)
    host("0::/", {"memory.max": 64 * GB, "memory.current": 60 * GB})
    assert store["a"] is not store["a"]
    host("0::/", {"memory.current": 30 * GB})
    assert store["a"] is store["a"]
