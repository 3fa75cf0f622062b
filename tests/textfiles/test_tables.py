import csv

import pytest

from octnnunet.errors import InputError
from octnnunet.textfiles.tables import read_table, write_csv

COLUMNS = {"name": ["name", "casename"], "score": ["score"]}


def test_a_formula_is_written_as_text_and_reads_back(tmp_path):
    path = tmp_path / "t.csv"
    write_csv(path, ["name", "score"], [{"name": "=1+1", "score": -2}, {"name": "'tis", "score": float("nan")}])
    assert list(csv.reader(path.read_text().splitlines())) == [["name", "score"], ["'=1+1", "-2"], ["'tis", ""]]
    assert read_table(path, COLUMNS, ["name"]) == {2: {"name": "=1+1", "score": "-2"}, 3: {"name": "'tis", "score": ""}}


@pytest.mark.parametrize(
    "text, cause",
    [
        ("score\n1", "needs a row that names the columns name"),
        ("Case name;case_name\na;b", "two columns named casename"),
        ("name\n" + "a" * 200_000, "not a readable table"),
    ],
    ids=["no header", "twice", "endless cell"],
)
def test_an_unusable_table_is_explained(tmp_path, text, cause):
    path = tmp_path / "t.csv"
    path.write_text(text)
    with pytest.raises(InputError, match=cause):
        read_table(path, COLUMNS, ["name"])
