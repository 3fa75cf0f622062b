import gzip
import shutil
import struct

import numpy as np
import pytest
import SimpleITK as sitk
from scans import write_segments, write_series
from scipy.spatial.transform import Rotation

from octnnunet.data.description import Description
from octnnunet.data.labels import describe_labels, read_classes
from octnnunet.errors import InputError
from octnnunet.imaging.files import find_images
from octnnunet.imaging.scans import read_scan

VOXELS = np.random.default_rng(0).integers(-1000, 1000, (7, 20, 22)).astype(np.int16)
CLASSES = np.pad(np.random.default_rng(0).integers(0, 3, (4, 9, 9)), [(1, 2), (5, 6), (3, 10)]).astype(np.uint8)
HEART = Description(channel_names={0: "CT"}, labels={"background": 0, "LV": 205, "LA": 420})


def placed(voxels=VOXELS, turn=(0.2, 0.1, -0.3)):
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing((0.7, 0.8, 2.5))
    image.SetOrigin((-100, 20.5, 300))
    image.SetDirection(Rotation.from_rotvec(turn).as_matrix().ravel())
    return image


def saved(image, path, compress=False):
    sitk.WriteImage(image, path, compress)
    return path


def patched(path, offset, form, *values):
    content = bytearray(path.read_bytes())
    struct.pack_into(form, content, offset, *values)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("ending", [".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd"])
@pytest.mark.parametrize("compress", [False, True])
def test_each_format_reads_in_any_case_and_is_refused_when_cut_short(tmp_path, ending, compress):
    path = saved(placed(), tmp_path / f"a{ending}", compress)
    path = path.rename(tmp_path / f"Zoë 1.5{ending.title()}")
    np.testing.assert_array_equal(read_scan([path]).channels[0], VOXELS)
    data = max(tmp_path.iterdir(), key=lambda each: each.stat().st_size)
    data.write_bytes(data.read_bytes()[:-300])
    with pytest.raises(InputError, match="Zoë 1.5.*(before its last voxel|expected|ended before)"):
        read_scan([path])


@pytest.mark.parametrize("ending", [".nii.gz", ".nrrd", ".mha"])
def test_a_damaged_compressed_stream_is_refused(tmp_path, ending):
    path = saved(placed(), tmp_path / f"a{ending}", True)
    with pytest.raises(InputError, match="cannot be read"):
        read_scan([patched(path, path.stat().st_size - 999, "H", 12345)])


def test_a_compressed_nifti_is_not_mistaken_for_its_neighbour(tmp_path):
    saved(placed() * 2, tmp_path / "a.nii")
    np.testing.assert_array_equal(read_scan([saved(placed(), tmp_path / "a.nii.gz")]).channels[0], VOXELS)


def without_qform(path):
    return patched(path, 252, "h", 0)


def gzipped(path):
    path.write_bytes(gzip.compress(path.read_bytes()))
    return path


def sheared():
    (image := placed()).SetDirection([1, 0, 0, 0, 1, 0.96, 0, 0, 0.28])
    return image


@pytest.mark.parametrize(
    "make, cause",
    [
        (lambda at: saved(placed(np.where(VOXELS > 990, np.nan, VOXELS)), at / "a.nii"), "NaN"),
        (lambda at: saved(placed(np.where(VOXELS > 990, np.inf, VOXELS).astype("f4")), at / "a.nii.gz"), "NaN"),
        (lambda at: saved(placed()[:, :, :1], at / "a.nrrd"), "2D image"),
        (lambda at: saved(sitk.Compose([placed()] * 3), at / "a.nrrd"), "3 components"),
        (lambda at: saved(sitk.JoinSeries([placed()] * 2), at / "a.nii"), "only prediction takes 4D.*p1_ED"),
        (lambda at: saved(sheared(), at / "a.mha"), "sheared by more than 60°"),
        (lambda at: patched(saved(placed(), at / "a.nii"), 304, "f", 1.5), "pixdim.*sform"),
        (lambda at: patched(without_qform(saved(placed(), at / "a.nii")), 304, "f", 1.5), "pixdim.*sform"),
        (lambda at: patched(saved(placed(), at / "a.nrrd"), 0, "4s", b"text"), "not in the format that its name says"),
        (lambda at: patched(saved(placed(), at / "a.mha"), 27, "c", b"?"), "damaged"),
        (lambda at: patched(saved(placed(), at / "a.nii"), 42, "3h", 30000, 30000, 30000), "above the limit"),
        (lambda at: gzipped(patched(saved(placed(), at / "a.nii"), 42, "3h", 999, 999, 999)), "before its last voxel"),
        (lambda at: gzipped(patched(saved(placed(), at / "a.nii"), 46, "h", 8)), "before its last voxel"),
        (lambda at: patched(saved(placed(), at / "a.nii"), 70, "h", 3), "type of voxel"),
        (lambda at: patched(saved(placed(), at / "a.nii"), 70, "h", 1536), "type of voxel"),
        (lambda at: patched(saved(placed(), at / "a.nii"), 70, "h", 128), "3 components"),
        (lambda at: patched(saved(placed(), at / "a.nii"), 80, "f", 0), "spacing.*not valid"),
        (lambda at: shutil.copy(saved(placed(), at / "b.nii"), at / "a.nii\udcff.nii"), "not valid UTF-8"),
    ],
)
def test_what_is_no_usable_scan_is_named(tmp_path, make, cause):
    with pytest.raises(InputError, match=f"/a\\..*{cause}"):
        read_scan([make(tmp_path)])


@pytest.mark.parametrize("turn", [(0.2, 0.1, -0.3), (0, 0, np.pi / 4)])
def test_rounding_between_image_and_label_is_tolerated_and_an_offset_is_not(tmp_path, turn):
    scan = read_scan([saved(placed(turn=turn), tmp_path / "image.nrrd")])
    expected = read_scan([saved(placed(CLASSES, turn), tmp_path / "plain.nrrd")]).channels[0]
    for error in (-1e-4, 1e-4):
        label = placed(np.array([0, 204.9999, 420.0001], np.float32)[CLASSES], np.add(turn, [0, 0, error]))
        path = saved(sitk.DICOMOrient(label, "IRA"), tmp_path / "label.nii.gz")
        np.testing.assert_array_equal(read_classes(path, scan, HEART), expected)
    label.SetOrigin((-100, 20.9, 300))
    with pytest.raises(InputError, match="label.nii.gz is not on the same grid.*origin"):
        read_classes(saved(label, path), scan, HEART)


def test_a_dicom_series_is_its_image(tmp_path):
    write_series(placed(), tmp_path / "scans" / "patient" / "study" / "series")
    (tmp_path / "scans" / "patient" / "study" / "series" / "notes.txt").write_text("not DICOM")
    [folder] = find_images(tmp_path / "scans", [], dicom=True).values()
    scan, expected = read_scan([folder]), read_scan([saved(placed(), tmp_path / "a.nrrd")])
    np.testing.assert_array_equal(scan.channels, expected.channels)
    np.testing.assert_allclose(scan.original.corners(), expected.original.corners(), atol=1e-3)


@pytest.mark.parametrize(
    "damage, cause",
    [
        (lambda files: files[3].unlink(), "may be missing"),
        (lambda files: shutil.copy(files[3], files[3].with_name("copy")), "share a position"),
        (lambda files: write_series(placed(), files[0].parent, uid="1.2.9"), "several series"),
        (lambda files: write_series(placed(), files[0].parent, position=lambda k, at: at + [0, k % 2, 0]), "off the"),
        (lambda files: files[-1].write_bytes(files[-1].read_bytes()[:300]), "damaged"),
        (lambda files: files[2].write_bytes(files[2].read_bytes()[:-300]), "damaged"),
    ],
)
def test_a_broken_dicom_series_is_refused(tmp_path, damage, cause):
    damage(write_series(placed(), tmp_path / "series"))
    with pytest.raises(InputError, match=f"series cannot be read.*{cause}"):
        read_scan([tmp_path / "series"])


@pytest.mark.parametrize("layered, crop", [(False, False), (True, False), (False, True), (True, True)])
def test_slicer_segments_go_by_their_names(tmp_path, layered, crop):
    scan, path = read_scan([saved(placed(), tmp_path / "image.nrrd")]), tmp_path / "a.seg.nrrd"
    write_segments(path, placed(), {"la": CLASSES == 2, "LV": CLASSES == 1}, layered, crop)
    np.testing.assert_array_equal(read_classes(path, scan, HEART), CLASSES)
    assert describe_labels([path], 1).labels == {"background": 0, "LV": 1, "la": 2}
    with pytest.raises(InputError, match="segment 'aorta'"):
        read_classes(write_segments(path, placed(), {"aorta": CLASSES == 2}), scan, HEART)
    with pytest.raises(InputError, match="overlaps"):
        read_classes(write_segments(path, placed(), {"LA": CLASSES > 0, "LV": CLASSES == 1}, True), scan, HEART)
