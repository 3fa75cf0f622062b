"""The loop: add corrected cases, keep the folds and the plan, and train on from the earlier weights."""

import json
import shutil

import pytest
import torch
from conftest import CARDIAC

from octnnunet.cli import importing
from octnnunet.data.splits import stored_splits
from octnnunet.data.synthetic import synthesize_cardiac
from octnnunet.errors import InputError
from octnnunet.inference.models.checkpoint import FINAL, load_checkpoint
from octnnunet.preprocessing import plan_and_preprocess
from octnnunet.training import train
from octnnunet.training.stages import Fold


def test_a_grown_dataset_keeps_its_plan_and_folds_and_a_fold_trains_on(quick, tmp_path, monkeypatch):
    other = synthesize_cardiac("Dataset002_More", patients=1, size=32, seed=5, folders=quick)
    for path in list(other.glob("*Tr/*")):
        path.rename(path.with_name(path.name.replace("001", "007", 1)))
    cached = {path: path.stat().st_mtime_ns for path in quick.preprocessed.rglob("*.npz")}
    plan = quick.plan_file(CARDIAC).read_bytes()
    before = stored_splits(CARDIAC, quick)
    fold = quick.model_folder(CARDIAC, "octree") / "fold_0"
    earlier = (fold / FINAL).read_bytes()

    folders = ["--images", str(other / "imagesTr"), "--labels", str(other / "labelsTr")]
    importing.main(["Cardiac", "--add", *folders, "--model_labelled", "Other"])
    for _ in range(2):
        plan_and_preprocess(1)
    assert quick.plan_file(CARDIAC).read_bytes() == plan
    now = {path: path.stat().st_mtime_ns for path in quick.preprocessed.rglob("*.npz")}
    assert (
        cached.items() < now.items() and len(now) == len(cached) + 8
    )  # An image and labels for two cases, on two grids.

    starts = []

    def interrupt(self, device, processes, initial):
        starts.append(initial)
        self.folder.mkdir(parents=True, exist_ok=True)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Fold, "fit", interrupt)
        train(1, "octree", 0, epochs=1, retrain=True)
    assert (fold / FINAL).read_bytes() == earlier
    _, model, _ = load_checkpoint(fold / FINAL, torch.device("cpu"))
    torch.testing.assert_close(starts[0], dict(model.weights.state_dict()))

    [(folder, summary)] = train(1, "octree", 0, epochs=1, resume=True).items()
    after = stored_splits(CARDIAC, quick)
    assert [split.val[: len(old.val)] for split, old in zip(after, before, strict=True)] == [old.val for old in before]
    assert all(len(split.train + split.val) == 14 for split in after)
    assert (fold.parent / "earlier_1/fold_0" / FINAL).read_bytes() == earlier
    assert folder == fold and not (fold.parent / "retraining").exists()
    stored = json.loads((fold / "validation/summary.json").read_text())["metric_per_case"]
    assert {case["prediction_file"] for case in stored} == set(map(str, fold.glob("validation/*.nii.gz")))
    assert load_checkpoint(fold / FINAL, torch.device("cpu"))[0].model_labelled == {"Other": 2}

    shutil.copytree(fold, fold.with_name("fold_1"))
    with pytest.raises(InputError, match="has seen the patients"):
        train(1, "octree", 1, epochs=1, retrain=True)
    with pytest.raises(InputError, match="no finished training"):
        train(1, "octree", 2, epochs=1, retrain=True)
    assert plan_and_preprocess(1, replan=True, configurations=["dense"], preprocess=False).configurations.keys()
    assert quick.plan_file(CARDIAC).read_bytes() != plan
