"""Compare a dataset's models and write the report."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from octnnunet.comparison.external import Request, Source, has_own_test_set
from octnnunet.comparison.external_scores import score_test_set
from octnnunet.comparison.fairness import check_no_leaks
from octnnunet.comparison.folds import find_folds, finished_folds, model_name
from octnnunet.comparison.ranking import Comparison, rank_models
from octnnunet.comparison.report import write_report
from octnnunet.comparison.scores import collect_scores
from octnnunet.data.dataset import load_dataset
from octnnunet.data.folders import Folders, datasets_in, find_dataset
from octnnunet.data.splits import FOLDS, stored_splits
from octnnunet.errors import InputError
from octnnunet.inference.models.leaks import Audit
from octnnunet.reporting.manifest import REPORT
from octnnunet.runtime.output_folders import prepare_folder


def _dataset_name(dataset: str | int | None, folders: Folders, have_added: bool) -> str:
    """Find the dataset that was asked for, or else the only one. Added predictions need no trained model."""
    if dataset is not None:
        return find_dataset(folders.raw if have_added else folders.results, dataset)
    names = [name for name in datasets_in(folders.results) if finished_folds(folders.results / name)]
    if not names and have_added:
        names = datasets_in(folders.raw)
    if not names:
        raise InputError(f"{folders.results} holds no finished fold. Train one with octnnunet_train first.")
    if len(names) > 1:
        raise InputError(f"Choose a dataset with -d: {', '.join(names)}.")
    return names[0]


def compare(
    dataset: str | int | None = None,
    *,
    models: Sequence[str] = (),
    add: Mapping[str, str | Path] | None = None,
    test: Source = False,
    test_patients: str | Path | None = None,
    test_add: Mapping[str, str | Path] | None = None,
    device: str | None = None,
    output: str | Path | None = None,
    ventricles: Sequence[str] | None = None,
    overwrite: bool = False,
    folders: Folders | None = None,
) -> Comparison:
    """Rank a dataset's models on their validation cases, test their differences, and write the report.

    Args:
        dataset: Its name or number. It may be left out when only one has results.
        models: The trained models to rank. By default all that have a finished fold, nnU-Net's too.
        add: Folders of further predictions to rank, by name.
        test: An external test set, which each model's folds predict together. True means the dataset's `imagesTs` and
            `labelsTs`. Else give a folder with those or with `images` and `labels`, or the two folders as a pair.
        test_patients: The table of its patients. By default the one beside its labels' folder, or the dataset's.
        test_add: Folders of predictions of the test set that were made elsewhere, by name.
        device: For predicting the test set: "cpu", "cuda" or "mps". By default, a CUDA GPU if there is one.
        output: The report's folder. By default `comparison`, in the dataset's results.
        ventricles: The labels that get an ejection fraction. By default those that are named like a heart chamber.
        overwrite: Whether the report may replace files that no report wrote, or that have been edited.
        folders: By default those that nnU-Net's environment variables name.

    Raises:
        InputError: If there is nothing to compare, the comparison would be unfair, or the models know a test patient.

    Example:
        comparison = compare("Cardiac", add={"theirs": "their/predictions"})
        print(comparison.verdict[0], comparison.report)
    """
    if (test_patients or test_add) and not test:
        raise InputError("--test_patients and --test_add are about a test set. Name it with --test.")
    folders = folders or Folders.from_environment()
    name = _dataset_name(dataset, folders, have_added=bool(add))
    if add or test:
        load_dataset(name, folders)  # they cannot be scored without it, so what is wrong with it must be said
    results = folders.results / name
    folder = Path(output or results / "comparison").absolute()
    prepare_folder(folder)

    added = add or {}
    folds = find_folds(results, models, added.values())
    audit = Audit(name, folders)
    left_out = check_no_leaks(folds, added, models, audit)
    if left_out:
        models = [model for model in map(model_name, folds.finished + folds.unfinished) if model not in left_out]
    scores = collect_scores(results, audit.raw, added, folder, models, ventricles)
    scores.notes.extend(left_out.values())
    scores = replace(scores, fold_count=len(stored_splits(name, folders)) or FOLDS)
    if test:
        request = Request(test, test_patients, test_add or {}, device)
        scores = replace(scores, test=score_test_set(request, scores, folds, folders, folder))
    elif scores.raw and has_own_test_set(scores.raw):
        scores.notes.append("The dataset's test set is not used. Once the models are final, add it with --test.")
    comparison = rank_models(name, scores, folder / REPORT)
    write_report(comparison, scores, overwrite)
    return comparison
