import json
import os
import shutil

import pytest

from octnnunet.data.folders import VARIABLES, Folders
from octnnunet.data.synthetic import synthesize_cardiac
from octnnunet.preprocessing import plan_and_preprocess
from octnnunet.training import train

CARDIAC = "Dataset001_Cardiac"
os.environ.update(CUDA_VISIBLE_DEVICES="", TRITON_INTERPRET="1")  # Triton reads this when a kernel is defined


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    """Empty folders that the commands find through nnU-Net's variables."""
    for name in VARIABLES:
        monkeypatch.setenv(name, str(tmp_path / name))
    return Folders.under(tmp_path)


@pytest.fixture(autouse=True)
def _without_progress_plots(request, monkeypatch):
    """Drawing one takes as long as most tests' training. A test that looks at it is marked `plots`."""
    if not request.node.get_closest_marker("plots"):
        monkeypatch.setattr("octnnunet.training.trainer.plot_progress", lambda *_: None)


@pytest.fixture(scope="session")
def _trained_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("trained")
    folders = Folders.under(root)
    synthesize_cardiac(patients=6, size=32, folders=folders)
    sizes = {"footprint": 0.3, "scout_footprint": 0.3, "fvd": 8, "batch_size": 1}
    plan_and_preprocess(1, whole_scans=True, device="cpu", folders=folders, **sizes)
    train(1, "octree", 0, epochs=4, device="cpu", folders=folders)
    return root


@pytest.fixture
def trained(_trained_root, folders):
    """A private copy of a small synthetic cohort, planned without regions, with fold 0 of `octree` trained."""
    shutil.copytree(_trained_root, folders.raw.parent, dirs_exist_ok=True)
    return folders


@pytest.fixture
def raw(_trained_root, folders):
    """The folder of a private copy of that cohort, not planned."""
    return shutil.copytree(Folders.under(_trained_root).raw / CARDIAC, folders.raw / CARDIAC)


@pytest.fixture
def quick(trained):
    """`trained`, with epochs of three steps."""
    path = trained.plan_file(CARDIAC)
    plan = json.loads(path.read_bytes())
    for configuration in plan["configurations"].values():
        configuration["recipe"]["steps_per_epoch"] = 3
    path.write_text(json.dumps(plan))
    return trained
