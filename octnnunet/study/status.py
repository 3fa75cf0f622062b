"""What is planned, running and finished."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from octnnunet.data.folders import PLANS, TRAINER, Folders, datasets_in, find_dataset, is_nnunets, short_name
from octnnunet.data.splits import FOLDS, Split
from octnnunet.errors import InputError
from octnnunet.evaluation.summary import SUMMARY, Summary
from octnnunet.inference.models.checkpoint import FINAL, read_run
from octnnunet.schema.plan import Plan
from octnnunet.textfiles.documents import read_json
from octnnunet.training.fold_folder import is_claimed, latest_checkpoint


@dataclass(frozen=True)
class DatasetStatus:
    """How far a dataset's runs are.

    Attributes:
        name: The dataset's full name.
        folds: By model and fold: "planned", "running 40%", "stopped 40%", "done" with any mean Dice, or "damaged".
        next_command: What to run next.
    """

    name: str
    folds: dict[str, dict[str, str]]
    next_command: str


def read_status(dataset: str | int | None = None, *, folders: Folders | None = None) -> list[DatasetStatus]:
    """Read the status of one dataset or, by default, of each that is in `nnUNet_raw` or has results."""
    folders = folders or Folders.from_environment()
    names = sorted({*datasets_in(folders.raw), *datasets_in(folders.results)})
    if dataset is not None:
        names = [find_dataset(folders.raw, dataset, names)]
    return [_dataset_status(name, folders) for name in names]


def _dataset_status(name: str, folders: Folders) -> DatasetStatus:
    count = _fold_count(name, folders)
    states = {short_name(model): _fold_states(model, count) for model in _model_folders(name, folders)}
    command = _next_command(states, has_plan=folders.plan_file(name, PLANS).exists())
    return DatasetStatus(name, states, f"octnnunet_{command} -d {name}")


def _fold_count(dataset: str, folders: Folders) -> int:
    try:
        return len(read_json(folders.splits_file(dataset), list[Split]))
    except InputError:
        return FOLDS


def _model_folders(dataset: str, folders: Folders) -> list[Path]:
    """List the folders of the planned models, and then those of any others of ours that have results."""
    planned = []
    for path in sorted((folders.preprocessed / dataset).glob("*.json")):
        with suppress(InputError):  # any file that is not a plan of ours, and the dated copies of earlier ones
            for model in read_json(path, Plan).models:
                planned.append(folders.model_folder(dataset, model, TRAINER, path.stem))
    existing = sorted((folders.results / dataset).glob("*__*__*"))
    return planned + [folder for folder in existing if folder not in planned and not is_nnunets(folder)]


def _fold_states(model: Path, count: int) -> dict[str, str]:
    folds = [str(fold) for fold in range(count)]
    if (model / "fold_all").exists():
        folds.append("all")
    return {fold: _fold_state(model / f"fold_{fold}") for fold in folds}


def _fold_state(folder: Path) -> str:
    if not folder.parent.exists():  # asking for the lock would make that folder
        return "planned"
    running = is_claimed(folder)
    activity = "running" if running else "stopped"
    checkpoint = latest_checkpoint(folder)
    if checkpoint is None:
        return f"{activity} 0%" if running or folder.exists() else "planned"
    try:
        if not running and (folder / SUMMARY).exists():
            dice = read_json(folder / SUMMARY, Summary).foreground_mean["Dice"]
            return "done" if dice is None else f"done {dice:.3f}"
        if not running and checkpoint == folder / FINAL and folder.name == "fold_all":
            return "done"
        return f"{activity} {read_run(checkpoint).history[-1].progress:.0%}"
    except InputError:
        return "damaged"


def _next_command(states: dict[str, dict[str, str]], has_plan: bool) -> str:
    if not has_plan and not states:
        return "plan_and_preprocess"
    seen = {state.split()[0] for folds in states.values() for state in folds.values()}
    unfinished = "planned" in seen or "stopped" in seen
    if has_plan and unfinished and "running" not in seen:
        return "study"
    return "compare"
