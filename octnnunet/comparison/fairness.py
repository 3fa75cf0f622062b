"""What would make a comparison unfair. It is refused where it is certain and ours to mend, and else noted."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from octnnunet.comparison.folds import Folds, model_name
from octnnunet.errors import InputError
from octnnunet.evaluation.summary import SUMMARY, CaseScores
from octnnunet.inference.models.checkpoint import FINAL, read_run
from octnnunet.inference.models.leaks import Audit
from octnnunet.schema.run import Run


def check_same_references(cases: Mapping[str, Sequence[CaseScores]]) -> None:
    """Refuse models whose scores of one case come from references with different counts of voxels."""
    first_seen: dict[str, tuple[str, list[float | None]]] = {}
    for model, scored in cases.items():
        for case in scored:
            sizes = [metrics["n_ref"] for metrics in case.metrics.values()]
            first_model, first_sizes = first_seen.setdefault(case.name, (model, sizes))
            if sizes != first_sizes:
                raise InputError(
                    f"{first_model} and {model} were scored against different labels of {case.name}. "
                    "With the dataset in nnUNet_raw, both are scored again."
                )


def training_notes(folds: Mapping[Path, Run]) -> list[str]:
    """Note unequal lengths and splits, models that started from another's weights, and folds that failed."""
    notes = []
    lengths = {(run.schedule.minutes, run.schedule.epochs) for run in folds.values()}
    if len(lengths) > 1:
        notes.append("The runs were given different training lengths, which may explain a difference.")
    splits = {(fold.name, run.split_digest) for fold, run in folds.items()}
    if len(splits) > len({fold.name for fold in folds}):
        notes.append("The models were trained on different splits, which may explain a difference.")
    pretrained = {(model_name(fold), run.pretrained_on): run for fold, run in folds.items() if run.pretrained_on}
    for (model, source), run in sorted(pretrained.items()):
        if source == run.plan.dataset and run.seen:  # `Audit` holds that record against its validation patients
            notes.append(f"{model} continued from earlier weights on this dataset, so it has trained for longer.")
        else:
            notes.append(
                f"{model} started from a model of {source}. Its scores hold only if that saw none of these patients."
            )
    taught = {(model_name(fold), teacher) for fold, run in folds.items() for teacher in run.model_labelled}
    for model, teacher in sorted(taught):
        notes.append(f"{model} was trained on model-labelled cases, by {teacher}.")
    for fold, run in folds.items():
        if run.unlearnt:
            notes.append(f"{model_name(fold)} {fold.name} has not learnt {', '.join(run.unlearnt)}.")
    return notes


def _summarise_training(run: Run) -> tuple[object, ...]:
    """Return all that decides which network a run trains and how, except for its seed."""
    settings = run.settings.model_dump(exclude={"estimate", "short_runs", "backbone"})
    length = run.schedule.minutes, run.schedule.epochs
    data = run.plan.preprocessing, run.plan.window, run.split_digest, run.pretrained_on, len(run.seen)
    return run.describe_networks(), settings, run.trainer, length, data


def find_repeats(model: str, runs: Mapping[str, Sequence[Run]]) -> list[str]:
    """List the other models whose folds trained the same network as `model`'s, in the same way."""
    summaries = {name: list(map(_summarise_training, folds)) for name, folds in runs.items()}
    return [name for name, summary in summaries.items() if name != model and summary == summaries.get(model)]


def _by_model(folds: Iterable[Path]) -> dict[Path, list[Path]]:
    by_model: dict[Path, list[Path]] = {}
    for fold in folds:
        by_model.setdefault(fold.parent, []).append(fold)
    return by_model


def _folds_behind(folder: Path) -> list[Path]:
    """Find the folds that made a folder of predictions, if its place shows them."""
    if folder.name == SUMMARY.parent.name and folder.parent.name.startswith("fold_"):
        return [folder.parent]
    for merged in folder, folder.parent:  # nnU-Net gathers its folds' predictions there, and postprocesses them below
        if merged.name.startswith("crossval_results_folds"):
            folder = merged.parent
    return [validation.parent for validation in sorted(folder.glob(f"fold_[0-9]*/{SUMMARY.parent}"))]


def _check_added(name: str, folder: Path, audit: Audit) -> None:
    folds = _folds_behind(folder.resolve())
    ours = {fold: read_run(fold / FINAL) for fold in folds if (fold / FINAL).exists()}
    audit.check_ours(ours, advice=f"or leave {name} out")
    leak = audit.leak_in_theirs([fold for fold in folds if fold not in ours])
    if leak:
        raise InputError(f"{leak}, so the scores of {name} would be too high. Train it on folds by patient.")


def check_no_leaks(
    folds: Folds, added: Mapping[str, str | Path], asked_for: Collection[str], audit: Audit
) -> dict[str, str]:
    """Check that each model's folds belong together, and that none is scored on a patient that it has seen.

    Args:
        folds: The folds in the dataset's results.
        added: Folders of further predictions, by name.
        asked_for: The models that the user has named.
        audit: Knows the dataset's patients and splits.

    Returns:
        The models of nnU-Net's to leave out, each with a note. It splits by case, which is not ours to mend.

    Raises:
        InputError: If any other model fails, or one of those that was asked for or leaves no trained model.
    """
    for of_model in _by_model(folds.ours).values():
        audit.check_ours({fold: folds.ours[fold] for fold in of_model}, advice="or choose other models with -c")
    for name, folder in added.items():
        _check_added(name, Path(folder), audit)

    leaks = {}
    for of_model in _by_model(folds.nnunets).values():
        leak = audit.leak_in_theirs(of_model)
        if leak:
            leaks[model_name(of_model[0])] = leak
    none_left = leaks.keys() == set(map(model_name, folds.finished))
    for model, leak in leaks.items():
        if model in asked_for or none_left:
            raise InputError(f"{leak}, so its scores are too high. Train it on folds by patient, or move it away.")
    return {model: f"{model} is left out, as its scores are too high: {leak}." for model, leak in leaks.items()}
