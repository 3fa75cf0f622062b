"""Score the compared models on an external test set."""

from pathlib import Path

from octnnunet.comparison.cases import Predictions, added_predictions, score_predictions
from octnnunet.comparison.cohort import patient_characteristics
from octnnunet.comparison.external import CACHE, ExternalSet, Request, load_external_set
from octnnunet.comparison.external_masks import predict_test_set
from octnnunet.comparison.folds import Folds, model_name
from octnnunet.comparison.overlap import check_no_overlap
from octnnunet.comparison.references import count_labellers, model_labelled_notes
from octnnunet.comparison.scores import Scores
from octnnunet.comparison.table import score_table
from octnnunet.data.folders import Folders
from octnnunet.errors import InputError
from octnnunet.inference.models.checkpoint import read_run
from octnnunet.inference.models.ensemble import find_checkpoints
from octnnunet.reporting.wording import listed
from octnnunet.schema.run import Run


def _notes(test: ExternalSet, runs: dict[str, list[Run]], untested: list[str]) -> list[str]:
    notes = []
    if untested:
        notes.append(f"There are no predictions of {listed(untested)}. Give them with --test_add NAME=FOLDER.")
    if test.doubts:
        notes.append(
            f"{len(test.doubts)} test cases, such as {test.doubts[0]}, count as separate patients but may share one. "
            "A table settles that: --test_patients."
        )
    for model, of_model in runs.items():
        if not all(record.scans for run in of_model for record in run.lineage):
            notes.append(
                f"{model} has no full record of the scans that it has seen, so the test set could only be held "
                "against the dataset as it is today."
            )
    return notes


def score_test_set(request: Request, validation: Scores, folds: Folds, folders: Folders, output: Path) -> Scores:
    """Predict and score a test set. Nothing of it enters the `validation` scores, nor the other way round.

    Args:
        request: Where the test set is, and any predictions of it that were made elsewhere.
        validation: The scores of the models that are compared.
        folds: Their folds.
        folders: Those of the dataset.
        output: The report's folder, in which masks and scores are kept for the next report.

    Raises:
        InputError: If the test set is bad or not new to the models, or no model can be scored on it.
    """
    raw = validation.raw
    if raw is None:
        raise InputError("A test set is held against the dataset that the models learnt, which is not in nnUNet_raw.")
    compared = list(validation.table["model"].unique())
    ours = {model_name(fold): fold.parent for fold in folds.ours if model_name(fold) in compared}
    taken = ours.keys() & request.added.keys()
    if taken:
        raise InputError(f"{min(taken)} is a trained model, which predicts the test set itself. Choose another name.")
    if not ours and not request.added:
        raise InputError("No model of ours can predict the test set. Give predictions with --test_add NAME=FOLDER.")

    test = load_external_set(request, raw, folders, output)
    runs = {model: list(map(read_run, find_checkpoints(folder, None))) for model, folder in ours.items()}
    check_no_overlap(test, raw, [run for of_model in runs.values() for run in of_model], folders)

    notes = _notes(test, runs, [model for model in compared if model not in ours and model not in request.added])
    supplied = added_predictions(request.added, test.dataset, notes)  # first, since it may be refused
    cache = output / CACHE
    predictions: Predictions = {
        model: predict_test_set(folder, test.dataset, cache, request.device) for model, folder in ours.items()
    }
    cases = score_predictions(predictions | supplied, [], test.dataset, cache)
    table = score_table(cases, test.dataset.description, test.dataset, notes)
    labellers = count_labellers(test.dataset, table["case"].unique())
    notes += model_labelled_notes(labellers, table["case"].nunique())
    return Scores(
        test.dataset.description,
        table,
        cases,
        runs,
        test.dataset,
        notes,
        validation.ventricles,
        patient_characteristics(test.table, test.dataset, table, notes),
        labellers,
        is_test=True,
    )
