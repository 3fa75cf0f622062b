"""Write fidelity as one self-contained page, with its tables and figures beside it."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pandas as pd

from octnnunet.evaluation.metrics import BAND, Metric
from octnnunet.fidelity import figures
from octnnunet.fidelity.figures import percent
from octnnunet.fidelity.measurements import OVERLAPS, Measurements
from octnnunet.fidelity.restoring import METHODS
from octnnunet.reporting import wording
from octnnunet.reporting.page import Columns, Page
from octnnunet.reporting.significance import tests_columns, tests_frame, too_few_patients
from octnnunet.reporting.summaries import RULE, summary_columns
from octnnunet.reporting.wording import counted, listed, numbers
from octnnunet.statistics import ALPHA
from octnnunet.statistics.descriptive import describe
from octnnunet.statistics.paired import PairedTest, paired_tests

SHOWN_FOOTPRINT = 0.125

type Tests = Mapping[float, list[PairedTest]]
"""By footprint."""


def _test_methods(patients: pd.DataFrame, metrics: Mapping[str, Metric]) -> Tests:
    """Test each pair of methods at each footprint. Of two, the one with the higher border Dice is `first`."""
    tests = {}
    for footprint in patients.index.unique("footprint"):
        scores = patients.xs(footprint).unstack("method")
        means = scores["BorderDice"][list(METHODS)].mean()
        order = means.sort_values(ascending=False, kind="stable").index
        tests[footprint] = paired_tests({name: scores[name][order] for name in metrics})
    return tests


def _lead(best: str, tests: Sequence[PairedTest]) -> str:
    """Word whether the best method's border Dice is significantly above the others'."""
    against_best = [test for test in tests if test.metric == "BorderDice" and test.first == best]
    unbeaten = [test.second for test in against_best if not (test.significant and test.first_ranks_higher)]
    if unbeaten:
        return f"with no detectable lead over {listed(unbeaten)}"
    return "significantly above every other method"


def _verdict(patients: pd.DataFrame, tests: Tests, patient_count: int) -> list[str]:
    verdict = []
    too_few = None
    for footprint, family in tests.items():
        means = patients["BorderDice"].xs(footprint).groupby("method").mean()
        best = [method for method in METHODS if means[method] == means.max()]
        sentence = f"At {percent(footprint)}, border Dice is highest for {listed(best)}, at {means.max():.3f}"
        too_few = too_few_patients(family, patient_count)
        verdict.append(f"{sentence}." if too_few else f"{sentence}, {_lead(best[0], family)}.")
    if too_few:  # said once, because every footprint has as many patients and tests
        verdict.append(too_few)
    return verdict


def _describe_methods(
    patients: pd.DataFrame, metrics: Mapping[str, Metric], keys: list[str]
) -> tuple[pd.DataFrame, Columns, str]:
    """Sum up the metrics, with a row for each method in each group of `keys`: as figures, as text, and its form."""
    by_group = {}
    for key, group in patients.groupby(keys, sort=False):
        scores = group.droplevel(keys).unstack("method")
        parts = [scores["reached"].mean()[list(METHODS)].rename("reached")]
        for name in metrics:
            described = describe(scores[name][list(METHODS)])
            parts.append(described.add_prefix(f"{name}_"))
        by_group[key] = pd.concat(parts, axis=1)
    table = pd.concat(by_group, names=[*keys, "method"]).reset_index()
    columns: Columns = {
        "Footprint": map(percent, table["footprint"]),
        "Method": table["method"],
        "Reached": numbers(table["reached"], ".1%"),
    }
    texts, form = summary_columns(table, metrics)
    return table, columns | texts, form


def _add_scores(page: Page, measured: Measurements, patients: pd.DataFrame, several_patients: bool) -> None:
    page.heading("After compressing and restoring")
    about_boxes = wording.BOXES if several_patients else ""
    metrics = measured.metrics
    tau = Metric(f"τ ({measured.unit})", perfect=0, digits=metrics["RMSE"].digits)
    table, columns, about_cells = _describe_methods(patients, {"tau": tau} | metrics, ["footprint"])
    page.table("fidelity", table, columns, f"Over all labels. {about_cells}")
    page.figure("box_plots", lambda: figures.box_plots(patients, metrics), f"Scores by patient. {about_boxes}")

    table, columns, about_cells = _describe_methods(measured.by_patient("label"), OVERLAPS, ["label", "footprint"])
    columns = {"Label": table["label"]} | columns
    page.table("per_label", table, columns, f"By label. {about_cells}", folded="Scores by label")


def _add_tests(page: Page, measured: Measurements, tests: Tests) -> None:
    by_footprint = {footprint: tests_frame(family) for footprint, family in tests.items()}
    table = pd.concat(by_footprint, names=["footprint"]).reset_index("footprint")
    columns = {"Footprint": map(percent, table["footprint"]), **tests_columns(table, measured.metrics)}
    page.table("pairwise", table, columns, "First minus second.", folded="Paired tests")


def _add_tau_curve(page: Page, measured: Measurements) -> None:
    page.heading("Tolerance and footprint")
    page.tables["tau_curve"] = measured.curve
    page.figure(
        "tau_curve",
        lambda: figures.tau_curve(measured.curve, measured.unit),
        "The τ that fills each footprint: the median over patients, and its quartiles.",
    )


def _add_leaves(page: Page, measured: Measurements) -> None:
    page.heading("Where the leaves go")
    footprints = measured.table["footprint"].unique().tolist()
    shown = min(footprints, key=lambda footprint: abs(footprint - SHOWN_FOOTPRINT))
    page.figure(
        "leaves",
        lambda: figures.leaves(measured.example, shown),
        f"{measured.example_name} restored from a footprint of {percent(shown)}, with the leaves outlined in orange.",
    )


def _methods(measured: Measurements, several_patients: bool) -> Iterator[str]:
    yield (
        "Each scan was compressed on its own grid, and restored to it. No network was involved. An octree's cells "
        "split when their intensities differ by more than τ, which is the lowest that keeps leaves ÷ voxels within "
        "the footprint; a leaf keeps its mean intensity and its most common label."
    )
    low, high = measured.window
    yield f"The windowed octree splits on differences within {low:.4g} to {high:.4g} {measured.unit} before any others."
    if measured.window_from_labels:
        yield "The labels of these same scans chose that window, as they would in planning."
    yield (
        "Cubic downsampling is as strong as it can be made: the small image, and a map of each label's share, are "
        "those whose cubic interpolation fits best in least squares. Nearest-neighbour downsampling keeps one "
        "intensity and one label a voxel."
    )
    if measured.example.flat:
        yield "The slices are thick, so every method keeps all of them."
    yield (
        f"RMSE is of the first channel over the whole scan, and border Dice is Dice within {BAND} voxels of the true "
        "border. Scores were averaged over each patient's phases and labels. Scans without a structure were left out."
    )
    if several_patients:
        yield (
            "Methods were compared with the two-sided Wilcoxon signed-rank test, with Holm's correction over the pairs "
            f"and metrics of each footprint, at α = {ALPHA}, and with Tukey's test on Friedman's ranks."
        )
        yield wording.INTERVALS
        yield RULE
    yield f"The analysis used {wording.versions()}."


def write_report(measured: Measurements, folder: Path, overwrite: bool) -> tuple[list[str], Path]:
    """Test the methods against each other, and write the report to the folder.

    Returns:
        The verdict's sentences, and the page's path.
    """
    patients = measured.by_patient()
    patient_count = len(patients.index.unique("patient"))
    several_patients = patient_count > 1
    tests = _test_methods(patients, measured.metrics)
    verdict = _verdict(patients, tests, patient_count)

    page = Page(f"{measured.dataset.name}: fidelity on {counted(patient_count, 'patient')}", verdict)
    if measured.dataset.description.synthetic:
        page.note(wording.SYNTHETIC)
    page.tables["per_case"] = measured.table
    _add_scores(page, measured, patients, several_patients)
    if several_patients:
        _add_tests(page, measured, tests)
    _add_tau_curve(page, measured)
    _add_leaves(page, measured)
    page.heading("Methods")
    page.paragraph(*_methods(measured, several_patients))
    return verdict, page.write(folder, overwrite)
