"""Whether the installed build of torch can run on a GPU, and which build would."""

import platform
from collections.abc import Iterable

import torch

from octnnunet.errors import InputError

OR_THE_CPU = "To use the CPU instead, give -device cpu."


def _runs_on(architectures: Iterable[str], capability: tuple[int, int]) -> bool:
    """Tell whether code for any of these, such as "sm_75" or "compute_120", runs on a GPU.

    Machine code runs on later GPUs of its own generation. The driver compiles "compute" code for any later one.
    """
    for architecture in architectures:
        kind, _, number = architecture.partition("_")
        built_for = divmod(int(number.rstrip("af")), 10)
        if built_for <= capability and (kind == "compute" or built_for[0] == capability[0]):
            return True
    return False


def _published_builds() -> dict[str, list[str]]:
    """The architectures of each build of this release for this kind of host, by CUDA's version, the oldest first."""
    host = "aarch64" if platform.machine() == "aarch64" else "x86_64"
    builds = sorted(torch.cuda.PYTORCH_RELEASES_CODE_CC.items())
    return {cuda: [f"sm_{number}" for number in by_host.get(host, ())] for cuda, by_host in builds}


def _install_command(cuda: str) -> str:
    tag = "cu" + cuda.replace(".", "")
    release = torch.__version__.partition("+")[0]
    # Without the tag in the version, pip would take the installed build for good enough.
    return f'pip install "torch=={release}+{tag}" --index-url https://download.pytorch.org/whl/{tag}'


def check_driver() -> None:
    """Refuse a machine whose GPU torch can see, through the driver's own tools, but cannot start."""
    if not torch.version.cuda or torch.cuda.is_available() or not torch.cuda.device_count():
        return
    advice = "Update the driver"
    oldest = next(iter(_published_builds()))
    if oldest != torch.version.cuda:
        advice += f", or install the build for older drivers and GPUs: {_install_command(oldest)}"
    raise InputError(
        f"This machine has an NVIDIA GPU, but torch {torch.__version__} cannot start it, most likely because the "
        f"driver is too old for CUDA {torch.version.cuda}. {OR_THE_CPU} {advice}"
    )


def check_kernels(gpu: int) -> None:
    """Refuse the GPU of this number if torch has no kernels for it. Its first operator would fail."""
    architectures = torch.cuda.get_arch_list()
    if torch.version.hip or not architectures:
        return
    major, minor = torch.cuda.get_device_capability(gpu)
    if _runs_on(architectures, (major, minor)):
        return
    suitable = [cuda for cuda, built in _published_builds().items() if _runs_on(built, (major, minor))]
    advice = "No build of this release has any."
    if suitable:
        advice = f"Install the build that has them: {_install_command(suitable[0])}"
    raise InputError(
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(gpu)} "
        f"(compute capability {major}.{minor}). {OR_THE_CPU} {advice}"
    )
