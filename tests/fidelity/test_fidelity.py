import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
import torch
from oracle import blobs
from scipy import ndimage

from octnnunet.fidelity import measure_fidelity
from octnnunet.imaging.resampling import fit_smaller, resize
from octnnunet.octree import Octree


def dice(a, b):
    return 2 * (a & b).sum() / (a.sum() + b.sum())


def test_one_scan_against_restoring_it_by_hand(raw, tmp_path):
    files = raw / "imagesTr" / "synthetic001_ED_0000.nii.gz", raw / "labelsTr" / "synthetic001_ED.nii.gz"
    result = measure_fidelity(image=files[0], label=files[1], footprints=[0.125, 1], output=tmp_path / "out")
    image, labels = (sitk.GetArrayFromImage(sitk.ReadImage(path)) for path in files)
    rows = result.per_case.query("label == '1'").set_index(["footprint", "method"])

    ids = (tree := Octree.from_dense(image, footprint=0.125)).leaf_ids()
    means = ndimage.mean(image, ids, np.arange(len(tree)))[ids]
    votes = np.argmax([np.bincount(ids[labels == value], minlength=len(tree)) for value in range(3)], 0)[ids]
    expected = [tree.tau, np.sqrt(np.mean((means - image) ** 2)), dice(labels == 1, votes == 1)]
    assert list(rows.loc[(0.125, "octree (raw)"), ["tau", "RMSE", "Dice"]]) == pytest.approx(expected)
    blocks = np.kron(labels[1::2, 1::2, 1::2], np.ones((2, 2, 2)))
    assert rows.loc[(0.125, "downsampled (nearest)"), "Dice"] == pytest.approx(dice(labels == 1, blocks == 1))
    assert (rows.loc[1, "RMSE"] == 0).all() and (rows.loc[1, "BorderDice"] == 1).all()
    assert "No difference can be shown with 1 patient" in result.verdict[-1]


def test_a_dataset_gets_paired_tests_by_patient_and_its_figures(raw, folders):
    result = measure_fidelity(1, footprints=[0.2])
    tests, folder = pd.read_csv(result.report.with_name("pairwise.csv")), result.report.parent
    assert len(tests) == 3 * 6 and tests["p_wilcoxon"].min() == 2 / 2**6
    errors = result.means.set_index("method")["RMSE"]
    assert result.unit == "HU" and errors["octree (raw)"] < errors["octree (windowed)"]
    assert pd.read_csv(folder / "tau_curve.csv").groupby(["case", "method"])["tau"].is_monotonic_decreasing.all()
    assert {path.stem for path in folder.glob("*.svg")} == {"box_plots", "tau_curve", "leaves"}
    assert "synthetic" in result.report.read_text(encoding="utf-8") and not folders.preprocessed.exists()


def test_fitting_undoes_a_cubic_enlargement():
    small = torch.from_numpy(blobs((5, 6, 7), 0).clip(-2, 2))
    torch.testing.assert_close(
        fit_smaller(resize(small, (5, 13, 16), cubic=True), small.shape), small, atol=1e-4, rtol=0
    )
