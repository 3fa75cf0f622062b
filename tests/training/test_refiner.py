"""Training in two stages. The scans here are synthetic."""

import json
import signal

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from conftest import CARDIAC
from safetensors.torch import load_file
from scipy import ndimage

from octnnunet.data.dataset import load_dataset
from octnnunet.data.splits import Split
from octnnunet.inference import Predictor
from octnnunet.inference.backbones import Backbone, LeafLogits
from octnnunet.inference.models.checkpoint import FINAL, LATEST, read_run
from octnnunet.octree import DenseGrid
from octnnunet.preprocessing import plan_and_preprocess
from octnnunet.preprocessing.cache import CaseCache
from octnnunet.schema.run import Run, Schedule
from octnnunet.training import Trainer, blocks, train
from octnnunet.training.block_augmentation import remap_intensities, shift_edges

SHAPE = (24, 64, 72)
SPACING = (2, 1, 1)


def make_ribbed_ball(seed):
    """Its ribs are too fine for a coarse grid."""
    rng = np.random.default_rng(seed)
    radius = np.linalg.norm(np.indices(SHAPE).T * SPACING - rng.uniform(22, 28, 3), axis=-1).T
    ribs = ndimage.gaussian_filter(rng.normal(0, 1, SHAPE), (0.7, 1.4, 1.4))
    truth = (radius < 11 + 2 * ribs / ribs.std()).astype(np.uint8)
    return (300.0 * truth + rng.normal(0, 20, SHAPE)).astype(np.float32), truth


@pytest.fixture
def plan(folders):
    root = folders.raw / "Dataset002_Ribs"
    for name in ("imagesTr", "labelsTr"):
        (root / name).mkdir(parents=True)
    description = {"channel_names": {"0": "noNorm"}, "labels": {"background": 0, "ball": 1}}
    (root / "dataset.json").write_text(json.dumps(description))
    for case in range(4):
        image, truth = make_ribbed_ball(case)
        for path, voxels in {f"imagesTr/{case}_0000": image / 300, f"labelsTr/{case}": truth}.items():
            image = sitk.GetImageFromArray(voxels)
            image.SetSpacing(SPACING[::-1])
            sitk.WriteImage(image, root / f"{path}.nrrd")
    return plan_and_preprocess(2, configurations=["octree"], scout_footprint=1 / 32, fvd=8, batch_size=1, device="cpu")


def threshold_volumes(_network, volumes):
    """A U-Net that is exact on its own grid."""
    values = torch.as_tensor(volumes).ravel() - 0.5
    return LeafLogits(DenseGrid(len(volumes), volumes.shape[2:]), [torch.stack([-4 * values, 4 * values])])


@pytest.fixture
def trainer(plan, folders, tmp_path, monkeypatch):
    monkeypatch.setattr(Backbone, "forward", threshold_volumes)
    monkeypatch.setattr(Trainer, "make_transforms", lambda _: [])
    dataset = load_dataset(2, folders)
    run = Run(plan=plan, configuration="octree", schedule=Schedule(seed=0, epochs=1), split_digest="")
    cache = CaseCache(dataset, plan, folders)
    return Trainer(run, cache, Split(train=list(dataset.cases), val=[]), tmp_path, torch.device("cpu"))


def test_blocks_and_their_logits_are_aligned_and_need_no_whole_scan(trainer, monkeypatch):
    assert trainer.model.configuration.regions
    monkeypatch.setattr(blocks, "MAX_LOGIT_SHIFT", 0)
    for name in "remap_intensities", "shift_edges":
        monkeypatch.setattr(blocks, name, lambda *_: None)
    monkeypatch.setattr(CaseCache, "read", None)
    batches = [trainer._blocks[index] for index in range(0, 80, 8)]
    labels = np.concatenate([batch.labels for batch in batches])
    found = np.concatenate([batch.coarse_logits.argmax(0) for batch in batches])
    np.testing.assert_array_equal(np.concatenate([batch.volumes[:, 0] > 0.5 for batch in batches]), labels)
    aligned_errors = np.count_nonzero(found != labels)
    assert aligned_errors < 0.4 * np.count_nonzero(labels)
    for axis in 1, 2, 3:
        assert all(np.count_nonzero(np.roll(found, step, axis) != labels) > aligned_errors for step in (-1, 1))


@pytest.mark.parametrize("seed", range(5))
def test_augmentation_keeps_the_order_of_intensities_and_moves_edges_by_half_a_coarse_voxel(seed):
    rng = np.random.default_rng(seed)
    ramp = np.linspace(-3, 3, 50, dtype=np.float32).reshape(1, 1, 1, -1)
    remap_intensities(ramp, rng)
    assert (np.diff(ramp) > 0).all() and np.ptp(np.diff(ramp)) > 1e-3

    cube = np.pad(np.ones((8, 8, 8), np.float32), 4)
    shifted = cube[None].copy()
    shift_edges(shifted, (1, 2, 4), rng)
    extreme = (ndimage.maximum_filter if shifted.sum() > cube.sum() else ndimage.minimum_filter)(cube, (1, 3, 5))
    np.testing.assert_array_equal(shifted[0] != cube, extreme != cube)


def test_the_coarse_loss_is_taken_where_its_labels_were_sampled(trainer):
    errors = np.zeros(3)
    for batch in map(trainer.training.__getitem__, range(40)):
        for index, sign in enumerate((1, 0, -1)):
            shifted = batch._replace(label_offsets=sign * batch.label_offsets)
            [logits], counts = trainer._forward(shifted, trainer.model.network)
            errors[index] += (logits.argmax(0) != counts.argmax(0)).sum().item()
    assert errors[0] < 0.85 * errors[1] < errors[2]


def test_the_refiner_restores_detail_in_a_new_scan(plan, folders, caplog):
    content = plan.model_dump(mode="json")
    content["configurations"]["octree"]["refiner"] |= {"time_fraction": 0.6, "block_count": 3}
    folders.plan_file(plan.dataset).write_text(json.dumps(content))
    caplog.set_level("INFO")
    [fold] = train(2, "octree", "all", epochs=4)
    assert "mm, and an octree refiner of FVD 16 at 2 × 1 × 1 mm" in caplog.text
    assert read_run(fold / FINAL).refiner_start.steps == 80
    image, truth = make_ribbed_ball(100)
    coarse_errors, refined_errors = (
        np.count_nonzero(Predictor(fold / FINAL, footprint=footprint).segment_array(image / 300, SPACING) != truth)
        for footprint in (1e-9, None)
    )
    assert refined_errors < 0.3 * coarse_errors


def test_a_refiner_with_few_steps_hardly_changes_the_mask(trained):
    fold = trained.model_folder(CARDIAC, "octree") / "fold_0"
    run = read_run(fold / FINAL)
    assert 0 < run.history[-1].steps - run.refiner_start.steps < 40
    scan = min(trained.raw.glob("*/imagesTr/*"))
    coarse, refined = (
        sitk.GetArrayFromImage(Predictor(fold / FINAL, footprint=each).segment(scan)) for each in (1e-9, 1)
    )
    assert np.count_nonzero(coarse != refined) < 0.01 * np.count_nonzero(coarse)


@pytest.mark.parametrize("stop_step", [2, 3, 4])
def test_a_run_resumes_exactly_before_and_within_the_refiners_stage(quick, monkeypatch, stop_step):
    content = json.loads(quick.plan_file(CARDIAC).read_bytes())
    content["configurations"]["octree"]["refiner"]["time_fraction"] = 0.5
    quick.plan_file(CARDIAC).write_text(json.dumps(content))
    [fold] = train(1, "octree", "all", epochs=2)
    expected = load_file(fold / FINAL)
    assert expected["network.refiner.unet.head.weight"].any()
    step = Trainer.step

    def interrupt(trainer):
        if trainer.steps + 1 == stop_step:
            signal.raise_signal(signal.SIGINT)
        return step(trainer)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "step", interrupt)
        train(1, "octree", "all", epochs=2, overwrite=True)
    assert bool(read_run(fold / LATEST).refiner_start) == (stop_step > 3)
    train(1, "octree", "all", resume=True)
    torch.testing.assert_close(load_file(fold / FINAL), expected, rtol=0, atol=0)
