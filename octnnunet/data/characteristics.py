"""The other columns of a table of patients: site, scanner, sex, age, height and whatever else it has.

They describe people, so they are read from the table when they are needed, and stored in no plan or model.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from octnnunet.data.body_size import BodySize, is_body_size, read_body_size
from octnnunet.data.patients import other_cells, read_patients
from octnnunet.errors import InputError
from octnnunet.textfiles.numbers import parse_column
from octnnunet.textfiles.tables import letters_of

log = logging.getLogger(__name__)

HEIGHT = "height (cm)"
WEIGHT = "weight (kg)"
BSA = "body surface area (m²)"
MAX_WARNINGS = 5

_MISSING = re.compile(r"|[-–—?.]+|#?n[/.]?a\.?|nan|null|missing|unknown|#\w+[!?]|#div/0!", re.IGNORECASE)
_SEX_TITLES = ("sex", "gender", "patientsex", "patientssex")
_SEXES = {"f": "female", "female": "female", "woman": "female", "m": "male", "male": "male", "man": "male"}


@dataclass(frozen=True)
class Characteristics:
    """A table's other columns, each as its values by case. A case with an empty cell or "NA" is not among them.

    Attributes:
        categories: The columns of text, by title. Spellings that differ only in letter case are made the same.
        numbers: The columns of numbers, by title. The body's size is converted, and titled `HEIGHT`, `WEIGHT`, `BSA`.
    """

    categories: dict[str, dict[str, str]] = field(default_factory=dict)
    numbers: dict[str, dict[str, float]] = field(default_factory=dict)

    @property
    def body_surface_areas(self) -> dict[str, float]:
        """Each case's body surface area in m², where the table gives it, or the height and the weight."""
        return self.numbers.get(BSA, {})


def _as_categories(title: str, texts: Mapping[str, str]) -> dict[str, str]:
    spellings = dict(_SEXES) if letters_of(title) in _SEX_TITLES else {}
    return {case: spellings.setdefault(text.casefold(), text) for case, text in texts.items()}


def _body_sizes(path: Path, rows: Mapping[str, Mapping[str, str]], cases: Collection[str]) -> dict[str, BodySize]:
    """Read each case's size. An empty cell takes the value that its patient's other rows agree on."""
    patients = read_patients(path, cases, [], complete=False)
    texts_by_patient: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for case, cells in rows.items():
        for title in filter(is_body_size, cells):
            texts_by_patient[patients[case].patient][title].add(cells[title])

    sizes = {}
    problems = []
    for case, cells in rows.items():
        patient_texts = texts_by_patient[patients[case].patient]
        agreed = {title: min(texts) for title, texts in patient_texts.items() if len(texts) == 1}
        try:
            sizes[case] = read_body_size({**agreed, **cells})
        except InputError as error:
            problems.append(f"{case}: {error}")
    if problems:
        shown = "; ".join(problems[:MAX_WARNINGS])
        log.warning("%s: the body size of %d case(s) is left out. %s.", path, len(problems), shown)
    return sizes


def read_characteristics(path: Path | None, cases: Collection[str]) -> Characteristics:
    """Read what a table of patients says besides case, patient and phase.

    A height, weight or body surface area that cannot be understood is never guessed: that case's size is left out,
    with a warning that says why.

    Args:
        path: The table. With None, there are no characteristics.
        cases: The names of the cases. Rows about any others are skipped.

    Raises:
        InputError: The file is not a table of patients.
    """
    result = Characteristics()
    if path is None:
        return result
    rows = {}
    columns: dict[str, dict[str, str]] = {}
    for case, cells in other_cells(path, cases).items():
        rows[case] = {title: " ".join(text.split()) for title, text in cells.items() if not _MISSING.fullmatch(text)}
        columns |= {title: {} for title in cells if title not in columns}
        for title, text in rows[case].items():
            columns[title][case] = text

    for title, texts in columns.items():
        if not texts or is_body_size(title):
            continue
        numbers = parse_column(texts.values())
        if numbers is None:
            result.categories[title] = _as_categories(title, texts)
        else:
            result.numbers[title] = {case: numbers[text] for case, text in texts.items()}
    for case, size in _body_sizes(path, rows, cases).items():
        for title, value in zip((HEIGHT, WEIGHT, BSA), size, strict=True):
            if value is not None:
                result.numbers.setdefault(title, {})[case] = value
    return result
