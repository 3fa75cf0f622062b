"""Who the patients are."""

from collections.abc import Iterator

import pandas as pd

from octnnunet.comparison.cohort import NOT_GIVEN, groups_of, is_numeric
from octnnunet.comparison.ranking import Comparison
from octnnunet.comparison.scores import Scores
from octnnunet.reporting.page import Columns, Page
from octnnunet.reporting.wording import NOTHING
from octnnunet.textfiles.tables import Row

PHASES = {"ED": "end-diastole", "ES": "end-systole"}
COLUMNS = ["cohort", "characteristic", "group", "count", "share", "median", "q1", "q3"]


def _quartiles(title: str, group: str, values: pd.Series) -> Row:
    median, q1, q3 = values.quantile([0.5, 0.25, 0.75])
    return {"characteristic": title, "group": group, "count": values.count(), "median": median, "q1": q1, "q3": q3}


def _counts(scores: Scores) -> Iterator[Row]:
    scans = scores.table.drop_duplicates("case")
    yield {"characteristic": "Patients", "group": "", "count": scans["patient"].nunique()}
    yield {"characteristic": "Scans", "group": "", "count": len(scans)}
    for phase, count in scans.groupby("phase").size().items():
        yield {"characteristic": "Scans", "group": PHASES[phase], "count": count}
    for model, count in scores.labellers.items():
        yield {"characteristic": "Scans", "group": f"model-labelled by {model}", "count": count}


def _characteristics(scores: Scores) -> Iterator[Row]:
    for title, values in scores.characteristics.items():
        counts = groups_of(values).value_counts(sort=False)
        if is_numeric(values):
            yield _quartiles(title, "", values)
            counts = counts[counts.index == NOT_GIVEN]
        for group, count in counts.items():
            yield {"characteristic": title, "group": group, "count": count, "share": count / len(values)}


def _volumes(scores: Scores) -> Iterator[Row]:
    references = scores.table.drop_duplicates(["case", "label"])
    references = references[references["ml_ref"] > 0]
    phases = references["phase"].map(PHASES).fillna("")
    for label in scores.labels:
        for phase, rows in references[references["label"] == label].groupby(phases):
            yield _quartiles(f"Reference {label} (ml)", phase, rows.groupby("patient")["ml_ref"].mean())


def _cell(row: Row) -> str:
    if pd.notna(row["median"]):
        form = ".0f" if abs(row["median"]) >= 10 else ".3g"
        return f"{row['median']:{form}} ({row['q1']:{form}}, {row['q3']:{form}})"
    if pd.notna(row["share"]):
        return f"{row['count']} ({row['share']:.0%})"
    return str(row["count"])


def add(page: Page, comparison: Comparison, scores: Scores) -> None:
    """Add the table of patients' characteristics, with a column of its own for a test set."""
    cohorts = [scores, scores.test] if scores.test else [scores]
    rows = [
        {"cohort": cohort.design} | row
        for describe in (_counts, _characteristics, _volumes)
        for cohort in cohorts
        for row in describe(cohort)
    ]
    table = pd.DataFrame(rows, columns=COLUMNS)
    cells: dict[str, dict[str, dict[str, str]]] = {}  # by characteristic, group and cohort
    for row in table.to_dict("records"):
        cells.setdefault(row["characteristic"], {}).setdefault(row["group"], {})[row["cohort"]] = _cell(row)
    lines = [(title, group) for title, groups in cells.items() for group in groups]
    columns: Columns = {"Characteristic": [f"{title}: {group}" if group else title for title, group in lines]}
    for cohort in cohorts:
        columns[cohort.design] = [
            cells[title][group].get(cohort.design, "0" if group and title in cohort.characteristics else NOTHING)
            for title, group in lines
        ]
    page.heading("Cohort")
    page.table("cohort", table, columns, "The patients. Values are counts, counts (share), or median (quartiles).")
