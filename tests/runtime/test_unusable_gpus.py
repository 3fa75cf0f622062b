"""GPUs that torch or Triton cannot use. They are stand-ins: no test has a real one."""

import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from commands import refusal

from octnnunet.errors import InputError
from octnnunet.nn import backend
from octnnunet.runtime.devices import check_default_device, choose_device

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
CUDA_12 = ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90a"]
INSTALL = r'pip install "torch==2\.\d+\.\d+\+cu126" --index-url https://download\.pytorch\.org/whl/cu126$'


@pytest.fixture
def gpu(monkeypatch):
    def install(capability, architectures=CUDA_13, starts=True):
        monkeypatch.setattr("platform.machine", lambda: "x86_64")
        monkeypatch.setattr(torch.version, "cuda", "13.2")
        monkeypatch.setattr(torch.cuda, "is_available", lambda: starts)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: architectures)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Some Card")

    return install


@pytest.mark.parametrize("capability", [(5, 2), (6, 0), (6, 1), (7, 0)])
@pytest.mark.parametrize("name", [None, "cuda"])
def test_a_card_without_kernels_is_told_which_build_has_them(gpu, capability, name):
    gpu(capability)
    with pytest.raises(InputError, match=f"no kernels for the Some Card.*-device cpu.*{INSTALL}"):
        choose_device(name)
    assert choose_device("cpu").type == "cpu"
    gpu(capability, CUDA_12)
    assert choose_device(name).type == "cuda"


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (10, 3), (13, 0)])
def test_later_cards_run_the_code_of_earlier_ones(gpu, capability):
    gpu(capability)
    assert choose_device(None).type == "cuda"


def test_a_card_may_be_too_new_or_too_old_for_any_build(gpu):
    gpu((12, 0), CUDA_12)
    with pytest.raises(InputError, match="whl/cu13"):
        choose_device(None)
    gpu((3, 7))
    with pytest.raises(InputError, match="No build"):
        choose_device(None)


def test_a_driver_that_is_too_old_does_not_leave_the_work_to_the_cpu(gpu):
    gpu((8, 6), starts=False)
    with pytest.raises(InputError, match=f"driver is too old for CUDA 13.2.*{INSTALL}"):
        choose_device(None)
    assert choose_device("cpu").type == "cpu"


def test_planning_refuses_before_it_looks_for_the_dataset(gpu, capsys):
    gpu((6, 1))
    assert "no kernels" in refusal(capsys, "plan_and_preprocess -d Absent")
    assert "no kernels" not in refusal(capsys, "plan_and_preprocess -d Absent -device cuda -gpu_memory_target 20")


def test_only_the_cpu_is_a_surprise_for_a_gpus_plan():
    for device, planned in ("cpu", "cpu"), ("cuda", "cpu"), ("cuda", "mps"):
        check_default_device(torch.device(device), planned)
    for planned in "cuda", "mps":
        with pytest.raises(InputError, match="made for a GPU.*-device cpu"):
            check_default_device(torch.device("cpu"), planned)


@pytest.fixture
def triton(gpu, tmp_path, monkeypatch):
    """On an Ampere card, with a driver that is a line of C which Triton's own code builds."""
    triton = pytest.importorskip("triton")
    from triton.runtime import build

    def build_driver():
        build.compile_so_from_src("#include <Python.h>", "driver")

    gpu((8, 6))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    monkeypatch.setattr(triton.runtime.driver, "_active", SimpleNamespace(get_current_target=build_driver))
    caches = (build._find_compiler, backend._triton_starts, backend.runs_triton)
    for function in caches:
        function.cache_clear()
    with triton.knobs.cache.scope():
        yield triton
    for function in caches:
        function.cache_clear()


def chosen_backend():
    return backend.backend_for(SimpleNamespace(dtype=torch.float32, device=torch.device("cuda"))).__name__


@pytest.mark.parametrize("missing", ["compiler", "headers"])
def test_without_its_tools_triton_gives_way_to_the_portable_kernels(triton, missing, tmp_path, monkeypatch, caplog):
    monkeypatch.delenv("CC", raising=False)
    if missing == "compiler":
        monkeypatch.setenv("PATH", str(tmp_path))
    else:
        monkeypatch.setattr("sysconfig.get_paths", lambda scheme: {"include": str(tmp_path)})
    assert [chosen_backend(), chosen_backend()] == ["octnnunet.nn.portable"] * 2
    [message] = caplog.messages
    assert "portable" in message and "C compiler" in message and "Python.h" in message


def test_triton_runs_with_a_home_that_cannot_be_written(triton, tmp_path, monkeypatch):
    (tmp_path / "triton").write_text("a file, where not even root can make a folder")
    monkeypatch.setenv("CC", "any")
    monkeypatch.setattr(subprocess, "check_call", lambda line, **_: Path(line[line.index("-o") + 1]).touch())
    monkeypatch.setattr(backend, "scratch_folder", lambda: tmp_path / "scratch")
    assert chosen_backend() == "octnnunet.nn.cuda"
    assert list(tmp_path.glob("scratch/triton/*/driver*"))
