"""What keeps a run's first steps from being wasted."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from octnnunet.data.dataset import load_dataset
from octnnunet.data.splits import Split
from octnnunet.preprocessing import plan_and_preprocess
from octnnunet.preprocessing.cache import CaseCache
from octnnunet.schema.recipe import Augmentation
from octnnunet.schema.run import Run, Schedule
from octnnunet.training import Trainer
from octnnunet.training.loss import LeafLoss


@pytest.fixture
def trainer(request, quick, tmp_path):
    plan = plan_and_preprocess(1, configurations=[request.param], fvd=8, batch_size=1, footprint=0.3, whole_scans=True)
    plan.configurations["octree"] = plan.configuration(request.param)
    dataset = load_dataset(1, quick)
    run = Run(plan=plan, configuration="octree", schedule=Schedule(seed=0, epochs=4), split_digest="")
    split = Split(train=list(dataset.cases)[:4], val=[])
    return Trainer(run, CaseCache(dataset, plan, quick), split, tmp_path, torch.device("cpu"))


def test_a_dead_small_class_gets_its_own_mean_cross_entropy_and_a_learnt_one_does_not():
    labels = torch.zeros(10_000, dtype=torch.long)
    labels[:3000] = 1
    labels[:5] = 2
    logits = 20 * functional.one_hot(labels.clamp(max=1), 3).T.float()  # class 2 is taken for class 1
    counts = functional.one_hot(labels, 3).T.float()
    added = LeafLoss(revival=0.5)(logits, counts) - LeafLoss()(logits, counts)
    expected = 0.5 * functional.cross_entropy(logits.T[:5], labels[:5]) / 2
    assert added.item() == pytest.approx(expected.item(), rel=1e-3)


@pytest.mark.parametrize(("trainer", "unet"), [("cascade", "unet"), ("refining", "scout")], indirect=["trainer"])
def test_the_first_unet_starts_at_the_classes_shares(trainer, unet):
    labels = np.stack([trainer.training.store[name].labels for name in trainer.training.names])
    shares = (np.bincount(labels.ravel()) / labels.size).clip(min=0.01)
    found = trainer.model.network.get_submodule(unet).head.bias.softmax(0).detach()
    np.testing.assert_allclose(found, shares / shares.sum(), rtol=1e-4)


@pytest.mark.parametrize("trainer", ["refining"], indirect=True)
def test_the_refining_loss_counts_each_voxel_once_on_the_leaves_and_once_for_the_scout(trainer):
    network = trainer.model.network
    batch = trainer.training[0]
    [logits], counts = network.against_labels(network(batch.volumes), batch.labels, batch.rng)
    assert logits.shape == counts.shape
    np.testing.assert_allclose(counts.sum(1), 2 * np.bincount(batch.labels.ravel(), minlength=3), rtol=1e-4)


def test_warping_becomes_more_frequent_unless_it_is_turned_off():
    settings = Augmentation(rotation_probability=0.2, scale_probability=0, late_probability=0.8)
    stages = [settings.after(passes) for passes in (0, 6, 13, 20, 500)]
    assert [stage.rotation_probability for stage in stages] == pytest.approx([0.2, 0.2, 0.5, 0.8, 0.8])
    assert not any(stage.scale_probability for stage in stages)
    assert Augmentation().after(500) == Augmentation()
