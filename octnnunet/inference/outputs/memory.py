"""What a folder of masks remembers from one prediction to the next."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Literal

from octnnunet.data.characteristics import read_characteristics
from octnnunet.data.names import pair_phases
from octnnunet.data.patients import PatientPhase, Patients, read_patients
from octnnunet.imaging.files import mask_stem
from octnnunet.inference.outputs.receipts import RECEIPTS, Frames, receipts_in
from octnnunet.inference.outputs.table_files import FUNCTION, released_tables
from octnnunet.textfiles.documents import Document, read_json
from octnnunet.textfiles.tables import read_table

MEMORY = Path(RECEIPTS, ".tables.json")


def _with_phases(listed: Mapping[str, PatientPhase]) -> dict[str, PatientPhase]:
    """Take the phases from the cases' names if a table gives none at all, as one of body sizes may."""
    if any(row.phase for row in listed.values()):
        return dict(listed)
    named = pair_phases(listed, Patients())
    return {case: PatientPhase(row.patient, named[case].phase) for case, row in listed.items()}


class Memory(Document):
    """What earlier calls were told, and what they had to measure."""

    format_version: Literal[1] = 1
    patients: dict[str, PatientPhase] = {}
    body_surfaces: dict[str, float] = {}
    """In m², by case."""
    ventricles: list[str] = []
    """The labels that get an ejection or emptying fraction."""
    masks: list[str] = []
    """The files that the tables described."""
    pictures: list[str] = []
    """The keys of those that the page showed."""
    decoded: dict[str, Frames] = {}

    def about(self, cases: Collection[str], table: Path | None, problems: list[str]) -> Memory:
        """Forget the patients of all other cases, and take those that a table lists. `problems` gets its bad rows."""
        listed = _with_phases(read_patients(table, cases, problems, complete=False).table)
        patients = {case: patient for case, patient in self.patients.items() if case in cases}
        areas = {case: area for case, area in self.body_surfaces.items() if case in cases and case not in listed}
        areas |= read_characteristics(table, cases).body_surface_areas
        return self.model_copy(update={"patients": patients | listed, "body_surfaces": areas})


def _released_memory(folder: Path) -> Memory:
    """Recover what release 0.3 was told from its `function.csv`, whose volumes tell which masks it paired."""
    if FUNCTION not in released_tables(folder):
        return Memory()
    cases: dict[tuple[str, str], list[str]] = {}
    for mask, receipt in receipts_in(folder).items():
        if len(receipt.volumes) == 1:
            for label, volume in receipt.volumes[0].items():
                cases.setdefault((label, str(volume)), []).append(mask_stem(mask))
    columns = {"patient": ["patient"], "label": ["label"], "ED": ["edvml"], "ES": ["esvml"]}
    rows = read_table(folder / FUNCTION, columns, list(columns)).values()
    patients = {}
    for row in rows:
        for phase in ("ED", "ES"):
            candidates = cases.get((row["label"], row[phase]), [])
            if len(candidates) == 1:
                patients[candidates[0]] = PatientPhase(row["patient"], phase)
    return Memory(patients=patients, ventricles=list(dict.fromkeys(row["label"] for row in rows)))


def read_memory(folder: Path) -> Memory:
    """Read a folder's memory, which is empty at first."""
    if (folder / MEMORY).exists():
        return read_json(folder / MEMORY, Memory)
    return _released_memory(folder)
