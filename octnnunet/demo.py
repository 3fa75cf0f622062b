"""Every stage on a small synthetic cohort."""

from pathlib import Path

from octnnunet.comparison import Comparison
from octnnunet.data.dataset import load_dataset
from octnnunet.data.folders import Folders
from octnnunet.data.synthetic import synthesize_cardiac
from octnnunet.errors import InputError
from octnnunet.study import run_study

DATASET = "Dataset001_Cardiac"


def run_demo(
    folder: str | Path = "octnnunet_demo",
    *,
    patients: int = 15,
    size: int = 64,
    minutes: float | None = None,
    device: str | None = None,
) -> Comparison:
    """Synthesize a cohort, plan, train five folds of two backbones, and compare them.

    Run again, it continues where it stopped.

    Args:
        folder: Everything goes into it, whatever nnU-Net's variables say.
        patients: How many to synthesize. Each has two scans.
        size: The scans' side, in voxels.
        minutes: The length of each of the ten trainings. By default they take a fixed number of steps.
        device: `"cpu"`, `"cuda"` or `"mps"`. By default a GPU is used if there is one.

    Raises:
        InputError: If the folder holds a real dataset under the demo's name.

    Example:
        >>> run_demo("octnnunet_demo", minutes=0.1)  # doctest: +SKIP
    """
    folders = Folders.under(folder)
    if not (folders.raw / DATASET).exists():
        synthesize_cardiac(DATASET, patients=patients, size=size, folders=folders)
    elif not load_dataset(DATASET, folders).description.synthetic:
        raise InputError(f"{folders.raw / DATASET} is not the demo's synthetic dataset. Choose another folder.")
    return run_study(DATASET, preset="demo", minutes=minutes, device=device, folders=folders)
