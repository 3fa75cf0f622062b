"""Writing a trained model as one file that can be shared."""

from pathlib import Path

import torch

from octnnunet.data.dataset import Dataset
from octnnunet.data.folders import PLANS, TRAINER, Folders
from octnnunet.errors import InputError
from octnnunet.evaluation.metrics import METRICS
from octnnunet.evaluation.renewal import current_validation
from octnnunet.evaluation.summary import CaseScores, summarise
from octnnunet.inference.models.ensemble import (
    EXPORT_KEY,
    Folds,
    ensemble_of,
    export_prefix,
    find_checkpoints,
    trained_folder,
)
from octnnunet.inference.models.leaks import Audit
from octnnunet.inference.models.pooling import validated_cases
from octnnunet.inference.models.tensor_file import write_tensors
from octnnunet.schema.export import Exported
from octnnunet.schema.run import Run


def _shareable(run: Run) -> Run:
    """Only what prediction and fine-tuning need. The rest may hold a user's own words."""
    needed = [run.configuration]
    if run.settings.crop:
        needed.append(run.settings.crop.locator)
    changes = {
        "configurations": {name: run.plan.configurations[name] for name in needed},
        "recommended": run.configuration,
        "reasons": [],
        "candidates": [],
    }
    return run.model_copy(update={"plan": run.plan.model_copy(update=changes), "history": run.history[-1:]})


def _current_scores(fold: Path, run: Run, raw: Dataset | None) -> list[CaseScores]:
    """A fold's scores against the dataset's labels as they are, or else as its validation stored them."""
    stored = validated_cases(fold)
    if stored and raw and raw.description.labels == run.plan.description.labels:
        return current_validation(fold, raw)
    return stored


def export_model(
    dataset: str | int,
    output: str | Path,
    configuration: str | None = None,
    *,
    folds: Folds = None,
    trainer: str = TRAINER,
    plans: str = PLANS,
    overwrite: bool = False,
    folders: Folders | None = None,
) -> Exported:
    """Write folds, plan, labels, validation scores and calibration as one file, with no case's name and no path in it.

    Example:
        `export_model("Cardiac", "heart.octnnunet")`

    Args:
        dataset: Its name or number.
        output: The file to write.
        configuration: By default, the trained one with the highest cross-validated Dice.
        folds: By default, every finished one.
        trainer: The name of the trainer that it was trained by.
        plans: The name of its plan.
        overwrite: Whether an existing file may be replaced.
        folders: By default, those that nnU-Net's variables name.

    Returns:
        All that the file holds besides the weights.

    Raises:
        InputError: If a fold was scored on patients that it has seen, or the folds differ in plan or split.
    """
    output = Path(output)
    if output.is_dir() or (output.exists() and not overwrite):
        raise InputError(f"{output} exists. Choose another file, or replace one with --overwrite.")
    folders = folders or Folders.from_environment()
    folder = trained_folder(dataset, configuration, trainer, plans, folders, folds)
    checkpoints = find_checkpoints(folder, folds)
    ensemble = ensemble_of(checkpoints, torch.device("cpu"))
    runs = {path.parent: run for path, run in zip(checkpoints, ensemble.runs.values(), strict=True)}
    audit = Audit(folder.parent.name, folders)
    audit.check_ours(runs, advice="or choose folds with -f")
    cases = [case for fold, run in runs.items() for case in _current_scores(fold, run, audit.raw)]
    means = summarise(cases).mean if cases else {}
    names = ensemble.models[0].plan.description.foreground
    exported = Exported(
        folds={fold: _shareable(run) for fold, run in ensemble.runs.items()},
        whole_labels=ensemble.whole_labels,
        validation_cases=len(cases),
        calibration=ensemble.calibration,
        scores={names[key]: {metric: mean.get(metric) for metric in METRICS} for key, mean in means.items()},
    )
    tensors: dict[str, torch.Tensor] = {}
    for fold, model in zip(ensemble.runs, ensemble.models, strict=True):
        tensors |= model.weights.state_dict(prefix=export_prefix(fold))
    write_tensors(output, EXPORT_KEY, exported, tensors)
    return exported
