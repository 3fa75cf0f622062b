"""A plug-in's transforms and frozen layers: they train, resume, and work in two processes."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from batchgenerators.transforms.noise_transforms import GaussianNoiseTransform
from conftest import CARDIAC
from safetensors.torch import load_file

from octnnunet.inference.models.checkpoint import FINAL, read_run
from octnnunet.training import Trainer, train


class NoisyTrainer(Trainer):
    def make_transforms(self):
        return [*super().make_transforms(), GaussianNoiseTransform((0.1, 0.3))]  # draws from both global generators


class FreezingTrainer(NoisyTrainer):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        for name, parameter in self.model.network.named_parameters():
            parameter.requires_grad_(not is_frozen(name))


class OmittingTrainer(Trainer):
    def make_optimisers(self, parameters):
        named = self.model.network.named_parameters()
        return super().make_optimisers([parameter for name, parameter in named if not is_frozen(name)])


def is_frozen(name):
    return "unet.encoder" in name


@pytest.fixture
def plugins(quick, tmp_path, monkeypatch):
    """Offers the trainers above, to other processes too, and switches on all the augmentation."""
    site = tmp_path / "site"
    metadata = site / "trainers-1.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: trainers\nVersion: 1\n")
    entries = [f"{name}Trainer = {__name__}:{name}Trainer" for name in ("Noisy", "Freezing", "Omitting")]
    (metadata / "entry_points.txt").write_text("\n".join(["[octnnunet.trainers]", *entries]))
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))

    plan = json.loads(quick.plan_file(CARDIAC).read_bytes())
    octree = plan["configurations"]["octree"]
    octree["batch_size"] = 2
    octree["refiner"]["time_fraction"] = 0.5
    for name in "MIN_REFINER_STEPS", "REFINER_WARM_UP_STEPS":  # So that three steps change every weight.
        monkeypatch.setattr(f"octnnunet.training.trainer.{name}", 1)
    octree["recipe"]["augmentation"] |= {"elastic_probability": 0.5, "low_resolution_probability": 0.5}
    quick.plan_file(CARDIAC).write_text(json.dumps(plan))
    return quick


def trained_weights(trainer, **options):
    [folder] = train(1, "octree", "all", trainer=trainer, device="cpu", **options)
    return load_file(folder / FINAL)


def resumed_weights(monkeypatch, trainer, **options):
    step = Trainer.step

    def interrupted(self):
        if self.steps == 4:
            raise KeyboardInterrupt
        return step(self)

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(Trainer, "step", interrupted)
        trained_weights(trainer, epochs=2, overwrite=True, **options)
    return trained_weights(trainer, resume=True)


def test_a_plugins_transforms_are_used_resume_exactly_and_spare_the_global_generators(plugins, monkeypatch):
    np.random.seed(1)
    random.seed(1)
    whole = trained_weights("NoisyTrainer", epochs=2)
    assert (np.random.random(), random.random()) == (np.random.RandomState(1).random(), random.Random(1).random())
    torch.testing.assert_close(resumed_weights(monkeypatch, "NoisyTrainer"), whole, rtol=0, atol=0)
    plain = trained_weights("octnnunetTrainer", epochs=2)
    assert not any(torch.equal(plain[name], whole[name]) for name in whole)


@pytest.mark.parametrize("trainer", ["FreezingTrainer", "OmittingTrainer"])
def test_frozen_layers_stay_as_they_are_and_the_run_resumes_exactly(plugins, monkeypatch, trainer):
    source = plugins.model_folder(CARDIAC, "octree") / "fold_0" / FINAL
    before = load_file(source)
    after = trained_weights(trainer, epochs=2, pretrained_weights=source)
    unchanged = [name for name in before if torch.equal(before[name], after[name])]
    assert unchanged and unchanged == list(filter(is_frozen, before))
    torch.testing.assert_close(resumed_weights(monkeypatch, trainer, pretrained_weights=source), after, rtol=0, atol=0)


def test_two_processes_train_as_one_with_transforms_and_frozen_layers(plugins):
    [folder] = train(1, "octree", "all", epochs=1, trainer="FreezingTrainer", device="cpu")
    alone = read_run(folder / FINAL).history[0]
    line = "1 octree all --epochs 1 --overwrite -tr FreezingTrainer -num_gpus 2 -device cpu"
    subprocess.run([Path(sys.executable).with_name("octnnunet_train"), *line.split()], check=True, timeout=300)
    together = read_run(folder / FINAL)
    assert together.hardware.startswith("2 × ") and together.history[0].steps == 3
    assert together.history[0].loss == pytest.approx(alone.loss, rel=1e-4)
