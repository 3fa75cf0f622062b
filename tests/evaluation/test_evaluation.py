import json
import shutil

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk

from octnnunet.data.description import Description
from octnnunet.errors import InputError
from octnnunet.evaluation import evaluate
from octnnunet.evaluation.function import find_ventricles


def write_box(path, slices, value=500):
    """0.1 ml a slice."""
    labels = np.zeros((12, 9, 9), np.int16)
    labels[:slices, 2:7, 2:7] = value
    (image := sitk.GetImageFromArray(labels)).SetSpacing([1, 2, 2])
    path.parent.mkdir(exist_ok=True)
    sitk.WriteImage(image, path)


def test_any_folder_is_scored_with_volumes_and_function(tmp_path, caplog):
    for name, (truth, found) in {"a_ED": (10, 8), "a_es": (4, 4), "b_ED": (10, 10), "b_ES": (3, 0)}.items():
        write_box(tmp_path / "truth" / f"{name}.nii.gz", truth)
        write_box(tmp_path / "found" / f"{name}.nrrd", found)
    write_box(tmp_path / "truth" / "alone.nii.gz", 1)
    write_box(tmp_path / "found" / "stranger.nii.gz", 1)
    result = evaluate(tmp_path / "truth", tmp_path / "found", ventricles=["500"])
    assert "1 of 5 references have no prediction" in caplog.text and "stranger" in caplog.text
    summary = json.loads((result.folder / "summary.json").read_bytes())
    assert summary["mean"]["500"]["Dice"] == pytest.approx((16 / 18 + 1 + 1 + 0) / 4)
    function = pd.read_csv(result.folder / "function.csv", index_col="patient")
    assert list(function.loc["a", "edv_ml":"ef_ref"]) == pytest.approx([0.8, 0.4, 0.4, 0.5, 1, 0.4, 0.6, 0.6])
    assert list(function.loc["b", ["ef", "ef_ref", "missed"]]) == pytest.approx([np.nan, 0.7, True], nan_ok=True)


def test_every_clear_pair_of_names_has_an_ejection_fraction(tmp_path):
    pairs = {
        "a": ("a-ED", "a-ES"),
        "b 2": ("b 2 ED", "b 2 ES"),
        "c": ("c_dia", "c_sys"),
        "d4": ("ED_d4", "ES_d4"),
        "E5": ("E5_Ed", "e05_eS"),
        "f_rest": ("f_end_diastole_rest", "f_end_systole_rest"),
        "f_stress": ("f_ED_stress", "f_ES_stress"),
        "g1": ("g1_ED", "g1_ES"),
        "g01": ("g01_ED", "g01_ES"),
        "Ann": ("h-ES", "h-ED"),
    }
    for slices, (diastole, systole) in enumerate(pairs.values(), start=1):
        write_box(tmp_path / "labels" / f"{diastole}.nii", 12)
        write_box(tmp_path / "labels" / f"{systole}.nii", slices)
    write_box(tmp_path / "labels" / "ES_017.nii", 3)
    (tmp_path / "patients.csv").write_text("case,patient,phase\nh-ES,Ann,ED\nh-ED,Ann,ES\n")
    description = {"channel_names": {"0": "CT"}, "labels": {"background": 0, "LV": 500}}
    (tmp_path / "dataset.json").write_text(json.dumps(description))
    result = evaluate(tmp_path / "labels", tmp_path / "labels")
    expected = {patient: 1 - slices / 12 for slices, patient in enumerate(pairs, start=1)}
    assert {row["patient"]: row["ef"] for row in result.function} == pytest.approx(expected)
    assert [(row["patient"], row["phase"]) for row in result.per_case if row["case"] == "ES_017"] == [("ES_017", None)]


def test_two_files_are_scored_and_an_invented_label_counts(tmp_path):
    write_box(tmp_path / "truth.nii", 3, 1)
    write_box(tmp_path / "found.nii", 3, 2)
    result = evaluate(tmp_path / "truth.nii", tmp_path / "found.nii")
    assert [(row["label"], row["Dice"]) for row in result.per_case] == [("1", 0), ("2", 0)]
    write_box(tmp_path / "found.nii", 3, -1000)
    with pytest.raises(InputError, match="found.nii is not a label file"):
        evaluate(tmp_path / "truth.nii", tmp_path / "found.nii")


def test_only_a_ventricles_blood_has_an_ejection_fraction():
    wanted = ["LV", "rv", "LVC", "LV blood pool", "left_ventricle", "heart_ventricle_right"]
    others = ["LA", "MLV", "LV myocardium", "left ventricular wall", "pelvis", "valve", "LVOT"]
    labels = {name: value for value, name in enumerate(["background", *wanted, *others])}
    description = Description(channel_names={0: "CT"}, labels=labels, file_ending=".nii")
    assert find_ventricles(description, None) == wanted
    assert find_ventricles(description, ["la", "1"]) == ["LA", "LV"]


def write_phases(root, sizes, value=1):
    for name, (truth, found) in sizes.items():
        write_box(root / "truth" / f"{name}.nii", truth, value)
        write_box(root / "found" / f"{name}.nii", found, value)
    return root / "truth", root / "found"


def test_an_impossible_ejection_fraction_is_empty_and_an_atrium_empties_the_other_way(tmp_path):
    pair = write_phases(tmp_path, {"a_ED": (10, 4), "a_ES": (4, 5), "b_ED": (4, 8), "b_ES": (8, 2)})
    a, b = evaluate(*pair, ventricles=["1"]).function
    assert np.isnan([a["ef"], b["ef_ref"]]).all() and [a["ef_ref"], b["ef"]] == pytest.approx([0.6, 0.75])
    assert "does not empty" in a["problem"] == b["problem_ref"] and not (a["problem_ref"] or b["problem"])
    (tmp_path / "dataset.json").write_text('{"channel_names": {"0": "CT"}, "labels": {"background": 0, "LA": 1}}')
    a, b = evaluate(*pair, ventricles=["LA"]).function
    assert [a["ef"], b["ef_ref"], b["sv_ml_ref"]] == pytest.approx([0.2, 0.5, 0.4])


@pytest.mark.parametrize("name", ["per_case.csv", "summary.json", "function.csv"])
def test_a_users_file_is_replaced_only_with_overwrite(tmp_path, name):
    pair = write_phases(tmp_path, {"a": (3, 4)})
    (tmp_path / name).write_text("mine")
    for _ in ("a file of their own", "one of ours that they have edited"):
        theirs = (tmp_path / name).read_bytes()
        with pytest.raises(InputError, match=f"{name} would be replaced"):
            evaluate(*pair, output=tmp_path)
        assert (tmp_path / name).read_bytes() == theirs
        evaluate(*pair, output=tmp_path, overwrite=True)
        evaluate(*pair, output=tmp_path, tolerance=3)
        (tmp_path / name).write_text((tmp_path / name).read_text() + "\n")


def test_an_evaluation_of_release_3_is_refreshed(tmp_path):
    pair = write_phases(tmp_path, {"a": (3, 4)})
    folder = evaluate(*pair).folder
    (folder / ".evaluation_files.json").unlink()
    scores = "Dice,BorderDice,SurfaceDice,HD95,MeanSurfaceDistance,ml_pred,ml_ref,missed,partly_ignored"
    (folder / "per_case.csv").write_text(f"patient,case,phase,label,{scores}\n")
    function = "edv_ml,esv_ml,sv_ml,ef,edv_ml_ref,esv_ml_ref,sv_ml_ref,ef_ref,missed"
    (folder / "function.csv").write_text(f"patient,label,{function}\n")
    evaluate(*pair)
    assert list(pd.read_csv(folder / "per_case.csv")["tolerance_mm"]) == [2]


@pytest.mark.parametrize("reference, prediction", [("{}_gt", "{}"), ("{}", "{}_seg"), ("label_{}", "{}_mask")])
def test_names_that_differ_by_a_role_are_paired_with_their_phases(raw, tmp_path, reference, prediction):
    for folder, form in ("references", reference), ("predictions", prediction):
        (tmp_path / folder).mkdir()
        for case in "synthetic001_ED", "synthetic001_ES":
            shutil.copy(raw / "labelsTr" / f"{case}.nii.gz", tmp_path / folder / f"{form.format(case)}.nii.gz")
    result = evaluate(tmp_path / "references", tmp_path / "predictions", dataset_json=raw / "dataset.json")
    assert {(row["case"], row["Dice"]) for row in result.per_case} == {("synthetic001_ED", 1), ("synthetic001_ES", 1)}
    assert [(row["patient"], row["label"]) for row in result.function] == [
        ("synthetic001", "LV"),
        ("synthetic001", "LA"),
    ]
