"""Each patient's cardiac function and myocardial mass, by every model and by the reference."""

from collections.abc import Mapping

import pandas as pd

from octnnunet.comparison.scores import Scores
from octnnunet.evaluation.cardiac import MYOCARDIUM_G_PER_ML
from octnnunet.evaluation.function import SCORED_COLUMNS, is_myocardium, scored_function
from octnnunet.reporting.agreement_plots import REFERENCE

TITLES = {"ef": "EF (%)", "sv_ml": "SV (ml)", "edv_ml": "EDV (ml)", "esv_ml": "ESV (ml)", "mass_g": "Mass (g)"}

type Measurements = Mapping[tuple[str, str], pd.DataFrame]
"""By label and quantity's title: a row for each patient, and a column for the reference and each model."""


def function_table(scores: Scores) -> pd.DataFrame:
    """Make a row for each model, patient and chamber with both phases."""
    rows = [
        {"model": model} | row
        for model, cases in scores.table.groupby("model")
        for row in scored_function(cases.to_dict("records"), scores.ventricles)
    ]
    return pd.DataFrame(rows, columns=["model", *SCORED_COLUMNS])


def as_counted(function: pd.DataFrame) -> pd.DataFrame:
    """Keep the patients whose reference has an ejection fraction, and give one to the predictions that have none.

    Leaving those out would reward a model for failing.
    """
    usable = function[function["ef_ref"].notna()]
    furthest = (usable["ef_ref"] < 0.5).astype(float)
    return usable.assign(ef=usable["ef"].fillna(furthest.where(usable["missed"].astype(bool), 0.0)))


def mass_table(scores: Scores) -> pd.DataFrame:
    """Make a row for each model, patient and myocardium: at end-diastole, or else in scans of no known phase."""
    table = scores.table
    rows = table[table["label"].isin(list(filter(is_myocardium, scores.labels)))]
    rows = rows[(rows["ml_ref"] > 0) & ~rows["partly_ignored"]]
    is_diastole = rows["phase"] == "ED"
    has_diastole = is_diastole.groupby([rows["patient"], rows["label"]]).transform("any")
    rows = rows[is_diastole | (rows["phase"].isna() & ~has_diastole)]
    masses = MYOCARDIUM_G_PER_ML * rows.groupby(["model", "patient", "label"])[["ml_pred", "ml_ref"]].mean()
    return masses.set_axis(["mass_g", "mass_g_ref"], axis=1).reset_index()


def measurements_in(table: pd.DataFrame, models: list[str]) -> Measurements:
    """Sort the quantities of a `function_table` or a `mass_table` by label, with the fraction in per cent."""
    measurements = {}
    for label, rows in table.groupby("label", sort=False):
        patients = rows.pivot(index="patient", columns="model")
        for name, title in TITLES.items():
            if name in table:
                reference = patients[f"{name}_ref", models[0]].rename(REFERENCE)  # every model has the same
                values = pd.concat([reference, patients[name][models]], axis=1)
                measurements[label, title] = 100 * values if name == "ef" else values
    return measurements
