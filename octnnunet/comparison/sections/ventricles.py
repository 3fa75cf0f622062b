"""Agreement of the chambers' volumes and function, and of myocardial mass, with the reference's."""

from collections.abc import Collection, Iterator, Sequence

import pandas as pd

from octnnunet.comparison.function import TITLES, Measurements, as_counted, function_table, mass_table, measurements_in
from octnnunet.comparison.ranking import Comparison
from octnnunet.comparison.scores import Scores
from octnnunet.evaluation.cardiac import MYOCARDIUM_G_PER_ML
from octnnunet.evaluation.function import is_atrium
from octnnunet.evaluation.metrics import Metric
from octnnunet.reporting.agreement_plots import REFERENCE, Panel, plot_agreement
from octnnunet.reporting.page import Columns, Page
from octnnunet.reporting.summaries import summary_columns
from octnnunet.reporting.wording import counted, interval, intervals, numbers, p_value
from octnnunet.statistics.agreement import agreement, compare_concordances
from octnnunet.statistics.descriptive import describe

PLOTTED_SIZES = (TITLES["edv_ml"], TITLES["esv_ml"], TITLES["mass_g"])
MIN_PATIENTS_FOR_LIMITS = 3


def _note_problems(page: Page, function: pd.DataFrame) -> None:
    unusable = function[function["ef_ref"].isna()].drop_duplicates(["patient", "label"])
    for (label, problem), rows in unusable.groupby(["label", "problem_ref"]):
        page.note(
            f"The reference's {label} has no EF in {counted(len(rows), 'patient')}, who are left out here: {problem}. "
            "The CSV file of function names them."
        )
    failed = function[function["ef_ref"].notna() & function["ef"].isna()]
    for (model, label), count in failed[~failed["missed"]].groupby(["model", "label"]).size().items():
        page.note(f"The {label} of {model} does not empty in {counted(count, 'patient')}. Their EF counts as 0%.")
    misses = failed[failed["missed"]].groupby(["model", "label"]).size()
    for (model, label), count in misses.items():
        page.note(
            f"{model} finds no {label} in a phase of {counted(count, 'patient')}. Their EF counts as 0% or 100%, "
            "whichever is further from the reference's."
        )


def _definitions(measurements: Measurements) -> Iterator[str]:
    chambers = [label for label, title in measurements if title == TITLES["ef"]]
    if chambers:
        yield "Ejection fraction (EF), and stroke (SV), end-diastolic (EDV) and end-systolic (ESV) volume."
    if any(map(is_atrium, chambers)):
        yield "An atrium is fullest at ventricular end-systole, and its EF is its emptying fraction."
    if any(title == TITLES["mass_g"] for _, title in measurements):
        yield f"Mass is the volume times {MYOCARDIUM_G_PER_ML} g/ml, at end-diastole where the phase is known."


def _add_summary(page: Page, measurements: Measurements) -> None:
    described = {key: describe(values) for key, values in measurements.items()}
    table = pd.concat(described, names=["label", "quantity", "model"]).reset_index()
    wide = table.pivot(index=["label", "model"], columns="quantity")
    wide = wide.reindex(pd.MultiIndex.from_frame(table[["label", "model"]].drop_duplicates()))
    wide.columns = [f"{title}_{part}" for part, title in wide.columns]
    cells, form = summary_columns(wide, {title: Metric(title, perfect=0, digits=1) for _, title in measurements})
    columns: Columns = {"Label": wide.index.get_level_values(0), "Model": wide.index.get_level_values(1)}
    page.table("function_summary", table, columns | cells, " ".join([*_definitions(measurements), form]))


def _agreement_table(measurements: Measurements, models: Sequence[str]) -> pd.DataFrame:
    rows = []
    for (label, title), values in measurements.items():
        for model in models:
            figures = agreement(values[REFERENCE].to_numpy(), values[model].to_numpy())
            rows.append({"label": label, "quantity": title, "model": model} | figures)
    return pd.DataFrame(rows)


def _add_agreement(page: Page, table: pd.DataFrame) -> None:
    columns: Columns = {name.title(): table[name] for name in ("label", "quantity", "model", "patients")}
    columns["CCC"] = numbers(table["ccc"], "z.3f")
    columns["95% interval"] = intervals(table["ccc_low"], table["ccc_high"], "z.3f")
    columns["Bias (95% interval)"] = [
        f"{bias:+z.1f} ({interval(bias - margin, bias + margin, '+z.1f')})"
        for bias, margin in zip(table["bias"], table["bias_margin"], strict=True)
    ]
    columns["Limits of agreement"] = intervals(table["lower_limit"], table["upper_limit"], "+z.1f")
    columns["95% margin of each limit"] = [f"±{margin:.1f}" for margin in table["limit_margin"]]
    caption = (
        "Lin's concordance (CCC), and Bland-Altman bias and 95% limits of predicted minus reference. Differences in "
        "EF are in percentage points."
    )
    page.table("agreement", table, columns, caption)


def _panels(measurements: Measurements, table: pd.DataFrame, titles: Collection[str], models: list[str]) -> list[Panel]:
    panels = []
    for (label, title), values in measurements.items():
        if title in titles:
            figures = table[(table["label"] == label) & (table["quantity"] == title)].set_index("model")
            panels += [Panel(label, title, model, index, values, figures) for index, model in enumerate(models)]
    return panels


def _add_plots(page: Page, measurements: Measurements, table: pd.DataFrame, models: list[str]) -> None:
    lines = "Each dot is a patient. The lines are the bias and the 95% limits of agreement."
    fractions = _panels(measurements, table, [TITLES["ef"]], models)
    if fractions:
        page.figure(
            "ef_agreement",
            lambda: plot_agreement(fractions, with_identity=True),
            f"EF against the line of identity, above its Bland-Altman plot in percentage points. {lines}",
        )
    sizes = _panels(measurements, table, PLOTTED_SIZES, models[:1])
    page.figure(
        "volume_agreement",
        lambda: plot_agreement(sizes, with_identity=False),
        f"Bland-Altman plots of {models[0]}. {lines}",
    )


def _add_concordance_tests(page: Page, measurements: Measurements, models: list[str]) -> None:
    tests = {
        key: compare_concordances(values[REFERENCE].to_numpy(), values[models]) for key, values in measurements.items()
    }
    table = pd.concat(tests, names=["label", "quantity"]).reset_index(["label", "quantity"])
    if table.empty:
        return
    columns: Columns = {name.title(): table[name] for name in ("label", "quantity", "first", "second")}
    columns["Difference in z"] = numbers(table["z_difference"], "+z.2f")
    columns["p (Holm)"] = map(p_value, table["p_holm"])
    caption = "Concordances compared on Fisher's z. Holm's correction covers the pairs of one label and quantity."
    page.table("agreement_tests", table, columns, caption, folded="Tests between concordances")


def _chambers(page: Page, scores: Scores, models: list[str]) -> Measurements:
    """Measure the chambers, and say on the page what cannot be measured."""
    if not scores.ventricles:
        page.paragraph("No label is named like a ventricle or an atrium: name one with --ef.")
        return {}
    function = function_table(scores)
    if function.empty:
        page.paragraph("No patient has a chamber in both phases.")
        return {}
    usable = as_counted(function)
    page.csv("function", function.assign(ef_counted=usable["ef"]))
    _note_problems(page, function)
    return measurements_in(usable, models)


def add(page: Page, comparison: Comparison, scores: Scores) -> None:
    """Add function and mass and their agreement with the reference's, if the cases have phases or a myocardium."""
    if scores.table["ml_pred"].isna().any():
        return
    has_phases = scores.table["phase"].notna().any()
    masses = mass_table(scores)
    if not has_phases and masses.empty:
        return
    page.heading("Cardiac function")
    models = comparison.models
    measurements = dict(_chambers(page, scores, models)) if has_phases else {}
    if not masses.empty:
        page.csv("mass", masses)
        measurements |= measurements_in(masses, models)
    if not measurements:
        return
    _add_summary(page, measurements)

    enough = {key: values for key, values in measurements.items() if len(values) >= MIN_PATIENTS_FOR_LIMITS}
    if enough:
        table = _agreement_table(enough, models)
        _add_agreement(page, table)
        _add_plots(page, enough, table, models)
        _add_concordance_tests(page, enough, models)
    if len(enough) < len(measurements):
        page.paragraph(f"Agreement needs at least {MIN_PATIENTS_FOR_LIMITS} patients with a label's measurement.")
