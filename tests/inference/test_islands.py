import json

import numpy as np
import pytest
import SimpleITK as sitk
from conftest import CARDIAC

from octnnunet.inference import predict
from octnnunet.inference.models import islands
from octnnunet.inference.segmenting import predictor
from octnnunet.inference.segmenting.voting import segment_scan
from octnnunet.training import train, validation


@pytest.mark.parametrize("seed", range(5))
def test_the_largest_piece_is_the_one_that_itk_finds(seed):
    rng = np.random.default_rng(seed)
    classes = rng.choice(4, (9, 14, 11), p=[0.7, 0.1, 0.1, 0.1]).astype(np.uint8)
    expected = classes.copy()
    for index in (1, 3):
        pieces = sitk.ConnectedComponent(sitk.GetImageFromArray(np.uint8(classes == index)), True)
        expected[sitk.GetArrayFromImage(sitk.RelabelComponent(pieces)) > 1] = 0
    islands.drop_islands(classes, [1, 3, 7])
    np.testing.assert_array_equal(classes, expected)


def test_a_class_is_whole_only_if_it_is_in_enough_cases_and_in_all():
    cases = np.zeros((islands.MIN_CASES, 20, 20, 20), np.uint8)
    cases[:, :6, :6, :6], cases[:, 10:14, :6, :6], cases[1:, :6, 10:14, :6] = 1, 2, 3
    cases[:, -1, -1, -1] = 1  # a stray voxel
    cases[4, 17:, :3, :3] = 2  # one patient's second lesion
    assert islands.whole_classes(cases, 5) == [1]


def test_new_scans_lose_islands_only_where_all_folds_agree_and_validation_shows_no_loss(tmp_path):
    folds = [tmp_path / name for name in ("0", "1", "old")]
    for fold, gains in zip(folds, ({1: 0.2, 2: 0.1, 3: 0.1}, {1: -0.1, 2: -0.3}), strict=False):
        fold.mkdir()
        (fold / islands.FILE).write_text(json.dumps({"dice_gains": gains}))
    assert [islands.validated_labels(folds[:count]) for count in (1, 2, 3)] == [[1, 2, 3], [1], []]


def test_validation_and_prediction_drop_a_stray_island(quick, monkeypatch, tmp_path):
    def with_island(models, scan, *_, **__):
        label = quick.raw / CARDIAC / "labelsTr" / scan.path.name.replace("_0000", "")
        classes = sitk.GetArrayFromImage(sitk.ReadImage(label))
        classes[:2, :2, :2] = 1
        return segment_scan(models, scan)._replace(classes=classes)

    monkeypatch.setattr(islands, "MIN_CASES", 2)
    for module in (predictor, validation):
        monkeypatch.setattr(module, "segment_scan", with_island)
    ((folder, summary),) = train(1, "downsampled", 0, epochs=1).items()
    assert summary.mean[1]["Dice"] == 1
    assert json.loads((folder / islands.FILE).read_bytes())["dice_gains"]["1"] > 0
    scan = min((quick.raw / CARDIAC / "imagesTr").iterdir())
    for keep in (False, True):
        (mask,) = predict(scan, tmp_path / f"{keep}.nrrd", 1, "downsampled", keep_islands=keep)
        assert sitk.ReadImage(mask)[0, 0, 0] == keep
