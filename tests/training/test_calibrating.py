import json

import numpy as np
import pytest
import SimpleITK as sitk
from conftest import CARDIAC

from octnnunet.data.dataset import load_dataset
from octnnunet.data.description import Description
from octnnunet.data.labels import read_classes
from octnnunet.evaluation.summary import score_classes
from octnnunet.imaging.scans import read_scan
from octnnunet.inference import Predictor
from octnnunet.training import calibrating, spoiling, train


def test_the_dice_of_a_trial_is_that_of_the_scores_with_regions_and_ignored_voxels():
    description = Description(
        channel_names={0: "CT"}, labels={"background": 0, "a": 1, "both": [1, 2], "lost": 3, "ignore": 4}
    )
    rng = np.random.default_rng(0)
    truth = rng.integers(5, size=(9, 10, 11), dtype=np.uint8)
    classes = np.pad(rng.integers(3, size=(5, 6, 7), dtype=np.uint8), 2)
    scores = score_classes(truth, classes, (1, 1, 1), description)
    expected = {"a": scores[1]["Dice"], "both": scores["(1, 2)"]["Dice"]}
    assert calibrating.dice_of_found(truth, classes, description) == pytest.approx(expected)


def test_each_damage_changes_a_copy_and_keeps_the_labels_on_their_voxels(raw, folders):
    dataset = load_dataset(1, folders)
    files = next(iter(dataset.cases.values()))
    scan = read_scan(files.images)
    truth = read_classes(files.label, scan, dataset.description)
    case = spoiling.Labelled(scan, truth).showing(truth[None])
    rng = np.random.default_rng(0)
    for damage in spoiling.DAMAGES:
        for severity in (0.1, 0.6, 1):
            spoilt = damage(case, severity, rng)
            assert np.array_equal(case.scan.channels[0], truth) and np.isfinite(spoilt.scan.channels).all()
            assert spoilt.scan.channels.shape[1:] == spoilt.truth.shape == spoilt.scan.oriented.size[::-1]
            if spoilt.scan.oriented is not scan.oriented:
                np.testing.assert_array_equal(spoilt.scan.channels[0], spoilt.truth)
        assert spoilt.scan.spacing != scan.spacing or not np.array_equal(spoilt.scan.channels[0], truth)


def test_validation_records_its_own_scores_and_worse_ones_on_spoilt_scans(trained, monkeypatch):
    monkeypatch.setattr(calibrating, "SPOILING_SHARE", np.inf)
    monkeypatch.setattr(calibrating, "MOST_SPOILT_SCANS", len(spoiling.DAMAGES))
    [(folder, summary)] = train(1, "octree", 0, only_validate=True).items()
    trials = json.loads((folder / "calibration.json").read_bytes())["trials"]
    clean = [trial["dice"] for trial in trials if not trial["spoilt"]]
    assert clean == pytest.approx([one["Dice"] for case in summary.metric_per_case for one in case.metrics.values()])
    assert np.mean([trial["dice"] for trial in trials if trial["spoilt"]]) < np.mean(clean)


def test_the_fold_all_knows_its_cohort_but_expects_no_dice(quick):
    [folder] = train(1, "downsampled", "all", epochs=1)
    stored = json.loads((folder / "calibration.json").read_bytes())
    labels = [sitk.ReadImage(path) for path in (quick.raw / CARDIAC).glob("labelsTr/*")]
    volumes = [(sitk.GetArrayFromImage(label) == 1).sum() * np.prod(label.GetSpacing()) / 1000 for label in labels]
    assert stored["cohort"]["norms"]["LV"]["mean"]["volume"] == pytest.approx([np.log(volumes).mean()], abs=0.01)
    assert stored["cohort"]["presence"] == {"LV": 1, "LA": 1} and not stored["trials"]
    assert not Predictor(folder.parent).is_calibrated
