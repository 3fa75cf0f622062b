import json
import shutil

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from conftest import CARDIAC
from scipy import ndimage

from octnnunet.data.dataset import load_dataset
from octnnunet.data.folders import Folders
from octnnunet.data.identity import CaseDigests
from octnnunet.data.splits import load_splits
from octnnunet.data.synthetic import synthesize_cardiac
from octnnunet.errors import InputError
from octnnunet.inference import predict
from octnnunet.inference.models.checkpoint import FINAL, load_checkpoint, read_run
from octnnunet.octree import Octree
from octnnunet.planning.fingerprint import take_fingerprint
from octnnunet.planning.options import resolve_options
from octnnunet.planning.study import StudyPlanner
from octnnunet.preprocessing.cache import CaseCache
from octnnunet.schema.configuration import downsampled_shape
from octnnunet.study import run_study
from octnnunet.training import Trainer, train

OCTREE, CPU = "octree_24_fvd8", torch.device("cpu")


def test_the_preset_is_the_published_study(raw, folders):
    dataset = load_dataset(1, folders)
    plan = StudyPlanner(
        dataset, take_fingerprint(CaseDigests(dataset), 1), resolve_options("gupta2021", memory_gb=12)
    ).plan()
    models = [plan.configurations[name] for name in plan.models]
    assert [(c.backbone, c.footprint, c.architecture.fvd) for c in models[::2]] == [
        ("octree", 0.42, 4), ("octree", 0.24, 8), ("octree", 0.125, 12), ("octree", 0.05, 20),
    ]  # fmt: skip
    assert [downsampled_shape(c.patch_size, c.footprint, False)[0] for c in models[1::2]] == [192, 160, 128, 96]
    assert plan.preprocessing.sampling.spacing == (0.625,) * 3 and plan.preprocessing.normalisation[0].clip is None
    assert {(c.patch_size, c.crop.label, c.tau, c.scout) for c in models} == {((256,) * 3, "LV", None, None)}
    recipe = models[0].recipe
    assert (recipe.epochs, recipe.optimiser, recipe.loss, recipe.learning_rate) == (100, "adam", "cross_entropy", 1e-4)
    assert recipe.epoch_steps(160, 1) == 1600


@pytest.fixture(scope="module")
def _study_root(tmp_path_factory):
    """One pair of models on two patients, with crops of half the scan."""
    root = tmp_path_factory.mktemp("study")
    synthesize_cardiac(patients=2, size=24, folders=Folders.under(root))
    study = resolve_options("gupta2021").study.model_dump()
    study |= {"field_of_view_mm": 128, "pairs": study["pairs"][1:2], "levels": 2}
    preset = {"based_on": "gupta2021_small", "size": 16, "epochs": 2, "locator_epochs": 1, "study": study}
    (root / "preset.json").write_text(json.dumps(preset))
    assert len(run_study(1, preset=root / "preset.json", folders=Folders.under(root)).ranking) == 2  # no locator
    return root


@pytest.fixture
def study(_study_root, folders):
    shutil.copytree(_study_root, folders.raw.parent, dirs_exist_ok=True)
    return folders


def test_a_study_skips_what_is_finished_and_refuses_runs_of_another_plan(study, tmp_path, monkeypatch):
    monkeypatch.setattr("octnnunet.study.pipeline.compare", lambda *_, **__: None)
    checkpoints = sorted(study.results.glob(f"*/*/fold_*/{FINAL}"))
    before = [path.stat().st_mtime_ns for path in checkpoints]
    shutil.rmtree(checkpoints[-1].parent)
    run_study(1, preset=tmp_path / "preset.json")
    assert [path.stat().st_mtime_ns == then for path, then in zip(checkpoints, before, strict=True)] == [True] * 5 + [
        False
    ]
    (other := tmp_path / "other.json").write_text(
        (tmp_path / "preset.json").read_text().replace('"size": 16', '"size": 18')
    )
    with pytest.raises(InputError, match="trained by an earlier plan"):
        run_study(1, preset=other)


def test_an_epoch_shows_ten_stored_copies_of_each_case_once_on_the_published_schedule(study):
    folder, dataset = study.model_folder(CARDIAC, OCTREE) / "fold_0", load_dataset(1, study)
    run, split = read_run(folder / FINAL), load_splits(dataset, study)[0]
    fresh = run.model_copy(update={"history": [], "schedule": run.schedule.model_copy(update={"epochs": 100})})
    trainer = Trainer(fresh, CaseCache(dataset, run.plan, study), split, folder, CPU)
    epochs = [[trainer.training[20 * epoch + step] for step in range(20)] for epoch in range(2)]
    first, second = ([batch.names[0] for batch in epoch] for epoch in epochs)
    assert first != second and sorted(first) == sorted(second) == [f"{c}.{k}" for c in split.train for k in range(10)]
    stored = Octree.load(trainer.training.store.cache.files(first[0])[0]).to_dense()
    np.testing.assert_array_equal(epochs[0][0].volumes[0], stored)
    np.testing.assert_array_equal(epochs[1][second.index(first[0])].volumes[0], stored)
    offsets = np.abs([np.subtract(ndimage.center_of_mass(batch.labels[0] == 1), 7.5) for batch in epochs[0]])
    assert 1 < offsets.max() < 0.1 * 16 * 1.1 + 0.8  # the shift, and whole voxels
    rates = []
    for epoch in (0, 29, 30, 44, 45, 99):
        trainer.steps = 20 * epoch
        rates.append(trainer.learning_rate / trainer.recipe.learning_rate)
    assert rates == pytest.approx([1, 1, 0.1, 0.1, 0.01, 1e-5])


def test_no_validation_label_reaches_a_cropped_prediction_and_the_model_stands_alone(study, tmp_path):
    folder = study.model_folder(CARDIAC, OCTREE) / "fold_0"
    validated = sorted(folder.glob("validation/*.nii.gz"))
    before = [path.read_bytes() for path in validated]
    weights = load_checkpoint(folder / FINAL, CPU)[1].weights.state_dict()
    for path in validated:
        label = study.raw / CARDIAC / "labelsTr" / path.name
        sitk.WriteImage(sitk.CyclicShift(sitk.ReadImage(label), [9, 9, 9]), label)
    shutil.rmtree(study.model_folder(CARDIAC, "locator"))
    train(1, OCTREE, 0, overwrite=True)
    torch.testing.assert_close(load_checkpoint(folder / FINAL, CPU)[1].weights.state_dict(), weights, rtol=0, atol=0)
    assert [path.read_bytes() for path in validated] == before
    shutil.rmtree(study.model_folder(CARDIAC, "locator"))
    scan = study.raw / CARDIAC / "imagesTr" / validated[0].name.replace(".nii", "_0000.nii")
    assert predict(scan, tmp_path / "mask.nii.gz", 1, OCTREE, folds=[0])[0].read_bytes() == before[0]


def test_the_crop_follows_the_locator_and_all_outside_it_is_background(study, monkeypatch):
    model = load_checkpoint(study.model_folder(CARDIAC, OCTREE) / "fold_0" / FINAL, CPU)[1]
    volume, found = np.random.default_rng(0).normal(size=(1, 30, 30, 30)).astype(np.float32), torch.zeros(3, 30, 30, 30)
    found[1, 2:6, 18:22, 12:16] = found[1, 28, 0, 0] = 1  # the ventricle, and an island
    monkeypatch.setattr(model.locator, "probabilities", lambda _: found)
    probabilities, crop = model.probabilities(volume), np.full((1, 1, 16, 16, 16), volume.min())
    crop[0, :, 4:] = volume[:, :12, 12:28, 6:22]
    with torch.no_grad():
        torch.testing.assert_close(probabilities[:, :12, 12:28, 6:22], model.network.probabilities(crop)[0, :, 4:])
    probabilities[0, :12, 12:28, 6:22] = 1
    assert (probabilities[0] == 1).all()
