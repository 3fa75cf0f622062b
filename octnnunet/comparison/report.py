"""Write a comparison as one self-contained page, with its tables and figures beside it."""

from collections.abc import Callable

from octnnunet.comparison.ranking import Comparison
from octnnunet.comparison.scores import TEST_PREFIX, Scores
from octnnunet.comparison.sections import (
    accuracy,
    cohort,
    costs,
    differences,
    methods,
    overlays,
    standings,
    subgroups,
    ventricles,
)
from octnnunet.reporting.manifest import COMPARISON
from octnnunet.reporting.page import Page
from octnnunet.reporting.wording import SYNTHETIC, counted

type Section = Callable[[Page, Comparison, Scores], None]

SECTIONS: list[Section] = [
    standings.add,
    accuracy.add,
    subgroups.add_folds,
    subgroups.add,
    differences.add,
    ventricles.add,
    costs.add,
    overlays.add,
]
"""They are called for the validation cases, and again for a test set."""


def _headed(comparison: Comparison) -> list[str]:
    return [f"{comparison.design}, {counted(comparison.patients, 'patient')}", *comparison.verdict]


def _opening(comparison: Comparison) -> Page:
    models = counted(len(comparison.ranking), "model")
    title = f"{comparison.dataset}: {models} on {counted(comparison.patients, 'patient')}"
    notes = [SYNTHETIC] if comparison.synthetic else []
    notes += comparison.notes
    if comparison.test:
        page = Page(f"{title}, and a test set of {comparison.test.patients}", _headed(comparison))
        page.highlight(_headed(comparison.test))
        notes += [f"{comparison.test.design}: {note}" for note in comparison.test.notes]
    else:
        page = Page(title, comparison.verdict)
    for note in notes:
        page.note(note)
    return page


def _add_results(page: Page, comparison: Comparison, scores: Scores, prefix: str = "") -> None:
    page.part(comparison.design, prefix)
    page.csv("per_case", scores.table)
    for add_section in SECTIONS:
        add_section(page, comparison, scores)


def write_report(comparison: Comparison, scores: Scores, overwrite: bool = False) -> None:
    """Write the page to `comparison.report`, with its files and `comparison.json` beside it.

    Raises:
        InputError: If that would replace a user's file, and `overwrite` is not set.
    """
    page = _opening(comparison)
    cohort.add(page, comparison, scores)
    _add_results(page, comparison, scores)
    if comparison.test and scores.test:
        _add_results(page, comparison.test, scores.test, TEST_PREFIX)
    page.part("")
    methods.add(page, comparison, scores)  # last, because it describes the tables that the others made
    page.documents[COMPARISON] = comparison.model_dump(exclude={"report": True, "test": {"report"}})
    page.write(comparison.report.parent, overwrite)
