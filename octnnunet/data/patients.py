"""Which patient and cardiac phase each case is of: by a table, else by the case's name."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from octnnunet.errors import InputError
from octnnunet.imaging.files import composed, mask_stem
from octnnunet.textfiles.tables import read_table, write_csv

TABLE = "patients.csv"
WORKBOOK = "patients.xlsx"
SUGGESTED_BY = "suggested by"  # the column that marks the doubtful rows of a proposed table

# The titles that each column may have, and the spellings of each phase, by their letters alone.
COLUMNS = {
    "case": ("case", "caseid", "casename", "file", "filename", "scan", "image"),
    "patient": ("patient", "patientid", "subject", "subjectid"),
    "phase": ("phase", "cardiacphase"),
}
PHASES = {
    "": None,
    **dict.fromkeys(["ed", "dia", "diast", "diastole", "diastolic", "enddiastole", "enddiastolic"], "ED"),
    **dict.fromkeys(["es", "sys", "syst", "systole", "systolic", "endsystole", "endsystolic"], "ES"),
}

_CASE_NAME = re.compile(r"(?P<patient>.+)_(?:(?P<phase>E[DS])|frame\d+)", re.IGNORECASE | re.DOTALL)


class PatientPhase(NamedTuple):
    """Whose scan a case is, and of which moment in the heartbeat.

    Attributes:
        patient: The patient's name.
        phase: "ED" for end-diastole, "ES" for end-systole, or None if it is neither or unknown.
    """

    patient: str
    phase: str | None


@dataclass(frozen=True)
class Patients:
    """Looks up a case's patient and phase in a table or, if the case is not there, in its name.

    `<patient>_ED`, `<patient>_ES` and `<patient>_frame12` belong to one patient. Any other case is its own patient.

    >>> Patients()["p1_ED"]
    PatientPhase(patient='p1', phase='ED')
    """

    table: Mapping[str, PatientPhase] = field(default_factory=dict)

    def __getitem__(self, case: str) -> PatientPhase:
        if case in self.table:
            return self.table[case]
        match = _CASE_NAME.fullmatch(case)
        if match is None:
            return PatientPhase(case, None)
        phase = match["phase"].upper() if match["phase"] else None
        return PatientPhase(match["patient"], phase)


def table_in(root: Path) -> Path | None:
    """Return the table of patients in a dataset's folder, if it has one."""
    tables = [path for path in sorted(root.iterdir()) if path.name.lower() in (TABLE, WORKBOOK)]
    if len(tables) > 1:
        raise InputError(f"{tables[0]} and {tables[1].name} both list the patients. Remove one.")
    return tables[0] if tables else None


def _loose_name(name: str) -> str:
    """Reduce a name to what survives a table: spreadsheets drop a number's leading zeros, and people vary the case."""
    return re.sub(r"^0*(\d+)(\.0+)?$", r"\1", composed(name).strip().casefold())


def _rows_about(path: Path, cases: Collection[str]) -> Iterator[tuple[int, dict[str, str], list[str]]]:
    """Yield each row that could mean any of the cases: its number, its cells, and those cases."""
    by_loose_name = defaultdict(list)
    for case in cases:
        by_loose_name[_loose_name(case)].append(case)
    for number, row in read_table(path, COLUMNS, required=["case", "patient"], others=True).items():
        candidates = _cases_meant(row["case"], cases, by_loose_name)
        if candidates:
            yield number, row, candidates


def _cases_meant(cell: str, cases: Collection[str], by_loose_name: Mapping[str, list[str]]) -> list[str]:
    """Return the cases that a cell could mean. It may hold a case's name, or the path of one of its files."""
    stem = mask_stem(Path(cell.replace("\\", "/")))
    spellings = [composed(cell), stem, stem.removesuffix("_0000")]
    for name in spellings:
        if name in cases:
            return [name]
    for name in spellings:
        if _loose_name(name) in by_loose_name:
            return by_loose_name[_loose_name(name)]
    return []


class _TableBuilder:
    """Collects a table's rows, and checks each against those before it."""

    def __init__(self) -> None:
        self.table: dict[str, PatientPhase] = {}
        self._patient_spellings: dict[str, str] = {}  # the first row of a patient decides
        self._case_at_phase: dict[PatientPhase, str] = {}

    def add(self, row: Mapping[str, str], candidates: list[str]) -> str | None:
        """Add a row that could mean the given cases, and return what is wrong with it, if anything."""
        patient = self._patient_spellings.setdefault(_loose_name(row["patient"]), composed(row["patient"]))
        phase_letters = re.sub(r"[\W_]", "", row.get("phase", "").casefold())
        if len(candidates) > 1:
            return f"'{row['case']}' could be {' or '.join(candidates)}. Give its exact name"
        [case] = candidates
        if not patient:
            return f"{case} has no patient"
        if phase_letters not in PHASES:
            return f"the phase '{row['phase']}' is not ED, ES or empty"

        patient_phase = PatientPhase(patient, PHASES[phase_letters])
        first_given = self.table.setdefault(case, patient_phase)
        if first_given != patient_phase:
            return f"an earlier row gives {case} another patient or phase"
        if patient_phase.phase:
            first_case = self._case_at_phase.setdefault(patient_phase, case)
            if first_case != case:
                return f"{first_case} is already the {patient_phase.phase} of {patient}. Leave one phase empty"
        return None


def read_patients(path: Path | None, cases: Collection[str], problems: list[str], *, complete: bool = True) -> Patients:
    """Read a table of patients.

    Args:
        path: A CSV or Excel file with the columns case, patient and perhaps phase. With None, the cases' names decide.
        cases: The names of the cases. Rows about any others are skipped.
        problems: Receives a message for each row that is ambiguous or contradicts another.
        complete: Require a row for every case. One that is left out could meet its patient across a split.

    Raises:
        InputError: The file is not such a table.
    """
    if path is None:
        return Patients()
    builder = _TableBuilder()
    without_row = set(cases)
    for number, row, candidates in _rows_about(path, cases):
        without_row.difference_update(candidates)
        problem = builder.add(row, candidates)
        if problem:
            problems.append(f"{path}, row {number}: {problem}.")
    if complete and without_row:
        problems.append(f"{path} has no row for {', '.join(sorted(without_row))}.")
    return Patients(builder.table)


def other_cells(path: Path | None, cases: Collection[str]) -> dict[str, dict[str, str]]:
    """Return the text of a table's other columns, by case and title, for those of the cases that have a row."""
    cells: dict[str, dict[str, str]] = {}
    for _, row, candidates in _rows_about(path, cases) if path else ():
        if len(candidates) == 1:
            others = {title: text for title, text in row.items() if title not in (*COLUMNS, SUGGESTED_BY)}
            cells.setdefault(candidates[0], others)
    return cells


def merge_tables(own: Path | None, given: Path, taken: Collection[str], cases: Collection[str], target: Path) -> None:
    """Write a dataset's table with another's rows for the `taken` ones of its cases.

    Titles are matched in any letter case, and a cell that the other table leaves empty keeps its text.
    """
    before = read_table(own, COLUMNS, required=["case", "patient"], others=True) if own else {}
    rows = {number: row for number, row in before.items() if any(row.values())}
    numbers = {candidates[0]: number for number, _, candidates in _rows_about(own, cases)} if own else {}
    titles = {title.casefold(): title for title in [*COLUMNS, *next(iter(rows.values()), [])]}
    for _, row, [case, *_] in _rows_about(given, cases):
        if case in taken:
            cells = {titles.setdefault(title.casefold(), title): text for title, text in row.items() if text}
            number = numbers.setdefault(case, max([*before, *rows], default=0) + 1)
            rows[number] = rows.get(number, {}) | cells | {"case": case}
    empty = dict.fromkeys(titles.values(), "")
    write_csv(target, list(empty), [empty | row for row in rows.values()])


def write_patients(path: Path, patients: Patients, others: Mapping[str, Mapping[str, str]]) -> None:
    """Write a table of patients, with the cells of `other_cells` after the three columns."""
    titles = dict.fromkeys([title for cells in others.values() for title in cells], "")
    rows = [{**titles, **others.get(case, {}), "case": case, **row._asdict()} for case, row in patients.table.items()]
    write_csv(path, [*COLUMNS, *titles], rows)
