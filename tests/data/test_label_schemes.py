import json

import numpy as np
import pytest
import SimpleITK as sitk
import torch

from octnnunet.data.description import Description
from octnnunet.errors import InputError
from octnnunet.inference import predict
from octnnunet.inference.models.model import Model
from octnnunet.preprocessing import plan_and_preprocess
from octnnunet.textfiles.documents import parse
from octnnunet.training import train
from octnnunet.training.loss import LeafLoss


def test_regions_ignored_voxels_gaps_two_channels_and_an_empty_case_train_and_score(raw, tmp_path):
    labels = {"background": 0, "heart": [205, 420], "LV": 205, "ignore": 7}
    (raw / "dataset.json").write_text(json.dumps({"channel_names": {"0": "cta", "1": "T1"}, "labels": labels}))
    for path in sorted((raw / "labelsTr").iterdir()):
        before = sitk.ReadImage(path)
        values = np.float32([0, 205, 420])[sitk.GetArrayFromImage(before)]
        if "3_ES" in path.name:
            values[:] = 0
        values[::5] = 7
        after = sitk.GetImageFromArray(values)
        after.CopyInformation(before)
        sitk.WriteImage(after, path)
        first = raw / "imagesTr" / path.name.replace(".nii", "_0000.nii")
        sitk.WriteImage(sitk.DICOMOrient(sitk.ReadImage(first), "RAS"), first.with_name(path.name[:-7] + "_0001.mha"))
    plan_and_preprocess(1, fvd=8, footprint=0.3, batch_size=1)
    [summary] = train(1, "downsampled", 0, epochs=2).values()
    assert list(summary.mean) == ["(205, 420)", 205] and summary.mean["(205, 420)"]["Dice"] > 0.5
    case = summary.metric_per_case[0]
    truth, found = (
        sitk.GetArrayFromImage(sitk.ReadImage(path)) for path in (case.reference_file, case.prediction_file)
    )
    assert set(np.unique(found)) == {0, 205, 420} and found[::5].any()
    truth, found = truth[truth != 7] > 0, found[truth != 7] > 0
    assert case.metrics["(205, 420)"]["Dice"] == pytest.approx(2 * (truth & found).sum() / (truth.sum() + found.sum()))
    predict(raw / "imagesTr", tmp_path / "masks", 1, "downsampled", meshes=True)
    assert (tmp_path / "masks" / "synthetic001_ED.205_420_heart.stl").exists()


@pytest.mark.parametrize("configuration", ["octree_tau", "downsampled", "dense"])
def test_ignored_voxels_are_in_no_class_and_give_no_gradient(trained, configuration):
    plan = plan_and_preprocess(1, fvd=4, footprint=0.3)
    plan.description.labels["ignore"] = 3
    network, rng = Model(plan, plan.configuration(configuration), torch.device("cpu")).network, np.random.default_rng(0)
    volumes, labels = (
        rng.normal(size=(1, 1, 16, 16, 16)).astype(np.float32),
        rng.integers(0, 4, (1, 16, 16, 16), np.uint8),
    )
    _, counts = network.against_labels(network(volumes), labels, rng)
    assert counts.sum(1).tolist() == pytest.approx(np.bincount(labels.ravel())[:3], abs=0.01)
    (logits,), counts = network.against_labels(network(volumes), np.full_like(labels, 3), rng)
    assert not torch.autograd.grad(LeafLoss([(1, 2), (2,)])(logits, counts), logits)[0].any()


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"labels": {"background": 0, "a": 1, "b": 1}}, "distinct"),
        ({"labels": {"background": 0, "a": [0, 1]}}, "region 'a'"),
        ({"labels": {"background": 0, "a": [1], "ignore": [2]}}, "region 'ignore'"),
        ({"labels": {"background": 0, "ignore": 1}}, "not counting ignore"),
        ({"labels": {"background": 0, "a": list(range(1, 300))}}, "256"),
        ({"channel_names": dict.fromkeys(range(65), "CT")}, "at most 64"),
    ],
)
def test_impossible_labels_and_channels_are_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        parse(Description, {"channel_names": {0: "CT"}, "labels": {"background": 0, "a": 1}} | change, "dataset.json")
