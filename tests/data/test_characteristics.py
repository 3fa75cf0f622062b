import openpyxl
import pytest

from octnnunet.data.characteristics import BSA, HEIGHT, WEIGHT, read_characteristics
from octnnunet.textfiles.numbers import parse_column

CASES = ["a1", "a2", "b1", "c1"]
ROWS = [
    ["Case", "Patient", "Site", "Sex", "Age", "Height", "Weight [kg]", "BSA (m²)", "Notes"],
    ["a1", "a", "Köln", "F", 61.5, 1.8, 80, "", ""],
    ["a2", "a", "KÖLN", "female", 61.5, "", "", "", ""],
    ["b1", "b", "Oslo", "m", "NA", 160, 62.5, 1.7, ""],
    ["c1", "c", "", "?", 40, "n/a", 70, "", ""],
    ["z1", "z", "Rome", "m", "old", "tall", 70, "", "not a case"],
]


@pytest.mark.parametrize("form", ["points", "commas", "workbook"])
def test_other_columns_are_read_as_users_save_them(tmp_path, form):
    if form == "workbook":
        book = openpyxl.Workbook()
        for row in ROWS:
            book.active.append([cell or None for cell in row])
        book.save(path := tmp_path / "t.xlsx")
    else:
        text = "\n".join(";".join(map(str, row)) for row in ROWS)
        (path := tmp_path / "t.csv").write_text(text.replace(".", ",") if form == "commas" else text, encoding="cp1252")
    found = read_characteristics(path, CASES)
    assert found.categories == {
        "Site": {"a1": "Köln", "a2": "Köln", "b1": "Oslo"},
        "Sex": {"a1": "female", "a2": "female", "b1": "male"},
    }
    assert found.numbers == {
        "Age": {"a1": 61.5, "a2": 61.5, "c1": 40},
        HEIGHT: {"a1": 180, "a2": 180, "b1": 160},
        WEIGHT: {"a1": 80, "a2": 80, "b1": 62.5, "c1": 70},
        BSA: {"a1": 2, "a2": 2, "b1": 1.7},
    }


@pytest.mark.parametrize(
    "titles, cells, expected",
    [
        ("height_m;weight", "1,800;80 kg", 2),
        ("PatientSize;PatientWeight", "1.8;80", 2),
        ("Height in cm;Body weight in kg", "90;10", 0.5),
        ("Height (in);Weight (lbs)", "70;176", 1.986),
        ("height;weight", "5'10\";176 lb", 1.986),
        ("height;weight", "70;176", "'70' needs its unit"),
        ("height (in);weight", "70;176", "'176' needs its unit"),
        ("height (cm);weight", "1.8;80", "1.8 cm is not plausible"),
        ("height;weight", "180;8", "not plausible"),
        ("height;weight", "tall;80", "not a number"),
    ],
)
def test_a_body_size_is_converted_or_left_out_with_the_cause(tmp_path, caplog, titles, cells, expected):
    (path := tmp_path / "t.csv").write_text(f"case;patient;{titles}\na1;a;{cells}")
    areas = read_characteristics(path, CASES).body_surface_areas
    if isinstance(expected, str):
        assert not areas and expected in caplog.text
    else:
        assert areas == {"a1": pytest.approx(expected, abs=1e-3)}


@pytest.mark.parametrize(
    "texts, numbers",
    [
        (["1,234", "2.5"], [1234, 2.5]),
        (["1.234", "2,5"], [1234, 2.5]),
        (["1.234", "−2", "1 500", "1e3"], [1.234, -2, 1500, 1000]),
        (["1,234", "56"], None),
        (["1", "inf"], None),
    ],
)
def test_a_column_decides_what_its_marks_mean(texts, numbers):
    assert parse_column(texts) == (numbers and dict(zip(texts, numbers, strict=True)))
