"""Each folder in `released/` holds what one release wrote for a synthetic cohort of 32³ scans. Never regenerate one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from conftest import CARDIAC

from octnnunet.imaging.scans import read_scan
from octnnunet.inference import predict
from octnnunet.inference.models.checkpoint import FINAL, load_checkpoint, save_checkpoint
from octnnunet.octree import Octree, storage
from octnnunet.schema.plan import Plan
from octnnunet.schema.run import Run
from octnnunet.textfiles.documents import read_json
from octnnunet.transform.scans import preprocess_scan

RELEASED = Path(__file__).parents[1] / "released"
THIRD = RELEASED / "3"
each_release = pytest.mark.parametrize("release", sorted(RELEASED.iterdir()), ids=lambda path: path.name)


def voxels(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


def assert_same_mask(path, released):
    """But for a voxel or two, which another CPU's rounding may tip."""
    assert (voxels(path) != voxels(released)).sum() <= 2 < 100 < np.count_nonzero(voxels(released))


def keys_of(content, prefix=""):
    """The path to every value in nested JSON objects."""
    if not isinstance(content, dict):
        return {prefix}
    return {path for key, value in content.items() for path in keys_of(value, f"{prefix}/{key}")}


@each_release
def test_a_released_model_predicts_what_it_did(release, folders, tmp_path):
    fold = folders.model_folder(CARDIAC, "octree") / "fold_0"
    fold.mkdir(parents=True)
    for path in release / FINAL, *release.glob("postprocessing.json"):
        shutil.copy(path, fold)
    [mask] = predict(release / "scan.nii.gz", tmp_path / "mask.nii.gz", 1)
    assert_same_mask(mask, release / "mask.nii.gz")


def test_a_released_export_predicts_longer_and_tilted_scans_as_it_did(tmp_path):
    masks = predict(THIRD / "scans", tmp_path / "masks", model=THIRD / "model.octnnunet")
    assert len(masks) == 3
    for mask in masks:
        assert_same_mask(mask, THIRD / "masks" / mask.name)


@each_release
def test_a_released_cache_is_what_its_plan_makes_of_the_scan(release):
    settings = read_json(release / "octnnunetPlans.json", Plan).preprocessing
    volume = preprocess_scan(read_scan([release / "scan.nii.gz"]), settings)
    np.testing.assert_array_equal(Octree.load(release / "cache.npz").to_dense(), volume)
    np.testing.assert_array_equal(storage.read_dense(release / "cache.npz"), volume)


@each_release
def test_a_released_plan_keeps_the_key_of_its_caches(release):
    path = release / "octnnunetPlans.json"
    expected = json.loads(path.read_bytes())["preprocessing"]
    expected["sampling"].pop("stack_ratio", None)  # Version 3 states it, and leaves its default out of the key.
    assert json.loads(read_json(path, Plan).preprocessing.cache_key()) == expected


@pytest.mark.parametrize(
    "setting, value, scan",
    [
        ("configurations.octree.scout.sure_margin", 1, "one_pass"),
        ("configurations.octree.scout.edge_margin", 40, "one_pass"),
        ("configurations.octree.sliding_window.one_pass_slack", 1, "one_pass"),
        ("configurations.octree.sliding_window.overlap", 0.9, "windows"),
        ("configurations.octree.sliding_window.sigma", 1, "windows"),
        ("configurations.octree.architecture.negative_slope", 0.2, "one_pass"),
        ("configurations.octree.architecture.epsilon", 0.1, "one_pass"),
        ("outside_window", 1, "one_pass"),
        ("learnt_tilt_degrees", 40, "tilted"),
    ],
)
def test_a_checkpoint_states_the_settings_that_shape_its_predictions(setting, value, scan, tmp_path):
    run, model, _ = load_checkpoint(THIRD / FINAL, torch.device("cpu"))
    content = run.model_dump()
    *sections, key = setting.split(".")
    section = content["plan"]
    for name in sections:
        section = section[name]
    assert section[key] != value
    section[key] = value
    save_checkpoint(tmp_path / FINAL, Run.model_validate(content), model, {})
    options = {"keep_islands": True, "save_probabilities": True}
    for name, checkpoint in {"released": THIRD / FINAL, "edited": tmp_path / FINAL}.items():
        predict(THIRD / "scans" / f"{scan}.nii.gz", tmp_path / f"{name}.nrrd", model=checkpoint, **options)
    released, edited = (np.load(tmp_path / f"{name}.npz")["probabilities"] for name in ("released", "edited"))
    assert np.abs(released - edited).max() > 1e-3


@each_release
def test_no_setting_of_a_released_prediction_is_left_to_todays_defaults(release):
    """A new setting needs a line in the migration, or a later change of its default would change released models."""
    plan = read_json(release / "octnnunetPlans.json", Plan)
    left_to_defaults = keys_of(plan.model_dump()) - keys_of(plan.model_dump(exclude_unset=True))
    absent_features = ("/crop", "/intensities", "/upright", "/split_score", "/normalised")
    assert not [key for key in left_to_defaults if "/recipe/" not in key and not key.endswith(absent_features)]


def test_a_released_plan_keeps_the_networks_of_its_short_runs():
    path = RELEASED / "4" / "octnnunetPlans.json"
    stored = json.loads(path.read_bytes())["configurations"]["octree"]["short_runs"]
    octree = read_json(path, Plan).configuration("octree")
    assert stored[0]["refinement"] and stored[-1]["every_voxel"]
    refining, every_voxel = map(octree.for_short_run, (octree.short_runs[0], octree.short_runs[-1]))
    assert (refining.backbone, refining.architecture.levels) == ("refining", stored[0]["refinement"]["levels"])
    assert refining.scout.footprint == stored[0]["refinement"]["scout"]["footprint"]
    assert (every_voxel.backbone, every_voxel.footprint, every_voxel.scout) == ("octree", 1, None)
