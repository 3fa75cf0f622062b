"""Scans and labels in other forms than one plain file each."""

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from dicom_files import COLUMN_MM, ROW_MM, SLICE_MM, position, save_enhanced
from scans import write_segments

from octnnunet.data.dataset import load_dataset
from octnnunet.data.importing import import_dataset
from octnnunet.errors import InputError

HU = np.random.default_rng(0).integers(-1000, 400, (5, 8, 10)).astype(np.int16)
CLASSES = np.random.default_rng(1).integers(0, 3, HU.shape).astype(np.uint8)
LV, LA = CLASSES == 1, CLASSES == 2
NAMES = {"LV": 1, "left atrium": 2}


def placed(voxels):
    image = sitk.GetImageFromArray(voxels.astype(np.int16))
    image.SetSpacing((COLUMN_MM, ROW_MM, SLICE_MM))
    image.SetOrigin(position(0))
    return image


def save(folder, files):
    for name, voxels in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        sitk.WriteImage(placed(voxels), folder / name)


@pytest.fixture
def run(folders, tmp_path):
    """Imports `scans` and `masks`, and returns the dataset's labels and the files of p1."""
    for name in ("scans", "masks"):
        (tmp_path / name).mkdir()

    def run(label_names=NAMES):
        options = {"images": tmp_path / "scans", "labels": tmp_path / "masks", "label_names": label_names}
        dataset = load_dataset(import_dataset("Mine", channels=["CT"], **options).name, folders)
        return dataset.description.labels, dataset.cases["p1"]

    return run


def voxels(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


@pytest.mark.parametrize(
    "files",
    [
        {"p1/LV.nii.gz": LV, "p1/left atrium.nrrd": LA * 255},
        {"p1/segmentations/lv.nii": LV, "p1/segmentations/Left_Atrium.nii": LA, "p1/segmentations/heart.nii": LV | LA},
        {"p1_LV_mask.nii": LV, "p1_left_atrium_mask.nii": LA * 2},
        {"LV/p1.nii": LV, "left-atrium/p1.nii": LA},
        {"p1/mask_LV.nii": LV, "p1/p1.left_atrium.nii": LA},
        {"p1/label.nii": CLASSES},
        {"p1.nii": CLASSES, "old/p1.nii": LA},
    ],
)
def test_a_mask_for_each_structure(run, tmp_path, files):
    save(tmp_path / "scans", {"p1_0000.nii": HU, "p10_0000.nii": HU})
    save(tmp_path / "masks", files | {"p10.nii": LV})
    np.testing.assert_array_equal(voxels(run()[1].label), CLASSES)


def test_masks_name_the_structures(run, tmp_path):
    save(tmp_path, {"scans/p1_image.nii": HU, "masks/p1/LV.nii": LV, "masks/p1/LA.nii": LA})
    labels, case = run(None)
    assert labels == {"background": 0, "LA": 1, "LV": 2}
    np.testing.assert_array_equal(voxels(case.label), LA + 2 * LV)


@pytest.mark.parametrize(
    "files, cause",
    [
        ({"LA.nii": LA}, "none of left atrium"),
        ({"left_atrium.nii": LA | LV}, "left_atrium.nii overlaps .*LV.nii"),
        ({"left_atrium.nii": CLASSES}, "left_atrium.nii.*from 1 to 2"),
        ({"left_atrium.nii": LA, "lv.mha": LV}, "are both"),
        ({"left_atrium.nii": LA, "mask.nii": LV | LA}, "mask.nii lies among"),
    ],
)
def test_doubtful_masks_are_refused(run, tmp_path, files, cause):
    save(tmp_path, {"scans/p1.nii": HU})
    save(tmp_path / "masks/p1", {"LV.nii": LV} | files)
    with pytest.raises(InputError, match=cause):
        run()


@pytest.mark.parametrize("name, layered", [("p1.nrrd", False), ("p1.nrrd", True), ("p1.nhdr", True), ("p1.mha", False)])
def test_slicer_segments_under_any_name_and_a_multiframe_file(run, tmp_path, name, layered):
    save_enhanced(tmp_path / "scans/p1.dcm", [HU], [(0, index) for index in range(5)])
    write_segments(tmp_path / "masks" / name, placed(HU), {"left atrium": LA, "LV": LV}, layered)
    _, case = run()
    np.testing.assert_array_equal(voxels(case.label), CLASSES)
    np.testing.assert_array_equal(voxels(case.images[0]), HU)


@pytest.mark.parametrize("kind, name", [(nibabel.Nifti2Image, "p1.nii.gz"), (nibabel.Nifti1Image, "p1.nii")])
def test_an_imported_case_opens_in_itk_and_lies_as_before_in_nibabel(run, tmp_path, kind, name):
    sform = nibabel.affines.from_matvec(np.eye(3), [0, 0, 30])
    for folder, content in ("scans", HU), ("masks", CLASSES):
        image = kind(content.T, sform)
        image.header.set_qform(np.eye(4), 1)
        nibabel.save(image, tmp_path / folder / name)
    _, case = run()
    for path in case.images[0], case.label:
        assert sitk.ReadImage(path).GetOrigin() == (0, 0, 0)
        np.testing.assert_array_equal(nibabel.load(path).affine, sform)


def test_stored_values_are_not_imported_as_ct(run, tmp_path):
    stored = np.where(LV, -2000, np.where(LA, 1060, 20) + HU // 50)
    save(tmp_path, {"scans/p1.nii": stored, "masks/p1.nii": CLASSES})
    with pytest.raises(InputError, match="p1.nii cannot be CT in HU"):
        run()
