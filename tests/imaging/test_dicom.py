import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from dicom_files import COLUMN_MM, ROW_MM, SLICE_MM, position, save, save_enhanced, save_slice, save_slices
from pydicom import uid
from pydicom.data import get_testdata_file

from octnnunet.errors import InputError
from octnnunet.imaging.dicom.pixels import stored_pixels
from octnnunet.imaging.finding import scans_at
from octnnunet.imaging.formats import read_image, write_image
from octnnunet.imaging.matching import on_grid
from octnnunet.imaging.scans import read_scan

PHASES = np.random.default_rng(0).integers(-1000, 1000, (2, 5, 8, 10))
HU = PHASES[0]
IN_ORDER = [(0, index) for index in range(5)]
CORONAL = [1, 0, 0, 0, 0, -1]
OTHER = {"SeriesInstanceUID": "1.2.9"}


def assert_holds(path, voxels):
    image = read_image(path, cine=True)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(image), voxels)
    assert image.GetSpacing()[:3] == pytest.approx((COLUMN_MM, ROW_MM, SLICE_MM))
    assert image.GetOrigin()[:3] == tuple(position(0))


@pytest.mark.parametrize("compress", [False, True])
def test_enhanced_frames_are_sorted_and_rescaled_one_by_one(tmp_path, compress):
    path = save_enhanced(tmp_path / "ct", PHASES, [(0, index) for index in (3, 0, 4, 1, 2)], compress=compress)
    assert_holds(path, HU)
    assert_holds(tmp_path, HU)
    save_enhanced(path, PHASES, [(phase, index) for index in range(5) for phase in (1, 0)], compress=compress)
    assert_holds(path, PHASES)


@pytest.mark.parametrize(
    "order, cause",
    [
        (IN_ORDER[:2] + IN_ORDER[3:], "frame 2 of ct.dcm and frame 3 of ct.dcm.*slice 3 of 5 may be missing"),
        (IN_ORDER + [(1, index) for index in range(4)], "slice 5.*1 of 2 cardiac phases"),
        (IN_ORDER * 2, "share a position"),
    ],
)
def test_a_missing_or_repeated_frame_is_named(tmp_path, order, cause):
    with pytest.raises(InputError, match=cause):
        read_image(save_enhanced(tmp_path / "ct.dcm", PHASES, order), cine=True)


@pytest.mark.parametrize("name", ["RLE", "jp2klossless", "jpeg_ls_lossless", "bigendian", "implicit"])
def test_each_encoding_gives_the_same_pixels(name):
    plain, encoded = (get_testdata_file(f"MR_small{suffix}.dcm", download=False) for suffix in ("", f"_{name}"))
    expected = sitk.GetArrayFromImage(sitk.ReadImage(plain))
    np.testing.assert_array_equal(stored_pixels(pydicom.dcmread(encoded)), expected)


def test_what_lies_beside_the_slices_is_passed_over(tmp_path):
    save_slices(tmp_path, HU, compress=True)
    save(tmp_path / "report", SOPClassUID=uid.XRayRadiationDoseSRStorage, **OTHER)
    save(tmp_path / "contours.dcm", SOPClassUID=uid.RTStructureSetStorage, **OTHER)
    save(tmp_path / "vendor", SOPClassUID="1.3.12.2.1107.5.9.1", **OTHER)
    save(tmp_path / "screenshot", HU[0], SOPClassUID=uid.SecondaryCaptureImageStorage)
    save_slices(tmp_path, HU[:2], "dose", SOPClassUID=uid.RTDoseStorage, **OTHER)
    save_slice(tmp_path / "topogram", HU[0], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    save_slice(tmp_path / "key_image", HU[0], ImageOrientationPatient=CORONAL)
    save_slices(tmp_path, HU[:3, :4], "survey", SeriesDescription="3-pl Localizer", SeriesInstanceUID="1.2.8")
    for number in range(2):
        save_slice(tmp_path / f"bolus{number}", HU[0], 2, **OTHER)
    assert_holds(tmp_path, HU)


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"ImagePositionPatient": None}, "last lacks its position"),
        ({"PixelSpacing": [1, 1]}, "last differs from the other slices"),
    ],
)
def test_an_odd_last_slice_is_not_dropped(tmp_path, change, cause):
    save_slices(tmp_path, HU[:4])
    save_slice(tmp_path / "last", HU[4], 4, **change)
    with pytest.raises(InputError, match=cause):
        read_image(tmp_path)


@pytest.mark.parametrize(
    "marks",
    [
        lambda phase, index: {"NominalPercentageOfCardiacPhase": 40 * phase},
        lambda phase, index: {"TemporalPositionIdentifier": 9 + phase},
        lambda phase, index: {
            "SeriesDescription": f"CTA 0.6 {5 + 35 * phase} %",
            "SeriesInstanceUID": f"1.{9 - phase}",
        },
        lambda phase, index: {"TriggerTime": 90 * phase + 7 * index, "SeriesInstanceUID": f"1.{index}"},
    ],
)
def test_cardiac_phases_become_a_cine(tmp_path, marks):
    for phase, index in np.ndindex(2, 5):
        save_slice(tmp_path / f"{1 - phase}{index}", PHASES[phase, index], index, **marks(phase, index))
    assert_holds(tmp_path, PHASES)
    with pytest.raises(InputError, match="only prediction takes 4D"):
        read_image(tmp_path)


@pytest.mark.parametrize(
    "other", [{"ConvolutionKernel": "sharp"}, {"PatientID": "2"}, {"TriggerTime": 0, "SeriesDescription": "ASiR-V 70%"}]
)
def test_other_scans_are_not_taken_for_phases(tmp_path, other):
    save_slices(tmp_path, HU, "a", TriggerTime=0, SeriesDescription="ASiR-V 40%")
    save_slices(tmp_path, HU, "b", **{"TriggerTime": 300} | OTHER | other)
    with pytest.raises(InputError, match="several series"):
        read_image(tmp_path, cine=True)


@pytest.mark.parametrize("enhanced", [False, True])
def test_a_tilted_scan_and_its_mask_lie_where_each_slice_says(tmp_path, enhanced):
    shift = -1.2  # a pixel and a half
    if enhanced:
        save_enhanced(tmp_path / "ct/ct.dcm", PHASES, IN_ORDER, shift)
    else:
        save_slices(tmp_path / "ct", HU, shift=shift)
    scan = read_scan([tmp_path / "ct"])
    is_marked = HU > 900
    true_points = [np.add(position(z, shift), [x * COLUMN_MM, y * ROW_MM, 0]) for z, y, x in np.argwhere(is_marked)]

    write_image(tmp_path / "mask.nii.gz", scan.as_stored((scan.channels[0] > 900).astype(np.uint8)))
    in_itk = sitk.ReadImage(tmp_path / "mask.nii.gz")
    indices = np.argwhere(sitk.GetArrayFromImage(in_itk))[:, ::-1]
    itk_points = [in_itk.TransformIndexToPhysicalPoint(index) for index in indices.tolist()]
    nibabel_points = nibabel.affines.apply_affine(nibabel.load(tmp_path / "mask.nii.gz").affine, indices) * [-1, -1, 1]
    for points in itk_points, nibabel_points:
        np.testing.assert_allclose(points, true_points, atol=ROW_MM / 2 + 1e-4)
    assert np.prod(in_itk.GetSpacing()) == pytest.approx(ROW_MM * COLUMN_MM * SLICE_MM)

    drawn = sitk.GetImageFromArray(is_marked.astype(np.uint8))  # on the squarely stacked slices, as ITK shows them
    drawn.SetOrigin(position(0))
    drawn.SetSpacing((COLUMN_MM, ROW_MM, np.hypot(SLICE_MM, shift)))
    for labels in drawn, in_itk:
        np.testing.assert_array_equal(on_grid(labels, tmp_path, scan), scan.channels[0] > 900)


def test_which_files_and_folders_are_scans(tmp_path):
    first = save_enhanced(tmp_path / "files/p1.dcm", PHASES, IN_ORDER)
    assert scans_at(first, []) == {"p1": first}
    assert scans_at(first.parent, []) == {"files": first.parent}
    second = save_enhanced(tmp_path / "files/p2.DCM", PHASES, IN_ORDER, StudyInstanceUID="1.3")
    assert scans_at(first.parent, []) == {"p1": first, "p2": second}

    study = tmp_path / "study"
    save_slices(study / "ct", HU[:2])
    for report in study / "report", study / "dose/report":
        save(report, SOPClassUID=uid.XRayRadiationDoseSRStorage)
    save(study / "lacking/report", SOPClassUID=uid.XRayRadiationDoseSRStorage, StudyInstanceUID="1.3")
    assert list(scans_at(study, [])) == ["ct", "lacking"]
    with pytest.raises(InputError, match="lacking cannot be read: it holds no scan"):
        read_image(study / "lacking")


def test_a_file_that_is_cut_anywhere_is_refused(tmp_path):
    last = save_slices(tmp_path, HU[:3])[-1]
    whole = last.read_bytes()
    for length in range(133, len(whole), 13):
        last.write_bytes(whole[:length])
        with pytest.raises(InputError, match="-2 is damaged"):
            read_image(tmp_path)
