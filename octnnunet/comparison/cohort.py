"""What a table of patients says about each patient, as far as a report may show it."""

import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from octnnunet.data.characteristics import read_characteristics
from octnnunet.data.dataset import Dataset
from octnnunet.reporting.wording import listed

MAX_GROUPS = 12
MAX_CODES = 4  # a column with no more different numbers, which recur, holds codes
SEVERAL = "several"
NOT_GIVEN = "not given"

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_GROUPING_WORDS = {
    "site", "centre", "center", "hospital", "institution", "scanner", "vendor", "manufacturer", "model", "protocol",
    "group", "sex",
}  # fmt: skip
_IDENTIFYING_WORDS = {
    "id", "uid", "mrn", "accession", "number", "no", "nr", "name", "surname", "initials", "birth", "birthdate",
    "birthday", "dob", "date", "phone", "zip", "postcode", "address", "email", "comment", "comments", "note", "notes",
}  # fmt: skip
_PROPOSAL_COLUMN = "suggested by"  # of the table that a user confirms


def _words(title: str) -> set[str]:
    return {word.casefold() for word in _WORD.findall(title)}


def _may_identify(title: str) -> bool:
    words = _words(title)
    return bool(words & _IDENTIFYING_WORDS) and not words & _GROUPING_WORDS


def _are_codes(title: str, values: Mapping[str, float]) -> bool:
    distinct = set(values.values())
    repeats = len(distinct) <= min(MAX_CODES, len(values) / 4)
    return repeats or bool(_words(title) & _GROUPING_WORDS)


def _one_group(groups: pd.Series) -> str:
    return groups.iloc[0] if groups.nunique() == 1 else SEVERAL


def patient_characteristics(
    table: Path | None, dataset: Dataset, scored: pd.DataFrame, notes: list[str]
) -> pd.DataFrame:
    """Give each scored patient one value in each of the table's other columns.

    Numbers are averaged over a patient's scans, and one whose scans are of different groups is in `SEVERAL`. Columns
    that may identify someone, or that sort nobody into groups, are left out with a note.

    Args:
        table: The table of patients, if there is one.
        dataset: The cases that it lists.
        scored: The table of scores, with `case` and `patient`.
        notes: Gains what the reader should know.

    Returns:
        A row for each patient, with floats in the columns of numbers and text in the others. What is not given is NaN.
    """
    patient_of = scored.groupby("case")["patient"].first()
    given = read_characteristics(table, dataset.cases)
    categories = dict(given.categories)
    numbers = {}
    for title, values in given.numbers.items():
        if _are_codes(title, values):
            categories[title] = {case: f"{value:g}" for case, value in values.items()}
        else:
            numbers[title] = values

    result = pd.DataFrame(index=pd.Index(sorted(set(patient_of)), name="patient"))
    for title, groups in categories.items():
        result[title] = pd.Series(groups).groupby(patient_of).agg(_one_group).astype(object)
    for title, values in numbers.items():
        result[title] = pd.Series(values).groupby(patient_of).mean()
    result = result.dropna(axis=1, how="all").drop(columns=_PROPOSAL_COLUMN, errors="ignore")

    most = min(MAX_GROUPS, max(2, len(result) // 2))
    hidden = [
        title for title in result if _may_identify(title) or (title in categories and result[title].nunique() > most)
    ]
    if hidden:
        notes.append(
            f"The patient table's {listed([f'“{title}”' for title in hidden])} may identify someone or "
            f"would make more than {most} groups, so the report leaves that out."
        )
    return result.drop(columns=hidden)


def is_numeric(values: pd.Series) -> bool:
    """Tell whether a column of `patient_characteristics` holds numbers."""
    return pd.api.types.is_float_dtype(values)


def groups_of(values: pd.Series) -> pd.Series:
    """Sort the patients into ordered groups by one column. Numbers are split at their median."""
    if is_numeric(values):
        median = float(f"{values.median():.4g}")  # as it is shown
        names = [f"≤ {median:g}", f"> {median:g}"]
        values = (values > median).map(dict(zip((False, True), names, strict=True))).where(values.notna())
    else:
        names = sorted(set(values.dropna()) - {NOT_GIVEN}, key=lambda name: (name == SEVERAL, name.casefold()))
    groups = values.fillna(NOT_GIVEN).astype(pd.CategoricalDtype([*names, NOT_GIVEN]))
    return groups.cat.remove_unused_categories()
