"""The scores that a comparison rests on, and the steps that collect them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from octnnunet.comparison.cases import Cases, gather_cases
from octnnunet.comparison.cohort import patient_characteristics
from octnnunet.comparison.fairness import check_same_references, training_notes
from octnnunet.comparison.folds import Folds, find_folds, model_name
from octnnunet.comparison.references import count_labellers, model_labelled_notes
from octnnunet.comparison.table import score_table, with_folds
from octnnunet.data.dataset import Dataset
from octnnunet.data.description import Description
from octnnunet.data.patients import table_in
from octnnunet.data.splits import FOLDS
from octnnunet.errors import InputError
from octnnunet.evaluation.function import find_chambers
from octnnunet.evaluation.metrics import METRICS
from octnnunet.evaluation.summary import SCORES
from octnnunet.reporting.wording import listed
from octnnunet.schema.run import Run
from octnnunet.statistics.paired import DECIMALS

TEST_PREFIX = "test_"
"""How the names of a test set's tables and figures begin."""


@dataclass(frozen=True)
class Scores:
    """Every model's scores, and what is known of the models and the dataset."""

    description: Description
    table: pd.DataFrame
    """A row for each model, case and label, with `model`, the `CASE_COLUMNS` and, but in a test set, `fold`."""
    cases: Cases = field(default_factory=dict)
    """Each model's scored files, including those of cases that are not compared."""
    runs: dict[str, list[Run]] = field(default_factory=dict)
    """The record of each fold's training, by model. Added predictions and nnU-Net's have none."""
    raw: Dataset | None = None
    """The scans and references, if they are at hand."""
    notes: list[str] = field(default_factory=list)
    """What was left out, and what may make the comparison unfair."""
    ventricles: list[str] = field(default_factory=list)
    """The labels that get an ejection fraction."""
    characteristics: pd.DataFrame = field(default_factory=pd.DataFrame)
    """A row for each patient, with the other columns of the table of patients."""
    labellers: dict[str, int] = field(default_factory=dict)
    """How many of the compared cases' references each model has made."""
    fold_count: int = FOLDS
    """How many folds a whole cross-validation of the dataset has."""
    is_test: bool = False
    """Whether these are the scores of an external test set."""
    test: Scores | None = None
    """The scores of the external test set, if one was asked for."""
    _by_patient: dict[str | None, pd.DataFrame] = field(default_factory=dict, init=False, repr=False)

    @property
    def labels(self) -> list[str]:
        """The labels that occur in the table, in the dataset's order."""
        present = set(self.table["label"])
        return [label for label in self.description.foreground.values() if label in present]

    @property
    def metrics(self) -> list[str]:
        """The `METRICS` that every model has."""
        return [name for name in METRICS if self.table[name].notna().all()]

    @property
    def folds(self) -> list[int]:
        """The folds whose validation cases are compared."""
        return sorted(map(int, self.table["fold"].dropna().unique())) if "fold" in self.table else []

    @property
    def is_cross_validated(self) -> bool:
        """Whether there are several folds, and all are compared."""
        return len(self.folds) >= max(self.fold_count, 2)

    @property
    def design(self) -> str:
        """Where the scores come from, as a title."""
        folds = [str(fold) for fold in self.folds]
        if self.is_test:
            return "External test set"
        if not folds:
            return "Supplied predictions"
        if self.is_cross_validated:
            return f"{len(folds)}-fold cross-validation"
        noun = "fold" if len(folds) == 1 else "folds"
        return f"Validation on {noun} {listed(folds)} ({len(folds)} of {self.fold_count})"

    def ordered(self, models: Sequence[str]) -> pd.DataFrame:
        """Return the `table` with models and labels as categories, so that its groups come in the report's order."""
        return self.table.astype({"model": pd.CategoricalDtype(models), "label": pd.CategoricalDtype(self.labels)})

    def by_patient(self, label: str | None = None) -> pd.DataFrame:
        """Average the scores over each patient's phases, for one label or else over all of them.

        Returns:
            A row for each patient, and a column for each (metric, model). So `by_patient()["Dice"]` is the table of
            patients and models that `octnnunet.statistics` takes.
        """
        if label not in self._by_patient:
            rows = self.table if label is None else self.table[self.table["label"] == label]
            means = rows.groupby(["patient", "model"])[list(SCORES)].mean()
            self._by_patient[label] = means.unstack().round(DECIMALS)
        return self._by_patient[label].copy(deep=False)  # pandas copies on write, so no section changes another's


def _shared_description(results: Path, folds: Folds, raw: Dataset | None, have_added: bool) -> Description:
    """Find the labels that the models share. Our models record theirs, and other predictions have the dataset's."""
    descriptions = [run.plan.description for run in folds.ours.values()]
    only_nnunets = folds.nnunets and not folds.ours
    if raw and (have_added or only_nnunets):
        descriptions.append(raw.description)
    if not descriptions:
        raise InputError(f"{results} holds no finished fold. Run: octnnunet_train {results.name} octree 0")
    if any(description.labels != descriptions[0].labels for description in descriptions):
        raise InputError(f"The models in {results} do not share one set of labels with each other and the dataset.")
    return descriptions[0]


def _check_names_are_free(added: Mapping[str, str | Path], folds: Folds) -> None:
    taken = added.keys() & set(map(model_name, folds.finished))
    if taken:
        raise InputError(
            f"The name '{min(taken)}' belongs to a trained model. Choose another for the added predictions."
        )


def collect_scores(
    results: Path,
    raw: Dataset | None,
    added: Mapping[str, str | Path],
    output: Path,
    only: Sequence[str] = (),
    ventricles: Sequence[str] | None = None,
) -> Scores:
    """Collect the scores of a dataset's trained models and of added predictions.

    Args:
        results: The dataset's folder of results.
        raw: The dataset. It is needed to score nnU-Net's results and `added` ones, and to renew outdated scores.
        added: Folders of further predictions, by name.
        output: The folder in which new scores are kept for the next report.
        only: The trained models to compare. By default all of them.
        ventricles: The labels that get an ejection fraction. By default those that are named like a heart chamber.

    Raises:
        InputError: If there is nothing to compare, or the comparison would be unfair.
    """
    folds = find_folds(results, only, added.values())
    description = _shared_description(results, folds, raw, have_added=bool(added))
    if raw and raw.description.labels != description.labels:
        raw = None  # its references are not those that the models learned
    _check_names_are_free(added, folds)

    notes = [f"{model_name(fold)} {fold.name} is unfinished and left out." for fold in folds.unfinished]
    notes += training_notes(folds.ours)
    cases = gather_cases(folds, raw, added, output, notes)
    check_same_references(cases)
    table = with_folds(score_table(cases, description, raw, notes), cases)
    characteristics = pd.DataFrame()
    labellers = {}
    if raw is None:
        notes.append("The dataset's labels are not at hand, so the scores are those of validation.")
    elif raw.root:
        characteristics = patient_characteristics(table_in(raw.root), raw, table, notes)
        labellers = count_labellers(raw, table["case"].unique())
        notes += model_labelled_notes(labellers, table["case"].nunique())
    chosen = find_chambers(description, ventricles)
    return Scores(description, table, cases, folds.runs, raw, notes, chosen, characteristics, labellers)
