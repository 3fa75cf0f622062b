import json

import pandas as pd
import pytest

from octnnunet.errors import InputError
from octnnunet.reporting.page import Page


def page():
    made = Page("By octnnunet", [])
    made.tables["per_case"] = pd.DataFrame({"case": ["a"]})
    made.documents["comparison.json"] = {"octnnunet_version": "0.4.0"}
    return made


@pytest.mark.parametrize("name", ["report.html", "per_case.csv", "comparison.json"])
def test_a_users_file_is_replaced_only_with_overwrite(tmp_path, name):
    for _ in ("before any report", "in place of a report's file"):
        (tmp_path / name).write_text("{}")
        with pytest.raises(InputError, match=f"{name} would be replaced"):
            page().write(tmp_path)
        assert (tmp_path / name).read_text() == "{}"
        page().write(tmp_path, overwrite=True)
        page().write(tmp_path)


def test_a_report_of_release_3_is_refreshed_and_an_edited_file_is_never_removed(tmp_path):
    page().write(tmp_path)
    (tmp_path / "costs.csv").write_text("the earlier report's")
    (tmp_path / ".report_files.json").write_text(json.dumps(["costs.csv", "per_case.csv", "report.html"]))
    page().write(tmp_path)
    (tmp_path / "per_case.csv").write_text("mine")
    Page("Without tables", []).write(tmp_path)
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == ["per_case.csv", "report.html"]
