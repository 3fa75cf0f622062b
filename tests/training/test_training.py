import csv
import json

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from conftest import CARDIAC
from filelock import FileLock
from monai.losses import DiceCELoss
from oracle import blobs, expand
from safetensors.torch import load_file
from scipy import ndimage
from scipy.spatial.transform import Rotation

from octnnunet.errors import InputError
from octnnunet.imaging.warp import warp_image, warp_labels
from octnnunet.inference.models.checkpoint import FINAL, read_run
from octnnunet.octree import Octree
from octnnunet.training import Trainer, train
from octnnunet.training.loss import LeafLoss


def test_the_loss_on_leaves_is_the_dense_loss():
    labels = ndimage.zoom(np.random.default_rng(0).integers(0, 3, (3, 3, 3)), 7, order=0)
    tree = Octree.from_dense(labels, tau=0)
    logits = torch.randn(len(tree), 3)
    counts = np.stack([np.bincount(tree.leaf_ids()[labels == k], minlength=len(tree)) for k in range(3)])
    weight = 1 / ((labels > 0).mean() + 0.01)
    dense_loss = DiceCELoss(include_background=False, to_onehot_y=True, softmax=True, batch=True, lambda_ce=weight)
    expected = dense_loss(expand(logits, tree.grid), torch.from_numpy(labels)[None, None])
    torch.testing.assert_close(LeafLoss()(logits.T, torch.from_numpy(counts).float()), expected)


@pytest.mark.parametrize("regions", [(), [(1, 2), (2,)]])
def test_the_loss_in_chunks_has_the_same_value_and_gradient(regions, monkeypatch):
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(3, 100, generator=generator, requires_grad=True)
    counts = torch.randint(9, (3, 100), generator=generator).float()
    whole = LeafLoss(regions, revival=1)(logits, counts)
    monkeypatch.setattr("octnnunet.training.loss.LEAST_CHUNKED_LOGITS", 0)
    monkeypatch.setattr("octnnunet.training.loss.CHUNK_LOGITS", 64)
    chunked = LeafLoss(regions, revival=1)(logits, counts)
    torch.testing.assert_close(chunked, whole)
    torch.testing.assert_close(torch.autograd.grad(chunked, logits), torch.autograd.grad(whole, logits))


@pytest.mark.parametrize("matrix", [Rotation.from_rotvec([0.3, -0.2, 0.4]).as_matrix() * 1.1, np.eye(3)])
def test_warping_agrees_with_scipy(matrix):
    image, shape, start = blobs((20, 22, 24), 0).clip(-2, 2), (12, 13, 14), np.array([9.0, -2.0, 4.0])
    labels = np.digitize(ndimage.gaussian_filter(image, 1), [-0.05, 0.05]).astype(np.uint8)
    patch, patch_labels = np.empty((1, *shape), np.float32), np.full(shape, 9, np.uint8)
    warp_image(image[None], matrix, start, np.float32([-7]), patch)
    warp_labels(labels, matrix, start, patch_labels)

    def reference(volume, order=1, mode="nearest"):
        return ndimage.affine_transform(volume.astype(float), matrix, start, shape, order=order, mode=mode)

    inside = reference(np.ones_like(image), 0, "grid-constant") > 0
    assert 0.3 < inside.mean() < 0.99
    np.testing.assert_allclose(patch[0], np.where(inside, reference(image), -7), atol=1e-5)
    np.testing.assert_array_equal(patch_labels, inside * np.argmax([reference(labels == k) for k in range(3)], axis=0))


@pytest.mark.plots
def test_a_fold_learns_and_writes_its_results(trained):
    folder = trained.model_folder(CARDIAC, "octree") / "fold_0"
    summary = json.loads((folder / "validation" / "summary.json").read_bytes())
    validation = json.loads((trained.preprocessed / CARDIAC / "splits_final.json").read_bytes())[0]["val"]
    assert sorted(path.name for path in folder.glob("validation/*.nii.gz")) == [f"{name}.nii.gz" for name in validation]
    assert summary["mean"]["1"]["Dice"] > 0.7
    overlap = sitk.LabelOverlapMeasuresImageFilter()
    for case in summary["metric_per_case"]:
        overlap.Execute(sitk.ReadImage(case["prediction_file"]), sitk.ReadImage(case["reference_file"]))
        assert case["metrics"]["1"]["Dice"] == pytest.approx(overlap.GetDiceCoefficient(1))
    assert (folder / "progress.png").read_bytes().startswith(b"\x89PNG")
    assert "Epoch 4" in (folder / "training_log.txt").read_text()


def weights(results):
    [folder] = results
    return torch.cat([tensor.flatten() for _, tensor in sorted(load_file(folder / FINAL).items())])


@pytest.mark.parametrize("configuration", ["octree", "octree_tau", "downsampled", "dense"])
def test_a_resumed_run_ends_with_the_weights_of_an_uninterrupted_one(quick, monkeypatch, configuration):
    whole, step = weights(train(1, configuration, 1, epochs=3, seed=5, device="cpu")), Trainer.step

    def interrupted(trainer):
        if trainer.steps == 4:
            raise KeyboardInterrupt
        return step(trainer)

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(Trainer, "step", interrupted)
        train(1, configuration, 1, epochs=3, seed=5, overwrite=True, device="cpu")
    [folder] = train(1, configuration, 1, resume=True, device="cpu")
    assert torch.equal(weights([folder]), whole)
    rows = csv.DictReader((folder / "progress.csv").read_text().splitlines())
    assert [(row["epoch"], row["steps"]) for row in rows] == [("1", "3"), ("2", "6"), ("3", "9")]


def test_the_seed_matters_and_validation_labels_do_not(quick):
    def run(seed):
        return weights(train(1, "octree", 0, epochs=2, seed=seed, overwrite=True, device="cpu"))

    first = run(0)
    for name in json.loads((quick.preprocessed / CARDIAC / "splits_final.json").read_bytes())[0]["val"]:
        path = quick.raw / CARDIAC / "labelsTr" / f"{name}.nii.gz"
        sitk.WriteImage(sitk.ReadImage(path) * 0, path)
    assert torch.equal(run(0), first)
    assert not torch.equal(run(1), first)


def test_minutes_scale_the_schedule(quick):
    [folder] = train(1, "dense", "all", minutes=0.01, device="cpu")
    history = read_run(folder / FINAL).history
    assert history[-1].seconds >= 0.6 > max([0, *(epoch.seconds for epoch in history[:-1])])
    assert history[-1].learning_rate == 0


def test_a_run_is_neither_replaced_nor_trained_twice_at_once(quick):
    folder = quick.model_folder(CARDIAC, "octree") / "fold_0"
    before = (folder / FINAL).read_bytes()
    with pytest.raises(InputError, match="--overwrite"):
        train(1, "octree", "cv", epochs=1)
    with FileLock(folder.with_name(".fold_0.lock")), pytest.raises(InputError, match="Another process"):
        train(1, "octree", 0, epochs=1, overwrite=True)
    train(1, "octree", 0, resume=True)
    assert (folder / FINAL).read_bytes() == before


def test_training_reads_the_octree_caches(quick):
    for path in (quick.preprocessed / CARDIAC).glob("octnnunetCache_*/*.image.npz"):
        path.write_bytes(b"damaged")
    with pytest.raises(InputError, match="not a readable octree file"):
        train(1, "dense", 0, epochs=1)
