"""The tests between models."""

from collections.abc import Mapping, Sequence

import pandas as pd
from matplotlib.figure import Figure
lazy from scikit_posthocs import critical_difference_diagram  # imports seaborn, and one model alone needs no test

from octnnunet.comparison.ranking import RANKED, Comparison
from octnnunet.comparison.scores import Scores
from octnnunet.evaluation.metrics import METRICS
from octnnunet.reporting import plots
from octnnunet.reporting.page import Page
from octnnunet.reporting.significance import tests_columns, tests_frame
from octnnunet.reporting.wording import p_clause
from octnnunet.statistics import ALPHA, MIN_PATIENTS
from octnnunet.statistics.paired import paired_tests
from octnnunet.statistics.ranks import RankTest

MAX_UNFOLDED_ROWS = 12


def _critical_differences(tests: Mapping[str, RankTest], models: Sequence[str]) -> Figure:
    figure, grid = plots.panels(len(tests), 1, height=1.1 + 0.13 * len(models), width=9)
    for axes, (metric, test) in zip(grid[:, 0], tests.items(), strict=True):
        critical_difference_diagram(
            pd.Series(test.mean_ranks),
            pd.DataFrame(test.tukey_p),
            ax=axes,
            label_fmt_left="{label} ({rank:.2f})\N{NBSP}",
            label_fmt_right="\N{NBSP}({rank:.2f}) {label}",
            color_palette={model: plots.colour(index) for index, model in enumerate(models)},
        )
        axes.spines["top"].set_visible(True)
        axes.margins(y=0.15)
        axes.set_title(f"{METRICS[metric].title}: critical difference {test.critical_difference:.2f}", loc="center")
    return figure


def _add_friedman(page: Page, comparison: Comparison) -> None:
    if not comparison.rank_tests:
        page.paragraph(
            f"Friedman's test and its critical-difference diagram need three models and {MIN_PATIENTS} patients."
        )
        return
    degrees_of_freedom = len(comparison.models) - 1
    results = [
        f"{RANKED[metric]}, χ²({degrees_of_freedom}) = {test.chi2:.1f}, {p_clause(test.p)}"
        for metric, test in comparison.rank_tests.items()
    ]
    page.paragraph(f"Friedman's test across all models: {'; '.join(results)}.")
    page.figure(
        "critical_difference",
        lambda: _critical_differences(comparison.rank_tests, comparison.models),
        "Mean ranks, the best on the left. A bar joins models that Tukey's test on the ranks cannot tell apart at "
        f"α = {ALPHA}. The verdict rests on Wilcoxon's test, which also weighs the size of each difference, so the "
        "two can disagree.",
    )


def _add_verdicts_tests(page: Page, comparison: Comparison) -> None:
    table = tests_frame(comparison.pairwise)
    page.table(
        "pairwise",
        table,
        tests_columns(table, METRICS),
        "The verdict's tests: first minus second, on each patient's mean over labels. Differences are Hodges-Lehmann "
        "estimates. The intervals and Wilcoxon's p are corrected over the whole table.",
        folded=f"All {len(table)} pairwise tests" if len(table) > MAX_UNFOLDED_ROWS else "",
    )


def _add_exploratory_tests(page: Page, comparison: Comparison, scores: Scores) -> None:
    by_label = {}
    for label in scores.labels:
        patients = scores.by_patient(label)
        tests = []
        for metric in scores.metrics:
            tests += paired_tests({metric: patients[metric][comparison.models]})
        by_label[label] = tests_frame(tests)
    table = pd.concat(by_label, names=["label"]).reset_index("label")
    page.table(
        "pairwise_by_label",
        table,
        {"Label": table["label"]} | tests_columns(table, METRICS),
        "Exploratory tests: first minus second. Intervals and p are corrected over the pairs of one label and metric.",
        folded="Exploratory tests for each label and metric",
    )


def add(page: Page, comparison: Comparison, scores: Scores) -> None:
    """Add Friedman's test and the pairwise tests. One model alone gets only an empty `pairwise.csv`."""
    if not comparison.pairwise:
        page.csv("pairwise", tests_frame([]))
        return
    page.heading("Differences between models")
    _add_friedman(page, comparison)
    _add_verdicts_tests(page, comparison)
    _add_exploratory_tests(page, comparison, scores)
