"""The cohort, and scores by phase, fold and subgroup."""

import shutil

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from scipy import stats

from octnnunet.comparison import compare, report
from octnnunet.comparison.scores import Scores
from octnnunet.comparison.sections import accuracy, subgroups, ventricles
from octnnunet.data.description import Description
from octnnunet.data.folders import Folders
from octnnunet.data.model_labels import record_model_labelled
from octnnunet.data.synthetic import synthesize_cardiac
from octnnunet.imaging.geometry import Geometry
from octnnunet.reporting.page import Page
from octnnunet.reporting.slices import PLANES, plane_titles


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Ten patients in five folds. The model errs only at end-systole in site 2, and one patient has a single scan."""
    folders = Folders.under(tmp_path_factory.mktemp("study"))
    root = synthesize_cardiac(patients=10, size=20, folders=folders)
    for path in root.glob("*/synthetic001_ED*"):
        path.unlink()
    rows = ["case;patient;phase;Site;Sex;Age;Surname;Accession number"]
    for label in sorted((root / "labelsTr").iterdir()):
        case, number = label.name[:15], int(label.name[9:12])
        site = 1 + (number > 5)
        sex = "" if number == 3 else "Ff"[number % 2] if number < 5 else "M"
        rows.append(
            f"{case};p{number};{case[-2:]};{site};{sex};{40 + number},5;{['Doe', 'Roe'][site - 1]};{number}7788"
        )
        (validation := root / "model" / f"fold_{number % 5}" / "validation").mkdir(parents=True, exist_ok=True)
        shutil.copy(label, validation)
        if site == 2 and case.endswith("ES"):
            sitk.WriteImage(sitk.CyclicShift(sitk.ReadImage(label), [1, 0, 0]), validation / label.name)
    (root / "patients.csv").write_text("\n".join(rows), encoding="utf-8-sig")
    made = {path.name[:15]: (path, "<Total>") for path in (root / "labelsTr").glob("synthetic002*")}
    record_model_labelled(root, made)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(report, "SECTIONS", [accuracy.add, subgroups.add_folds, subgroups.add])
        figure = Page.figure
        patch.setattr(Page, "figure", lambda page, name, *rest: name == "subgroups" and figure(page, name, *rest))
        return compare(add={"a": root / "model"}, folders=folders)


def table(comparison, name):
    return pd.read_csv(comparison.report.with_name(f"{name}.csv"), dtype={"group": str})


def test_the_cohort_counts_patients_and_shows_nothing_that_identifies_one(study):
    cohort = table(study, "cohort").fillna({"group": ""}).set_index(["characteristic", "group"])
    counts = cohort["count"].to_dict()
    assert (counts["Patients", ""], counts["Scans", ""], counts["Site", "1"], counts["Site", "2"]) == (10, 19, 5, 5)
    assert [counts["Sex", group] for group in ("female", "male", "not given")] == [3, 6, 1]
    assert cohort.loc[("Age", ""), "median"] == 46
    assert "“Surname” and “Accession number”" in study.notes[-2]
    for path in study.report.parent.glob("*.tex"):
        assert "Doe" not in path.read_text(encoding="utf-8") and "7788" not in path.read_text(encoding="utf-8")


def test_model_labelled_references_are_named_in_the_notes_and_the_methods(study):
    assert study.notes[-1].startswith("2 of 19 references are model-labelled, by <Total>.")
    assert study.report.read_text(encoding="utf-8").count("references are model-labelled, by &lt;Total&gt;") == 2


def test_subgroups_phases_and_folds_show_where_a_model_errs(study):
    dice = table(study, "per_case").groupby("patient")["Dice"].mean()
    sites = [dice[[f"p{number}" for number in numbers]] for numbers in (range(1, 6), range(6, 11))]
    by_site = table(study, "subgroups").query("characteristic == 'Site'")
    assert list(by_site["patients"]) == [5, 5] and list(by_site["Dice_mean"]) == pytest.approx([1, sites[1].mean()])
    assert by_site["p_kruskal"].iloc[0] == pytest.approx(stats.kruskal(*sites).pvalue)
    assert by_site["p_holm"].iloc[0] == pytest.approx(2 * stats.kruskal(*sites).pvalue)  # age is tested too, sex not

    by_phase = table(study, "per_phase").query("label == 'LV'")
    assert list(by_phase["patients"]) == [9, 10] and list(by_phase["Dice_mean"] == 1) == [True, False]
    by_fold = table(study, "per_fold")
    assert study.design == "5-fold cross-validation" and list(by_fold["patients"]) == [2] * 5
    assert by_fold["Dice_mean"][2] == pytest.approx(dice[["p2", "p7"]].mean())


def test_an_atrium_gets_its_emptying_fraction_and_a_myocardium_its_diastolic_mass(study):
    rows = table(study, "per_case").replace({"label": {"LV": "myocardium"}})
    rows["ml_pred"] = 1.1 * rows["ml_ref"]
    labels = {"background": 0, "myocardium": 1, "LA": 2}
    description = Description(channel_names={0: "CT"}, labels=labels, file_ending=".nii")
    page = Page("", [])
    page.figure = lambda *_: None
    ventricles.add(page, study, Scores(description, rows, ventricles=["LA"]))
    volumes = rows.pivot(index="patient", columns=["label", "phase"], values="ml_ref").dropna()
    mass = page.tables["agreement"].set_index("quantity").loc["Mass (g)"]
    assert (mass["patients"], mass["bias"]) == (9, pytest.approx(0.1 * 1.05 * volumes["myocardium", "ED"].mean()))
    emptying = 1 - volumes["LA", "ED"] / volumes["LA", "ES"]
    assert page.tables["function"].set_index("patient")["ef"].to_dict() == pytest.approx(emptying.to_dict())

    ventricles.add(page, study, Scores(description, rows.assign(phase=None)))
    assert page.tables["agreement"][["quantity", "patients"]].to_numpy().tolist() == [["Mass (g)", 10]]


def test_only_thin_upright_slices_are_called_axial():
    upright = tuple(np.eye(3).ravel())
    tilted = (1, 0, 0, 0, 0.8, -0.6, 0, 0.6, 0.8)
    assert plane_titles(Geometry((9, 9, 9), (0.4, 0.4, 0.6), (0, 0, 0), upright)) == list(PLANES)
    assert plane_titles(Geometry((9, 9, 9), (1, 1, 1), (0, 0, 0), tilted))[0] == "oblique, nearest to axial"
    short_axis = plane_titles(Geometry((9, 9, 9), (1.5, 1.5, 10), (0, 0, 0), upright))
    assert short_axis == ["acquired slice", "across the slices", "across the slices"]
