"""Put every model's scores into one table, on the cases that all of them have."""

import math
import re

import pandas as pd

from octnnunet.comparison.cases import Cases
from octnnunet.data.dataset import Dataset
from octnnunet.data.description import Description
from octnnunet.errors import InputError
from octnnunet.evaluation.metrics import METRICS, ROUNDING
from octnnunet.evaluation.summary import RELEASED_TOLERANCE, SCORES, SUMMARY, CaseScores, case_rows


def _check_each_case_once(table: pd.DataFrame) -> None:
    repeated = table[table.duplicated(["model", "case", "label"])]
    if not repeated.empty:
        first = repeated.iloc[0]
        raise InputError(
            f"Two folds of {first['model']} validate on {first['case']}, so they come from different splits."
        )


def _fold_of(case: CaseScores) -> int | None:
    folder = case.prediction_file.parent
    match = re.fullmatch(r"fold_(\d+)", folder.parent.name)
    return int(match[1]) if match and folder.name == SUMMARY.parent.name else None


def with_folds(table: pd.DataFrame, cases: Cases) -> pd.DataFrame:
    """Add the `fold` that validated each case. Predictions in a plain folder get that of the other models, if any."""
    fold_of = {(model, case.name): _fold_of(case) for model, scored in cases.items() for case in scored}
    keys = zip(table["model"], table["case"], strict=True)
    folds = pd.Series([fold_of[key] for key in keys], table.index, "Int64")
    return table.assign(fold=folds.fillna(folds.groupby(table["case"]).transform("first")))


def _on_shared_cases(table: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    by_model = table.groupby("model")["case"].agg(set)
    shared = set.intersection(*by_model)
    counts = ", ".join(f"{model} has {len(cases)}" for model, cases in by_model.items())
    if not shared:
        raise InputError(
            f"The models have no validation case in common ({counts}). Train the same fold of each, or choose with -c."
        )
    if any(cases != shared for cases in by_model):
        notes.append(f"Only the {len(shared)} cases that every model has are compared ({counts}).")
    return table[table["case"].isin(shared)]


def _settle_absent_structures(table: pd.DataFrame) -> pd.DataFrame:
    """Drop the structures that neither the reference nor any model marks.

    Leaving out an absent structure is right, so it gets a perfect score where another model invents it.
    """
    marked = table.groupby(["case", "label"])["Dice"].transform("count") > 0
    table = table[marked].reset_index(drop=True)
    if table.empty:
        raise InputError("Neither the references nor the predictions mark any structure in the cases compared.")
    table.loc[table["Dice"].isna(), list(METRICS)] = [metric.perfect for metric in METRICS.values()]
    return table


def score_table(cases: Cases, description: Description, raw: Dataset | None, notes: list[str]) -> pd.DataFrame:
    """Make a row for each model, shared case and label, and add to `notes` what was left out.

    Raises:
        InputError: If a model has a case twice, or the models share no case with a structure.
    """
    patients = raw.patients if raw else None
    rows = [
        {"model": model} | row for model, scored in cases.items() for row in case_rows(scored, description, patients)
    ]
    every_case = pd.DataFrame(rows).astype(dict.fromkeys(SCORES, float))
    _check_each_case_once(every_case)
    table = _settle_absent_structures(_on_shared_cases(every_case, notes))

    # Where files are not at hand, an earlier release's surface Dice may have another tolerance than the others'.
    tolerances = table.groupby("case")["tolerance_mm"]
    is_unequal = tolerances.transform("max") > tolerances.transform("min") * ROUNDING
    table.loc[is_unequal & (table["tolerance_mm"] == RELEASED_TOLERANCE), "SurfaceDice"] = math.nan

    lacks_a_score = table[list(SCORES)].isna().any(axis=1)
    if lacks_a_score.any():
        models = sorted(set(table.loc[lacks_a_score, "model"]))
        notes.append(
            f"An earlier release scored {', '.join(models)} on fewer metrics, and the files to score again are not "
            "at hand, so the others are left out."
        )
    if raw:
        unpredicted = len(raw.cases) - every_case["case"].nunique()
        if unpredicted > 0:
            notes.append(f"No model has a prediction for {unpredicted} of the dataset's {len(raw.cases)} cases.")
    return table
