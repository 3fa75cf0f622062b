import json

import openpyxl
import pytest

from octnnunet.data.description import Description
from octnnunet.data.patients import read_patients
from octnnunet.textfiles.documents import read_json

CASES = ["001", "002", "Zoë"]
EXPECTED = [("Müller", "ED"), ("Müller", "ES"), ("7", None)]


def patients_or_problems(path):
    problems = []
    patients = read_patients(path, CASES, problems)
    return problems or [patients[case] for case in CASES]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_table_from_excel_or_windows_reads_the_same(tmp_path, encoding, delimiter):
    rows = [
        "My cohort,,",
        "",
        " Phase ,Case ID,Patient,",
        "End-diastole,1,Müller,",
        "es,002.nii.gz,MÜLLER ,",
        ",Zoë,7",
        ",,",
    ]
    (path := tmp_path / "t.csv").write_bytes("\r\n".join(rows).replace(",", delimiter).encode(encoding))
    assert patients_or_problems(path) == EXPECTED
    text = json.dumps({"channel_names": {"0": "CT"}, "labels": {"fond": 0, "cœur é": 1}}, ensure_ascii=False)
    path.write_bytes(text.encode(encoding))
    assert read_json(path, Description).foreground == {1: "cœur é"}


def test_a_workbook_is_a_table_too(tmp_path):
    book = openpyxl.Workbook()
    sheet = book.create_sheet()
    for row in ["case", "patient", "phase"], [1, "Müller", "ED"], [2, "Müller", "ES"], ["Zoë", 7]:
        sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    assert patients_or_problems(tmp_path / "t.xlsx") == EXPECTED


@pytest.mark.parametrize(
    "row, cause",
    [
        ("", "no row for Zoë"),
        ("Zoë,,", "row 4: Zoë has no patient"),
        ("Zoë,b,40%", "'40%'"),
        ("Zoë,a,ED", "already the ED"),
    ],
)
def test_an_ambiguous_table_names_the_row(tmp_path, row, cause):
    (path := tmp_path / "t.csv").write_text(f"case,patient,phase\n001,a,ED\n002,a,ES\n{row}", encoding="utf-8")
    assert cause in patients_or_problems(path)[0]
