"""nnU-Net's normalisation schemes, against their definitions in float64."""

import json

import numpy as np
import pytest
import SimpleITK as sitk

from octnnunet.data.dataset import load_dataset
from octnnunet.data.identity import CaseDigests
from octnnunet.errors import InputError
from octnnunet.imaging.scans import read_scan
from octnnunet.planning.fingerprint import take_fingerprint
from octnnunet.transform.scans import preprocess_scan

SIDE = 16
LABELLED = np.s_[6:10, 6:10, 6:10]


def within(margin):
    mask = np.zeros((SIDE,) * 3, bool)
    mask[(slice(margin, SIDE - margin),) * 3] = True
    return mask


def head(margin, seed=0):
    """Values from 50 to 200 within a margin of zeros, and a zero voxel inside."""
    values = np.random.default_rng(seed).uniform(50, 200, (SIDE,) * 3) * within(margin)
    values[5, 5, 5] = 0
    return values


def zscored(values, mask):
    return (values - values[mask].mean()) / values[mask].std() * mask


@pytest.fixture
def prepare(folders):
    """Takes the fingerprint of cases, each a list of channels. Returns it with the first case as networks get it."""

    def write_and_read(names, cases):
        root = folders.raw / "Dataset001_Heads"
        for folder in "imagesTr", "labelsTr":
            (root / folder).mkdir(parents=True)
        fields = {"modality": dict(enumerate(names)), "labels": {"background": 0, "lesion": 1}}
        (root / "dataset.json").write_text(json.dumps(fields))
        labels = np.zeros((SIDE,) * 3, np.uint8)
        labels[LABELLED] = 1
        for number, channels in enumerate(cases):
            sitk.WriteImage(sitk.GetImageFromArray(labels), root / "labelsTr" / f"head{number}.nrrd")
            for index, channel in enumerate(channels):
                image = sitk.GetImageFromArray(channel.astype(np.float32))
                sitk.WriteImage(image, root / "imagesTr" / f"head{number}_{index:04}.nrrd")
        dataset = load_dataset(1, folders)
        fingerprint = take_fingerprint(CaseDigests(dataset), 1)
        return fingerprint, preprocess_scan(read_scan(dataset.cases["head0"].images), fingerprint.preprocessing)

    return write_and_read


def test_each_name_has_its_scheme(prepare):
    values = head(0) + 20
    _, volume = prepare(["Rescale_to_0_1", "rgb_to_0_1", "noNorm", "zscore", "T2"], [[values] * 5])
    plain = zscored(values, within(0))
    expected = [(values - 20) / (values.max() - 20), values / 255, values, plain, plain]
    np.testing.assert_allclose(volume, expected, atol=2e-3)


def test_skull_stripped_scans_are_zscored_within_the_mask_of_all_channels(prepare):
    channels = [head(3), within(6) * 1.0, head(3)]
    _, volume = prepare(["T1", "prior", "rescale_to_0_1"], [channels])
    expected = [zscored(channels[0], within(3)), zscored(channels[1], within(3)), channels[2] / channels[2].max()]
    np.testing.assert_allclose(volume, expected, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize(("margins", "masked"), [([3, 0, 0], False), ([0, 3, 3], True), ([1, 1, 0], True)])
def test_the_median_scan_decides_for_all(prepare, margins, masked):
    """A margin of 1 leaves 67% of the voxels."""
    cases = [head(margin, seed) for seed, margin in enumerate(margins)]
    fingerprint, volume = prepare(["T1"], [[values] for values in cases])
    expected = [zscored(values, within(margin * masked)) for values, margin in zip(cases, margins, strict=True)]
    np.testing.assert_allclose(volume[0], expected[0], atol=2e-3)
    assert fingerprint.foreground[0].mean == pytest.approx(np.mean([each[LABELLED] for each in expected]), abs=0.15)


def test_a_colour_beyond_255_is_refused(prepare):
    with pytest.raises(InputError, match="head0_0000.nrrd.*rgb_to_0_1 channel must lie within 0 to 255"):
        prepare(["rgb_to_0_1"], [[head(0) * 10]])
