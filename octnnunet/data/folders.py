"""The three folders shared with nnU-Net, and where each thing lives in them."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from octnnunet.errors import InputError, suggest

DATASET_NAME = re.compile(r"Dataset(\d{3,})_(.+)")
TRAINER = "octnnunetTrainer"  # the default
PLANS = "octnnunetPlans"  # the default
VARIABLES = ("nnUNet_raw", "nnUNet_preprocessed", "nnUNet_results")


def _check_plan_name(plans: str) -> None:
    if not re.fullmatch(r"\w[\w-]*", plans) or "__" in plans:
        raise InputError(f"A plan's name has letters, digits, - and single _; got '{plans}'.")
    if plans.startswith(("nnUNet", "dataset", "splits_", "octnnunetFingerprint")):
        raise InputError(f"'{plans}' is a name of nnU-Net's, or of another file. The default plan is {PLANS}.")


@dataclass(frozen=True)
class Folders:
    """The folders that hold every dataset. Methods take a dataset's full name, such as Dataset001_Cardiac.

    Attributes:
        raw: Scans and labels.
        preprocessed: Plans, folds and caches.
        results: Trained models and reports.

    >>> Folders.under("/data").plan_file("Dataset001_Cardiac").parts[-3:]
    ('nnUNet_preprocessed', 'Dataset001_Cardiac', 'octnnunetPlans.json')
    """

    raw: Path
    preprocessed: Path
    results: Path

    @classmethod
    def from_environment(cls) -> Folders:
        """Take each folder from its variable or, if that is unset, use one of that name in the working directory."""
        paths = [Path(os.environ.get(name) or name).expanduser().absolute() for name in VARIABLES]
        return cls(*paths)

    @classmethod
    def under(cls, root: str | Path) -> Folders:
        """Use `nnUNet_raw`, `nnUNet_preprocessed` and `nnUNet_results` in one folder."""
        paths = [Path(root).absolute() / name for name in VARIABLES]
        return cls(*paths)

    def plan_file(self, dataset: str, plans: str = PLANS) -> Path:
        """Return the path of a plan.

        Raises:
            InputError: `plans` is not a plain name, or is that of another file.
        """
        _check_plan_name(plans)
        return self.preprocessed / dataset / f"{plans}.json"

    def model_folder(self, dataset: str, configuration: str, trainer: str = TRAINER, plans: str = PLANS) -> Path:
        """Return the folder that holds a configuration's trained folds."""
        _check_plan_name(plans)
        return self.results / dataset / f"{trainer}__{plans}__{configuration}"

    def fold_folder(self, dataset: str, configuration: str, fold: int | str, trainer: str, plans: str) -> Path:
        """Return the folder of one fold's checkpoints, log and validation."""
        return self.model_folder(dataset, configuration, trainer, plans) / f"fold_{fold}"

    def proposed_patients_file(self, dataset: str) -> Path:
        """Return the path of the table of patients that waits for the user to confirm it."""
        return self.preprocessed / dataset / "patients.csv"

    def splits_file(self, dataset: str) -> Path:
        """Return the path of a dataset's folds, which nnU-Net reads too."""
        return self.preprocessed / dataset / "splits_final.json"


def short_name(model_folder: Path) -> str:
    """Name a model by its folder, or by its configuration alone if the trainer and the plan are the default ones."""
    return model_folder.name.removeprefix(f"{TRAINER}__{PLANS}__")


def is_nnunets(model_folder: Path) -> bool:
    """Tell whether nnU-Net trained the model in a folder."""
    return model_folder.name.startswith("nnUNet") or (model_folder / "plans.json").exists()


def split_dataset_name(name: str) -> tuple[str, str]:
    """Split Dataset001_Cardiac into "001" and "Cardiac"."""
    number, short = name.removeprefix("Dataset").split("_", 1)
    return number, short


def datasets_in(root: Path) -> list[str]:
    """List the full names of the datasets in one of the three folders."""
    return sorted(path.name for path in root.glob("Dataset*") if path.is_dir() and DATASET_NAME.fullmatch(path.name))


def _can_mean(text: str, name: str) -> bool:
    number, short = split_dataset_name(name)
    if text.isdecimal() and int(text) == int(number):
        return True
    return text.casefold() in (name.casefold(), short.casefold())


def find_dataset(root: Path, wanted: str | int, among: Sequence[str] = ()) -> str:
    """Return the full name of the dataset that a user means.

    Args:
        root: The folder to look in.
        wanted: Such as `Cardiac`, `1` or `Dataset001_Cardiac`, in any case.
        among: Full names to choose from, in place of those in `root`.

    Raises:
        InputError: No dataset fits, or several do.
    """
    text = str(wanted).rstrip("/")
    names = among or datasets_in(root)
    matches = [name for name in names if _can_mean(text, name)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError(f"'{text}' could be {' or '.join(matches)} in {root}. Give the full name.")
    short_names = [short for _, short in map(split_dataset_name, names)]
    hint = suggest(text, [*names, *short_names])
    raise InputError(f"There is no dataset '{text}' in {root}. {hint}It holds {', '.join(names) or 'none'}.")
