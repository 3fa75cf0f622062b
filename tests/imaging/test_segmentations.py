import nrrd
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from dicom_files import save_enhanced, save_slice, save_slices

from octnnunet.data.description import Description
from octnnunet.data.labels import describe_labels, read_classes, read_placed, read_reference
from octnnunet.errors import InputError
from octnnunet.imaging import dicom_seg
from octnnunet.imaging.dicom.reading import phase_percentages
from octnnunet.imaging.dicom_seg import write_dicom_seg
from octnnunet.imaging.files import image_files
from octnnunet.imaging.formats import read_image
from octnnunet.imaging.geometry import Geometry
from octnnunet.imaging.scans import read_scan
from octnnunet.imaging.slicer import write_slicer

NAMES = {0: "background", 3: "LV", 7: "empty", 300: "Aorte é"}
DESCRIPTION = Description(channel_names={0: "CT"}, labels={name: value for value, name in NAMES.items()})


def labels(slices=(1, 3, 4), seed=0):
    """The scans hold these very values, so a mask is right where it equals its scan. No frame fills whole bytes."""
    voxels = np.random.default_rng(seed).choice([0, 3, 300], (7, 5, 7))
    voxels[np.setdiff1d(range(7), slices)] = 0
    return voxels


def mask_of(image):
    return Geometry.of(image).apply_to(sitk.Cast(image, sitk.sitkUInt16))


def save_series(folder, voxels, form="axial"):
    cosines = {"oblique": [0.6, 0.8, 0, 0, 0, -1], "reversed": [-1, 0, 0, 0, 1, 0]}.get(form)
    if form == "enhanced":
        save_enhanced(folder / "all.dcm", [voxels], [(0, index) for index in (3, 0, 6, 1, 5, 2, 4)], Modality="CT")
    elif form == "series for each slice":
        for index, plane in enumerate(voxels):
            save_slice(folder / str(index), plane, index, SeriesInstanceUID=f"1.2.{index}")
    elif cosines:
        normal = np.cross(cosines[:3], cosines[3:]) * (-1.5 if form == "reversed" else 1.5)
        for index, plane in enumerate(voxels):
            place = {"ImageOrientationPatient": cosines, "ImagePositionPatient": (9 + index * normal).round(3).tolist()}
            save_slice(folder / str(index), plane, **place)
    else:
        name = {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Zoë"}
        save_slices(folder, voxels, shift=0.9 * (form == "tilted"), **name)
    return folder


def as_others_save_it(path):
    header = pydicom.dcmread(path)
    header.remove_private_tags()
    header.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SpacingBetweenSlices = None
    header.save_as(path)


def check_frames_against_their_sources(path, folder):
    segmentation = pydicom.dcmread(path)
    sources = {header.SOPInstanceUID: header for header in map(pydicom.dcmread, folder.iterdir())}
    value_of = {item.SegmentNumber: DESCRIPTION.labels[item.SegmentLabel] for item in segmentation.SegmentSequence}
    for group, plane in zip(segmentation.PerFrameFunctionalGroupsSequence, segmentation.pixel_array, strict=True):
        [reference] = group.DerivationImageSequence[0].SourceImageSequence
        source = sources[reference.ReferencedSOPInstanceUID]
        if "ReferencedFrameNumber" in reference:
            index = reference.ReferencedFrameNumber - 1
            hu = source.pixel_array[index] - 10 * index
        else:
            hu = source.pixel_array / 2 - 1000
        assert (plane == (hu == value_of[group.SegmentIdentificationSequence[0].ReferencedSegmentNumber])).all()
    assert {item.SegmentAlgorithmType for item in segmentation.SegmentSequence} == {"AUTOMATIC"}
    assert (segmentation.StudyInstanceUID, segmentation.PatientName) == ("1.2", source.get("PatientName", ""))
    assert segmentation.SegmentSequence[0].SegmentedPropertyTypeCodeSequence[0].CodeValue == "87878005"
    return segmentation


@pytest.mark.parametrize("form", ["axial", "oblique", "reversed", "tilted", "enhanced", "series for each slice"])
def test_both_formats_lie_on_their_scan_and_come_back_whole(tmp_path, form):
    folder = save_series(tmp_path / "scan", labels(), form)
    scan = read_scan([folder])
    mask = mask_of(read_image(folder))
    write_dicom_seg(seg := tmp_path / "a.dcm", mask, NAMES, folder)
    write_slicer(slicer := tmp_path / "b.seg.nrrd", mask, NAMES)
    assert image_files(tmp_path) == {"a": seg, "b": slicer}
    assert check_frames_against_their_sources(seg, folder).pixel_array.sum() == np.count_nonzero(labels())

    expected = np.searchsorted(list(NAMES), scan.channels[0])
    sitk.WriteImage(mask, plain := tmp_path / "plain.nrrd")
    for path in seg, slicer:
        assert describe_labels([path], 1).labels == DESCRIPTION.labels
        assert describe_labels([plain, path], 1).labels == DESCRIPTION.labels
        np.testing.assert_array_equal(read_classes(path, scan, DESCRIPTION), expected)
        classes, place = read_placed(path, DESCRIPTION)
        np.testing.assert_array_equal(classes, expected)
        np.testing.assert_allclose(place.oriented.affine, scan.oriented.affine, atol=1e-3)
    as_others_save_it(seg)
    np.testing.assert_array_equal(read_classes(seg, scan, DESCRIPTION), expected)


def test_another_reader_finds_slicers_fields(tmp_path):
    mask = mask_of(read_image(save_series(tmp_path, labels(), "oblique")))
    write_slicer(path := tmp_path / "a.seg.nrrd", mask, NAMES)
    voxels, header = nrrd.read(str(path))
    np.testing.assert_array_equal(voxels.T, labels())
    np.testing.assert_allclose(header["space directions"][0], [0.3, 0.4, 0], atol=1e-6)
    assert (header["space"], header["Segment0_Extent"]) == ("left-posterior-superior", "0 6 0 4 0 6")
    assert (header["Segment1_Name"], header["Segment1_LabelValue"], header["Segment1_Layer"]) == ("empty", "7", "0")
    assert len({header[f"Segment{index}_Color"] for index in range(3)}) == 3
    assert "AUTOMATIC" in header["Segment2_Tags"]


@pytest.mark.parametrize("slices", [(), (2,), (0, 2, 6)])
def test_slices_that_a_seg_leaves_out_are_background(tmp_path, slices):
    for name, voxels in ("reference", labels(slices)), ("prediction", labels((3, 4))):
        folder = save_series(tmp_path / name, voxels)
        write_dicom_seg(tmp_path / f"{name}.dcm", mask_of(read_image(folder)), NAMES, folder)
        as_others_save_it(tmp_path / f"{name}.dcm")
    classes = read_classes(tmp_path / "reference.dcm", read_scan([folder]), DESCRIPTION)
    np.testing.assert_array_equal(np.take(list(NAMES), classes), labels(slices))
    truth, place = read_reference(tmp_path / "reference.dcm", tmp_path / "prediction.dcm", DESCRIPTION)
    predicted = read_classes(tmp_path / "prediction.dcm", place, DESCRIPTION)
    assert list(map(np.count_nonzero, (truth, predicted))) == [np.count_nonzero(labels(s)) for s in (slices, (3, 4))]


def test_a_phase_refers_to_its_own_frames(tmp_path):
    folder = tmp_path / "scan"
    order = [(phase, index) for index in range(7) for phase in (0, 1)]
    save_enhanced(folder / "all.dcm", [labels(), labels(seed=1)], order)
    cine = read_image(folder, cine=True)
    write_dicom_seg(tmp_path / "a.dcm", mask_of(cine[:, :, :, 1]), NAMES, folder, phase=1)
    check_frames_against_their_sources(tmp_path / "a.dcm", folder)
    assert phase_percentages(Geometry.of(cine)) is None
    with pytest.raises(InputError, match="several cardiac phases"):
        write_dicom_seg(tmp_path / "a.dcm", mask_of(cine), NAMES, folder)
    for percent in 70, 35:
        save_slices(tmp_path / "ct", labels(), prefix=str(percent), NominalPercentageOfCardiacPhase=percent)
    assert phase_percentages(Geometry.of(read_image(tmp_path / "ct", cine=True))) == [35, 70]


@pytest.mark.parametrize("kind", ["LABELMAP", "FRACTIONAL", "overlapping"])
def test_the_other_kinds_of_seg_are_read(tmp_path, kind):
    folder = save_series(tmp_path / "scan", labels())
    sources, _ = dicom_seg._as_sources([pydicom.dcmread(folder / str(-index)) for index in range(7)])
    channels = np.stack([labels() == 3, labels() >= (3 if kind == "overlapping" else 300)], axis=-1)
    pixels = np.where(channels, 0.8, 0.1) if kind == "FRACTIONAL" else channels
    segments = [dicom_seg._describe(1, "lv"), dicom_seg._describe(2, "Aorte é")]
    arguments = [sources, pixels, kind.replace("overlapping", "BINARY"), segments, "1.3", 1, "1.4", 1, *"abcd"]
    dicom_seg.hd.seg.Segmentation(*arguments, content_label="A").save_as(path := tmp_path / "a.dcm")
    if kind == "overlapping":
        with pytest.raises(InputError, match="overlaps"):
            read_classes(path, read_scan([folder]), DESCRIPTION)
    else:
        classes = read_classes(path, read_scan([folder]), DESCRIPTION)
        np.testing.assert_array_equal(np.take(list(NAMES), classes), labels())


def test_what_cannot_be_done_is_explained(tmp_path, monkeypatch):
    folder = save_series(tmp_path / "scan", labels())
    mask = mask_of(read_image(folder))
    write_dicom_seg(path := tmp_path / "a.dcm", mask, NAMES, folder)
    whole = path.read_bytes()
    for length in range(400, len(whole) - 2, len(whole) // 12):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match="a.dcm cannot be read"):
            read_placed(path, DESCRIPTION)
    with pytest.raises(InputError, match="is not DICOM"):
        write_dicom_seg(path, mask, NAMES, tmp_path / "a.nii.gz")
    with pytest.raises(InputError, match="not on the same grid"):
        write_dicom_seg(path, mask[1:], NAMES, folder)
    monkeypatch.setattr(dicom_seg, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install 'octnnunet\[dicom-seg\]'"):
        write_dicom_seg(path, mask, NAMES, folder)
