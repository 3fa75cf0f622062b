"""Plug-ins are installed with pip, as a user would, into a folder of the test's own."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import run
from manual import section
from safetensors.torch import load_file

from octnnunet.data.dataset import load_dataset
from octnnunet.data.identity import CaseDigests
from octnnunet.errors import InputError
from octnnunet.inference import Predictor, predict
from octnnunet.inference.backbones import backbone_class
from octnnunet.inference.models.checkpoint import FINAL, load_checkpoint
from octnnunet.planning.fingerprint import take_fingerprint
from octnnunet.planning.options import Options
from octnnunet.planning.planner import Planner
from octnnunet.preprocessing import plan_and_preprocess
from octnnunet.runtime.plugins import load_plugin
from octnnunet.training import train

TESTS = Path(__file__).parent
SMALL = {"fvd": 4, "footprint": 0.2, "batch_size": 1}


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """The folders that today's example and the released one are installed in."""
    sources = {"current": TESTS.parent / "examples" / "plugin", "released": TESTS / "released" / "3" / "plugin"}
    root = tmp_path_factory.mktemp("plugins")
    flags = "-m pip install --quiet --no-deps --no-index --no-build-isolation --target"
    for name, source in sources.items():
        copy = shutil.copytree(source, root / f"{name}_source")
        subprocess.run([sys.executable, *flags.split(), root / name, copy], check=True)
    return root


def forget_plugins():
    sys.modules.pop("octnnunet_example", None)
    load_plugin.cache_clear()


@pytest.fixture
def installed(request, sites, monkeypatch):
    monkeypatch.syspath_prepend(sites / getattr(request, "param", "current"))
    yield
    forget_plugins()


@pytest.mark.parametrize("installed", ["current", "released"], indirect=True)
def test_another_package_adds_a_trainer_a_planner_and_a_score(installed, raw, tmp_path):
    plan_and_preprocess(1, planner="ExamplePlanner", plans="mine", **SMALL)
    [ours] = train(1, "bright", "all", minutes=1e-6, plans="mine")
    [theirs] = train(1, "bright", "all", minutes=1e-6, plans="mine", trainer="SGDTrainer")
    assert theirs.parent.name == "SGDTrainer__mine__bright"
    assert not torch.equal(*(load_file(fold / FINAL)["network.unet.head.weight"] for fold in (ours, theirs)))
    network = load_checkpoint(theirs / FINAL, torch.device("cpu"))[1].network
    ramp = np.broadcast_to(np.arange(32, dtype=np.float32), (1, 1, 32, 32, 32)).copy()
    if network.uses_refiner:  # The released example copies `octree`. This margin is too low only on an edge.
        grid = network.build_trees(ramp, torch.full((1, 32, 32, 32), 3.5), max_margin=np.inf)
    else:
        grid = network(ramp).grid
    sizes = grid.volumes[grid.leaf_ids()[0, 0, 0]]
    assert (sizes[0], sizes[-1]) == (512, 1)
    assert predict(min(raw.glob("imagesTr/*")), tmp_path / "masks", 1, "bright", trainer="SGDTrainer", plans="mine")
    with pytest.raises(InputError, match="Did you mean SGDTrainer"):
        train(1, "bright", 0, plans="mine", trainer="sgdtrainr")


def test_a_plug_in_backbone_has_a_scout_and_is_needed_to_predict(installed, raw, sites, tmp_path):
    plan = plan_and_preprocess(1, configurations=["twins"], **SMALL)
    assert list(plan.configurations) == ["twins"]
    [fold] = train(1, "twins", "all", minutes=1e-6)
    weights = load_file(fold / FINAL)
    assert {name.split(".")[1] for name in weights} == {"unet", "twin", "scout"}
    assert weights["network.scout.encoder.0.first.shift"].any()  # which starts at 0
    assert predict(min(raw.glob("imagesTr/*")), tmp_path / "masks", 1, "twins", footprint=0.1)
    sys.path.remove(str(sites / "current"))
    forget_plugins()
    with pytest.raises(InputError, match="No installed package offers the backbone 'twins'"):
        Predictor(fold / FINAL)


def test_the_manuals_commands_run_as_written(installed, raw):
    """But for the length of training."""
    text = section("docs/python.md", "Extend octnnunet with a plug-in")
    planning, training = re.findall(r"^octnnunet_(.*)", text, re.MULTILINE)
    run(f"{planning} --fvd 4")
    run(f"{training} --minutes 1e-6")
    assert list(raw.parents[1].glob(f"*/*/SGDTrainer__*__twins/fold_0/{FINAL}"))


def test_a_plug_in_backbone_gets_its_own_estimate_and_size(installed, raw, folders):
    dataset = load_dataset(1, folders)
    fingerprint = take_fingerprint(CaseDigests(dataset), 1)
    large = fingerprint.model_copy(update={"shapes": [(256, 256, 256)] * len(dataset.cases)})

    def plan(**options):
        wanted = Options(
            configurations=["octree_tau", "twins", "dense"], device="cuda", footprint=0.125, whole_scans=True, **options
        )
        return Planner(dataset, large, wanted).plan().configurations

    same_size = plan(memory_gb=80, fvd=8, batch_size=1)
    octree, twins, dense = (same_size[name].estimate.memory_gb for name in ("octree_tau", "twins", "dense"))
    assert 1.2 * octree < twins < 2 * octree < dense
    one, two = (backbone_class(name).cost(same_size["twins"], (256,) * 3, large) for name in ("octree", "twins"))
    assert two.weights > one.weights and two.loss_points == one.loss_points
    cramped = plan(memory_gb=10)
    assert cramped["twins"].architecture.fvd < cramped["octree_tau"].architecture.fvd
    assert cramped["twins"].estimate.memory_gb * 1.15 <= 10
