"""An external test set beside the validation cases."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from commands import run
from conftest import CARDIAC

from octnnunet.comparison import compare, pipeline
from octnnunet.data.folders import Folders
from octnnunet.data.splits import stored_splits
from octnnunet.data.synthetic import synthesize_cardiac
from octnnunet.errors import InputError
from octnnunet.inference import Predictor
from octnnunet.reporting.page import Page


@pytest.fixture(scope="module")
def _strangers(tmp_path_factory):
    return synthesize_cardiac(patients=2, size=32, seed=7, folders=Folders.under(tmp_path_factory.mktemp("strangers")))


@pytest.fixture
def root(trained, _strangers, monkeypatch):
    """The trained dataset's folder, with two new patients as its test set. No figure is drawn."""
    monkeypatch.setattr(Page, "figure", lambda *_: None)
    root = trained.raw / CARDIAC
    for kind in "images", "labels":
        (root / f"{kind}Ts").mkdir()
        for path in (_strangers / f"{kind}Tr").iterdir():
            shutil.copy(path, root / f"{kind}Ts" / path.name.replace("synthetic", "new"))
    return root


@pytest.fixture
def unwritten(monkeypatch):
    monkeypatch.setattr(pipeline, "write_report", lambda *_: None)


def test_a_test_set_is_scored_as_predicted_and_changes_no_validation_figure(root, capsys):
    alone = compare()
    assert alone.test is None and "--test" in alone.notes[-1]
    before = {path.name: path.read_bytes() for path in alone.report.parent.glob("*.csv") if path.stem != "cohort"}
    run("compare --test --test_add", f"truth={root / 'labelsTs'}")
    assert "External test set" in capsys.readouterr().out
    assert before == {name: alone.report.with_name(name).read_bytes() for name in before}
    stored = json.loads(alone.report.with_name("comparison.json").read_bytes())
    assert [standing["model"] for standing in stored["test"]["ranking"]] == ["truth", "octree"]
    assert (stored["cases"], stored["test"]["cases"], stored["test"]["patients"]) == (4, 4, 2)

    mask = Predictor.trained(1).segment(sitk.ReadImage(root / "imagesTs" / "new001_ED_0000.nii.gz"))
    found = sitk.GetArrayFromImage(mask) == 1
    truth = sitk.GetArrayFromImage(sitk.ReadImage(root / "labelsTs" / "new001_ED.nii.gz")) == 1
    scores = pd.read_csv(alone.report.with_name("test_per_case.csv")).set_index(["model", "case", "label"])
    dice = 2 * np.sum(found & truth) / (found.sum() + truth.sum())
    assert 0 < dice == pytest.approx(scores.loc[("octree", "new001_ED", "LV"), "Dice"])


def test_only_a_scan_with_new_content_is_predicted_again(root, unwritten, tmp_path, monkeypatch):
    first = compare(test=True).test
    predicted, classify = [], Predictor.classify
    monkeypatch.setattr(Predictor, "classify", lambda self, scan: predicted.append(scan) or classify(self, scan))
    scans, labels = (root / "imagesTs").rename(tmp_path / "s"), (root / "labelsTs").rename(tmp_path / "l")
    for path in list(labels.iterdir()):
        path.rename(labels / path.name.replace(".nii", "_gt.nii"))
    assert compare(test=(scans, labels)).test.ranking == first.ranking and not predicted
    sitk.WriteImage(sitk.ReadImage(scan := min(scans.iterdir())) + 40, scan)
    compare(test=(scans, labels))
    assert len(predicted) == 1 and len(list(first.report.parent.rglob("*.nii.gz"))) == 4


def add_case(root, name, like, change=lambda image: image):
    scan = sitk.ReadImage(root / "imagesTr" / f"{like}_0000.nii.gz")
    sitk.WriteImage(change(scan), root / "imagesTs" / f"{name}_0000.mha")
    shutil.copy(root / "labelsTr" / f"{like}.nii.gz", root / "labelsTs" / f"{name}.nii.gz")


@pytest.mark.parametrize("change, cause", [(0, "is the same scan as"), (1024, "looks like")])
def test_a_renamed_training_scan_is_refused_even_once_it_has_left_the_dataset(root, trained, unwritten, change, cause):
    case = stored_splits(CARDIAC, trained)[0].train[0]
    add_case(root, "x", case, lambda image: image + change)
    with pytest.raises(InputError, match=f"(?s)1 of the 5 test cases.*x {cause}"):
        compare(test=True)
    for path in root.glob(f"*Tr/{case[:-3]}*"):
        path.unlink()
    with pytest.raises(InputError, match="x .* a model was trained on"):
        compare(test=True)
    assert not list(trained.results.rglob(".test_set/*/*.nii.gz"))


def test_strangers_with_the_names_of_training_patients_need_a_table(root, _strangers, tmp_path):
    with pytest.raises(InputError, match="(?s)--test_patients.*synthetic001_ED is of synthetic001"):
        compare(test=_strangers)
    table = tmp_path / "patients.csv"
    rows = [f"synthetic00{number}_{phase},B{number},{phase},{number}" for number in (1, 2) for phase in ("ED", "ES")]
    table.write_text("\n".join(["case,patient,phase,site", *rows]))
    report = compare(test=_strangers, test_patients=table).report
    by_site = pd.read_csv(report.with_name("test_subgroups.csv"))
    assert list(by_site["patients"]) == [1, 1] and by_site["p_holm"].isna().all()
    assert not report.with_name("subgroups.csv").exists()
    table.write_text(table.read_text().replace("B2", "Synthetic003"))
    with pytest.raises(InputError, match="2 of the 4 test cases"):
        compare(test=_strangers, test_patients=table)


def test_a_bad_test_set_is_named(root, unwritten, tmp_path):
    with pytest.raises(InputError, match="--test SCANS LABELS"):
        compare(test=tmp_path)
    with pytest.raises(InputError, match="Name it with --test"):
        compare(test_add={"a": tmp_path})
    min((root / "labelsTs").iterdir()).unlink()
    with pytest.raises(InputError, match="has no label file"):
        compare(test=True)
