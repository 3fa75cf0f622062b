"""Choosing a device, and naming it in reports."""

import platform

import torch

from octnnunet.errors import InputError
from octnnunet.runtime.cuda_builds import check_driver, check_kernels


def choose_device(name: str | None) -> torch.device:
    """Return the named device, or by default a CUDA GPU if there is one and else the CPU.

    Raises:
        InputError: This machine has no such device, or the installed torch cannot run on its GPU.
    """
    if not name or name == "cuda":
        check_driver()
    available = ["cpu"]
    if torch.cuda.is_available():
        available.append("cuda")
    if torch.backends.mps.is_available():
        available.append("mps")
    if not name:
        name = "cuda" if "cuda" in available else "cpu"
    if name not in available:
        raise InputError(f"The device '{name}' is not available. This machine has: {', '.join(available)}.")
    if name == "cuda":
        check_kernels(0)
    return torch.device(name)


def check_default_device(device: torch.device, planned: str) -> None:
    """Refuse to train on a device that nobody asked for, if it is the CPU and the plan was made for a GPU."""
    if device.type != "cpu" or planned == "cpu":
        return
    advice = "Give -device mps." if torch.backends.mps.is_available() else "torch finds no GPU on this machine."
    raise InputError(
        f"The plan was made for a GPU ({planned}), and would take far longer on the CPU. {advice} "
        "To train on the CPU, plan again with -device cpu, or give -device cpu to keep this plan."
    )


def describe_device(device: torch.device, processes: int = 1) -> str:
    """Name the hardware for a reader, such as "2 × NVIDIA H100" or "x86_64 CPU with 8 thread(s)"."""
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    else:
        name = f"{platform.machine()} {device.type.upper()} with {torch.get_num_threads()} thread(s)"
    return f"{processes} × {name}" if processes > 1 else name
