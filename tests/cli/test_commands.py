import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from commands import COMMANDS, refusal, run
from conftest import CARDIAC

from octnnunet.training import Trainer

IMAGE, LABEL = "imagesTr/synthetic003_ES_0000.nii.gz", "labelsTr/synthetic003_ES.nii.gz"


@pytest.mark.parametrize("name", COMMANDS)
def test_each_installed_command_has_help(name):
    result = subprocess.run(
        [Path(sys.executable).with_name(name), "--help"], capture_output=True, text=True, check=True
    )
    assert f"example:\n  {name}" in result.stdout


def test_the_commands_end_to_end(folders, tmp_path, capsys):
    run("synthesize --patients 5 --size 24")
    run("plan_and_preprocess -d Cardiac -gpu_memory_target 2 --fvd 4")
    assert "Recommended: " in capsys.readouterr().out
    run("train Cardiac octree 0 --minutes 0.005")
    run("predict -d Cardiac -c octree -f 0 -i", folders.raw / CARDIAC / "imagesTr", "-o", tmp_path / "masks")
    assert len(list(tmp_path.glob("masks/*.nii.gz"))) == 10
    run("evaluate", folders.raw / CARDIAC / "labelsTr", tmp_path / "masks")
    assert "Means over 10 case(s)" in capsys.readouterr().out
    run("compare")
    assert Path(capsys.readouterr().out.split("Report: ")[1].splitlines()[0]).is_file()


def test_the_demo_stays_in_its_own_folder(folders, tmp_path):
    run("demo --patients 2 --size 16 --minutes 0.001 -o", tmp_path / "demo")
    comparison = json.loads(next(tmp_path.glob("demo/*/*/comparison/comparison.json")).read_bytes())
    assert {standing["model"] for standing in comparison["ranking"]} == {"octree", "downsampled"}
    assert (comparison["cases"], comparison["synthetic"]) == (4, True)
    assert not folders.raw.exists()


def rewrite(change):
    return lambda path: sitk.WriteImage(change(sitk.ReadImage(path)), path)


def moved(image):
    image.SetOrigin((0, 2, 0))
    return image


def truncate_uncompressed(path):
    sitk.WriteImage(sitk.ReadImage(path), plain := path.with_suffix(""))
    plain.write_bytes(plain.read_bytes()[:-100])
    path.unlink()


@pytest.mark.parametrize(
    "file, damage, cause",
    [
        (LABEL, Path.unlink, "no label file"),
        (IMAGE, Path.unlink, "has no image"),
        (LABEL, rewrite(lambda image: image[1:]), "its size"),
        (LABEL, rewrite(moved), "its origin"),
        (LABEL, rewrite(lambda image: image * 2), "does not declare: 4"),
        (LABEL, rewrite(lambda image: sitk.Cast(image, sitk.sitkFloat32) / 2), "does not declare: 0.5"),
        (IMAGE, rewrite(lambda image: image[:, :, 0]), "a 2D image"),
        (IMAGE, lambda path: path.write_bytes(path.read_bytes()[:-500]), "cannot be read"),
        (IMAGE, truncate_uncompressed, "before its last voxel"),
        (IMAGE, lambda path: path.write_text("not an image"), "cannot be read"),
        ("dataset.json", Path.unlink, "missing"),
        ("dataset.json", lambda path: path.write_text("{"), "not valid"),
        ("dataset.json", lambda path: path.write_text("{}"), "labels: Field required"),
    ],
)
def test_bad_data_is_named_and_leaves_no_output(raw, folders, capsys, file, damage, cause):
    damage(raw / file)
    message = refusal(capsys, "plan_and_preprocess -d Cardiac")
    assert Path(file).name.removesuffix(".gz") in message and cause in message
    assert not folders.preprocessed.exists()


def test_every_bad_case_is_reported_at_once(raw, capsys):
    image = sitk.GetImageFromArray(np.full((32, 32, 32), np.nan))
    for name, ending in ("synthetic001_ED_0000", "nrrd"), ("synthetic004_ES_0000", "nii.gz"):
        (raw / "imagesTr" / f"{name}.nii.gz").unlink()
        sitk.WriteImage(image, raw / "imagesTr" / f"{name}.{ending}")
    (raw / LABEL).unlink()
    rewrite(lambda image: sitk.RescaleIntensity(image * 1.0, 0, 1))(raw / "imagesTr" / "synthetic005_ED_0000.nii.gz")
    message = refusal(capsys, "plan_and_preprocess -d 1")
    assert [message.count(cause) for cause in ("\n", "holds NaN", "no label file", "cannot be CT")] == [4, 2, 1, 1]


def test_a_bad_scan_does_not_stop_a_batch_and_a_rerun_does_only_the_rest(trained, tmp_path, capsys):
    scans, masks = trained.raw / CARDIAC / "imagesTr", tmp_path / "masks"
    whole = (bad := min(scans.iterdir())).read_bytes()
    bad.write_bytes(whole[:2000])
    assert bad.name in refusal(capsys, f"predict -d 1 -i {scans} -o {masks}")
    done = {path: path.stat().st_mtime_ns for path in masks.glob("*.gz")}
    bad.write_bytes(whole)
    run("predict -d 1 -i", scans, "-o", masks)
    assert len(done) == 11 and all(path.stat().st_mtime_ns == then for path, then in done.items())
    assert len((masks / "volumes.csv").read_text().splitlines()) == 1 + 12 * 2


def test_running_out_of_memory_is_said_so(quick, capsys, monkeypatch):
    monkeypatch.setattr(Trainer, "step", lambda _: torch.empty(1 << 50))
    assert "Out of memory" in refusal(capsys, "train 1 dense 0")


@pytest.mark.parametrize(
    "line, cause",
    [
        ("plan_and_preprocess -d Cardiak", "Did you mean Cardiac?"),
        ("plan_and_preprocess -d 1 --footprint 24", "footprint"),
        ("plan_and_preprocess -d 1 --scout_footprint 0", "scout_footprint"),
        ("plan_and_preprocess -d 1 --preset nope", "demo"),
        ("plan_and_preprocess -d 1 -c octre", "octree_tau"),
        ("train 1 3d_fullres 0", "octree, octree_tau, downsampled, dense"),
        ("train 1 dense 5", "cv or all"),
        ("train 1 dense 0 --minutes 0", "minutes"),
        ("predict -d 1 -c dense -i x -o y", "Trained: octree fold_0"),
        ("predict -d 1 -i nowhere -o y", "nowhere does not exist"),
        ("predict -d 1 -i x -o y --footprint 12", "footprint"),
        ("plan_and_preprocess -d 1 --preset gupta2021 --fvd 4", "fvd cannot be set with a study"),
        ("plan_and_preprocess -d 1 --preset gupta2021 -gpu_memory_target 2", "gupta2021_small"),
        ("evaluate nowhere else", "nowhere is not a folder"),
        ("fidelity -i scan.nii", "its label file"),
        ("fidelity -d 1 --footprints 12", "footprints"),
        ("fidelity -d 1 --window 5 -5", "(low, high)"),
        ("compare --ef heart", "The labels are: LV, LA"),
        ("compare -d 9", "no dataset '9'"),
    ],
)
def test_bad_arguments_are_explained_and_change_nothing(trained, capsys, line, cause):
    before = sorted(trained.raw.parent.rglob("[!.]*"))
    assert cause in refusal(capsys, line)
    assert sorted(trained.raw.parent.rglob("[!.]*")) == before


def test_a_mistake_in_an_edited_plan_is_named(trained, capsys):
    path = trained.plan_file(CARDIAC)
    path.write_bytes(path.read_bytes().replace(b'"fvd"', b'"fdv"'))
    message = refusal(capsys, "train 1 dense 0")
    assert path.name in message and "architecture.fdv" in message
