"""nnU-Net's flags and folders. `tools/check_nnunet.sh` tries the real one."""

import json
import shutil

import numpy as np
import pytest
import SimpleITK as sitk
from commands import refusal, run
from conftest import CARDIAC

from octnnunet.comparison.scores import collect_scores
from octnnunet.data.dataset import load_dataset
from octnnunet.errors import InputError
from octnnunet.runtime import progress
from octnnunet.study.status import read_status
from octnnunet.training.fold_folder import claim


def test_its_flags_for_planning_and_training(quick, capsys):
    shutil.rmtree(next(quick.preprocessed.glob("*/octnnunetCache_*")))
    run("plan_and_preprocess -d 1 --verify_dataset_integrity --no_pp -np 2 1 -overwrite_plans_name other --fvd 4")
    assert (quick.preprocessed / CARDIAC / "other.json").exists() and not list(quick.preprocessed.rglob("*.npz"))
    assert "nnU-Net's" in refusal(capsys, "plan_and_preprocess -d 1 -overwrite_plans_name nnUNetPlans")
    assert "Did you mean other?" in refusal(capsys, "train 1 octree 0 -p othr")
    assert "nothing for --val" in refusal(capsys, "train 1 octree 1 --val")
    fold = quick.model_folder(CARDIAC, "octree") / "fold_0"
    weights = (fold / "checkpoint_final.safetensors").stat().st_mtime_ns
    run("train 1 octree 0 --val --npz -tr octnnunetTrainer -p octnnunetPlans -num_gpus 1 -device cpu")
    assert (
        len(list(fold.glob("validation/*.npz"))) == 4
        and (fold / "checkpoint_final.safetensors").stat().st_mtime_ns == weights
    )


def test_its_flags_for_prediction(trained, tmp_path):
    (scans := tmp_path / "scans").mkdir()
    for name, path in zip("abc", sorted(trained.raw.glob("*/imagesTr/*")), strict=False):
        sitk.WriteImage(sitk.DICOMOrient(sitk.Expand(sitk.ReadImage(path), [2, 1, 1]), "ASR"), scans / f"{name}.nii.gz")
    line = "predict -d 1 -chk checkpoint_final.pth --save_probabilities -num_parts 2 -part_id"
    masks = tmp_path / "masks"
    run(f"{line} 0 -i", scans, "-o", masks)
    assert sorted(path.name for path in masks.glob("?.*")) == ["a.nii.gz", "a.npz", "c.nii.gz", "c.npz"]
    probabilities = np.load(masks / "a.npz")["probabilities"]
    assert (probabilities.argmax(0) != sitk.GetArrayFromImage(sitk.ReadImage(masks / "a.nii.gz"))).mean() < 1e-3
    np.testing.assert_allclose(probabilities.sum(0), 1, atol=1e-5)
    (masks / "a.nii.gz").write_text("mine")
    run("predict -d 1 --continue_prediction -i", scans, "-o", masks)
    assert (masks / "a.nii.gz").read_text() == "mine" and (masks / "b.nii.gz").exists()


def test_its_results_are_found_and_scored(trained):
    results, raw = trained.results / CARDIAC, load_dataset(1, trained)
    ours = sorted(path.name for path in results.glob("*/fold_0/validation/*.gz"))
    for model, fold, names in (
        ("3d_fullres", 0, ours[:2]),
        ("3d_fullres", 1, ours[2:]),
        ("2d", 2, {c.label.name for c in raw.cases.values()} - {*ours}),
    ):
        (folder := results / f"nnUNetTrainer__nnUNetPlans__{model}" / f"fold_{fold}" / "validation").mkdir(parents=True)
        (folder / "summary.json").write_text('{"mean": {"1": {"Dice": NaN}}}')
        for name in names:
            shutil.copy(trained.raw / CARDIAC / "labelsTr" / name, folder)
    scores = collect_scores(results, raw, {}, results / "kept")
    means = scores.table.groupby("model")["Dice"].mean()
    assert list(means.index) == ["nnUNetTrainer__nnUNetPlans__3d_fullres", "octree"] and means.iloc[0] == 1
    assert "2d shares no case" in scores.notes[0]
    assert set(collect_scores(results, raw, {}, results / "kept", ["octree"]).table["model"]) == {"octree"}


def test_its_dataset_json_may_list_the_files(raw, folders):
    fields = json.loads((raw / "dataset.json").read_bytes())
    files = {"images": ["imagesTr/synthetic001_ED_0000.nii.gz"], "label": str(raw / "labelsTr/synthetic001_ED.nii.gz")}
    (raw / "dataset.json").write_text(json.dumps(fields | {"dataset": {"mine": files}}))
    assert load_dataset(1, folders).cases["mine"].images[0].exists()
    (raw / "dataset.json").write_text(json.dumps(fields | {"dataset": {"../up": files}}))
    with pytest.raises(InputError, match="cannot be a file's name"):
        load_dataset(1, folders)


def test_status_tells_planned_running_stopped_and_finished(trained, capsys):
    root = trained.model_folder(CARDIAC, "octree")
    shutil.copytree(root / "fold_0", root / "fold_1", ignore=shutil.ignore_patterns("validation"))
    with claim(root / "fold_2"):
        [status] = read_status()
    states = list(status.folds["octree"].values())
    assert states[0].startswith("done 0.") and states[1:] == ["stopped 100%", "running 0%", "planned", "planned"]
    run("status")
    assert f"Next: octnnunet_study -d {CARDIAC}" in capsys.readouterr().out and "dense" in status.folds


def test_a_misspelt_option_gets_a_suggestion_and_a_pipe_gets_plain_lines(trained, capsys, monkeypatch):
    with pytest.raises(SystemExit):
        run("train 1 octree 0 --epoch 3")
    assert "Did you mean --epochs?" in capsys.readouterr().err
    monkeypatch.setattr(progress, "LINE_SECONDS", 0)
    run("train 1 octree 0 --val")
    assert "Validating: 50%, 0:00:" in capsys.readouterr().out
