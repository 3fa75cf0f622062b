import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
import torch
import trimesh
from conftest import CARDIAC
from dicom_files import AXIAL, fields, save
from pydicom.uid import EnhancedCTImageStorage
from scans import write_series
from scipy.spatial.transform import Rotation

from octnnunet.errors import InputError
from octnnunet.imaging.geometry import Geometry
from octnnunet.imaging.scans import read_scan
from octnnunet.inference import predict
from octnnunet.inference.models.checkpoint import FINAL, load_checkpoint
from octnnunet.preprocessing import plan_and_preprocess
from octnnunet.training import train
from octnnunet.transform.probabilities import Probabilities
from octnnunet.transform.scans import preprocess_scan

RELEASED = Path(__file__).parents[1] / "released" / "3"


def voxels(path):
    return sitk.GetArrayFromImage(sitk.DICOMOrient(sitk.ReadImage(path), "LPS"))


@pytest.fixture
def case(trained, tmp_path):
    """A validation scan outside the dataset, and its prediction from training."""
    validated = min(trained.results.glob("*/*/fold_0/validation/*.nii.gz"))
    scan = trained.raw / CARDIAC / "imagesTr" / validated.name.replace(".nii", "_0000.nii")
    (tmp_path / "scans").mkdir()
    return shutil.copy(scan, tmp_path / "scans" / "new scan.nii.gz"), voxels(validated)


def test_prediction_needs_only_the_model_and_ignores_orientation(trained, case, tmp_path):
    scan, expected = case
    shutil.rmtree(trained.raw)
    shutil.rmtree(trained.preprocessed)
    sitk.WriteImage(sitk.DICOMOrient(sitk.ReadImage(scan), "ASR"), scan.with_name("turned_0000.mha"))
    written = predict(scan.parent, tmp_path / "masks", "Cardiac")
    assert [path.name for path in written] == ["new scan.nii.gz", "turned.mha"]
    for path in written:
        assert (voxels(path) != expected).mean() < 1e-4


@pytest.mark.parametrize("change", ["finer", "longer", "shorter"])
def test_other_spacings_and_fields_of_view_give_the_same_heart(case, tmp_path, change):
    scan, expected = case
    image = sitk.ReadImage(scan)
    changed = {
        "finer": sitk.Expand(image, [2, 2, 1], sitk.sitkNearestNeighbor),
        "longer": sitk.ZeroFluxNeumannPad(image, [0, 0, 6], [0, 0, 6]),  # needs a sliding window
        "shorter": image[:, :, 2:-3],
    }[change]
    sitk.WriteImage(changed, scan)
    mask = sitk.ReadImage(predict(scan, tmp_path / "mask.nii.gz", 1)[0])
    assert (mask.GetSize(), mask.GetOrigin()) == (changed.GetSize(), changed.GetOrigin())
    found = sitk.GetArrayFromImage(sitk.Resample(mask, image, sitk.Transform(), sitk.sitkNearestNeighbor)) == 1
    assert 2 * (found & (expected == 1)).sum() / (found.sum() + (expected == 1).sum()) > 0.85


def test_volumes_and_function_gather_over_calls_and_lose_nothing(trained, tmp_path):
    scans, masks = trained.raw / CARDIAC / "imagesTr", tmp_path / "masks"
    sizes = []
    for phase in ("ED", "ES"):
        assert not (masks / "function.csv").exists()
        [mask] = predict(scans / f"synthetic001_{phase}_0000.nii.gz", masks / f"=007_{phase}.nii.gz", 1)
        (shapes := sitk.LabelShapeStatisticsImageFilter()).Execute(sitk.ReadImage(mask))
        sizes += [shapes.GetPhysicalSize(value) / 1000 for value in (1, 2)]
    predict(scans / "synthetic001_ES_0000.nii.gz", mask, 1, overwrite=True)
    assert list(pd.read_csv(masks / "volumes.csv")["volume_ml"]) == pytest.approx(sizes)
    row, _atrium = pd.read_csv(masks / "function.csv").to_dict("records")
    assert (row["patient"], row["label"], row["ef"]) == ("'=007", "LV", pytest.approx(1 - sizes[2] / sizes[0]))
    (masks / "volumes.csv").write_text("my;own\n1;2\n")
    with pytest.raises(InputError, match="volumes.csv would be replaced"):
        predict(scans, masks, 1, overwrite=True)
    assert (masks / "volumes.csv").read_text() == "my;own\n1;2\n" and len(list(masks.glob("*.gz"))) == 2


def test_meshes_are_closed_and_lie_where_the_mask_does(case, tmp_path):
    image = sitk.ReadImage(case[0])
    image.SetDirection(Rotation.from_rotvec([0.1, 0.2, -0.1]).as_matrix().ravel())
    image.SetOrigin([-30, 100, 7])
    sitk.WriteImage(sitk.DICOMOrient(image, "ASR"), case[0])
    [mask] = predict(case[0], tmp_path / "out" / "heart.nrrd", 1, meshes=True)
    (shapes := sitk.LabelShapeStatisticsImageFilter()).Execute(sitk.ReadImage(mask))
    for value, name in ((1, "LV"), (2, "LA")):
        mesh = trimesh.load(tmp_path / "out" / f"heart.{value}_{name}.stl")
        assert mesh.is_watertight and mesh.volume == pytest.approx(shapes.GetPhysicalSize(value), rel=0.1)
        np.testing.assert_allclose(mesh.center_mass, shapes.GetCentroid(value), atol=1)


def test_the_ensemble_averages_the_folds_probabilities(quick, case, tmp_path):
    scan, single = case
    train(1, "octree", 1, epochs=2)
    models = [
        load_checkpoint(path, torch.device("cpu"))[1] for path in sorted(quick.results.glob(f"*/*/fold_*/{FINAL}"))
    ]
    volume = preprocess_scan(read_scan([scan]), models[0].plan.preprocessing)
    source = models[0].prepare_input(volume)
    findings = [model.segment_downsampled(source, exact=True) for model in models]
    mean = Probabilities.of(np.mean([finding.probabilities.dense() for finding in findings], 0))
    expected = models[0].restore_resolution(findings[0]._replace(probabilities=mean), source).dense().argmax(0)
    assert (expected != single).any()
    np.testing.assert_array_equal(
        voxels(predict(scan, tmp_path / "both.nrrd", 1, folds=[0, 1], device="cpu")[0]), expected
    )
    np.testing.assert_array_equal(voxels(predict(scan, tmp_path / "one.nrrd", 1, folds=[0], device="cpu")[0]), single)


def test_the_footprint_of_a_whole_octree_is_a_dial_for_the_same_weights(tmp_path):
    scan, expected = RELEASED / "scan.nii.gz", voxels(RELEASED / "mask.nii.gz")
    model = load_checkpoint(RELEASED / FINAL, torch.device("cpu"))[1]
    volume = preprocess_scan(read_scan([scan]), model.plan.preprocessing)
    for footprint in (0.1, 0.6, 1):
        model.network.set_footprint(footprint)
        assert 0.95 * footprint < model.network(volume[None]).grid.footprint <= footprint
    found = voxels(predict(scan, tmp_path / "mask.nrrd", model=RELEASED / FINAL, footprint=0.15)[0])
    assert 0 < (found != expected).sum() < 0.3 * (expected > 0).sum()


def test_a_footprint_that_no_tree_can_have_is_refused(tmp_path):
    scan = RELEASED / "scan.nii.gz"
    with pytest.raises(InputError, match="at least 0.00196, got 0.001"):  # one leaf for 8³ voxels
        predict(scan, tmp_path / "masks", model=RELEASED / FINAL, footprint=0.001)
    assert not (tmp_path / "masks").exists()
    assert predict(scan, tmp_path / "masks", model=RELEASED / FINAL, footprint=0.00196)


@pytest.mark.parametrize("angle", [0, 0.6])
def test_saved_probabilities_sum_to_one_and_agree_with_the_mask(case, tmp_path, angle):
    image = sitk.ReadImage(case[0])
    image.SetDirection(Rotation.from_rotvec([0, 0, angle]).as_matrix().ravel())
    sitk.WriteImage(image, case[0])
    [mask] = predict(case[0], tmp_path / "mask.nrrd", 1, footprint=0.03, save_probabilities=True, keep_islands=True)
    probabilities = np.load(tmp_path / "mask.npz")["probabilities"]
    np.testing.assert_allclose(probabilities.sum(0), 1, atol=1e-6)
    assert probabilities.min() >= 0
    np.testing.assert_array_equal(probabilities.argmax(0), sitk.GetArrayFromImage(sitk.ReadImage(mask)))


def test_only_an_octree_has_that_dial(quick, case, tmp_path):
    train(1, "downsampled", 0, epochs=1)
    with pytest.raises(InputError, match="Only an octree"):
        predict(case[0], tmp_path / "masks", 1, "downsampled", footprint=0.5)


def test_prediction_destroys_nothing(case, tmp_path):
    scan, _ = case
    with pytest.raises(InputError, match="would replace the scan"):
        predict(scan.parent, scan.parent, 1, overwrite=True)
    [mask] = predict(scan, tmp_path / "masks", 1)
    with pytest.raises(InputError, match="--overwrite"):
        predict(scan, tmp_path / "masks", 1, footprint=0.5)
    sitk.WriteImage(sitk.ReadImage(mask) * 0, mask)  # a user's correction
    with pytest.raises(InputError, match="--overwrite"):
        predict(scan, tmp_path / "masks", 1)
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="Found no image"):
        predict(tmp_path / "empty", tmp_path / "masks", 1)


def test_a_cine_is_predicted_frame_by_frame(trained, tmp_path):
    scans = [trained.raw / CARDIAC / "imagesTr" / f"synthetic002_{phase}_0000.nii.gz" for phase in ("ES", "ED")]
    cine = sitk.JoinSeries([sitk.DICOMOrient(sitk.ReadImage(scans[k]), "RAI") for k in (0, 1, 0)], 0, 0.04)
    sitk.WriteImage(cine, tmp_path / "beat.nii.gz")
    mask = sitk.ReadImage(predict(tmp_path / "beat.nii.gz", tmp_path / "out", 1)[0])
    assert Geometry.of(mask) == Geometry.of(sitk.ReadImage(tmp_path / "beat.nii.gz"))
    singles = [voxels(predict(scan, tmp_path / "singles", 1)[0]) for scan in scans]
    for frame, expected in enumerate(singles):
        np.testing.assert_array_equal(sitk.GetArrayFromImage(sitk.DICOMOrient(mask[:, :, :, frame])), expected)
    row, _atrium = pd.read_csv(tmp_path / "out" / "function.csv").to_dict("records")
    fraction = 1 - (singles[0] == 1).sum() / (singles[1] == 1).sum()
    assert (row["ef"], row["ed_frame"], row["es_frame"]) == (pytest.approx(fraction), 1, 0)
    assert list(pd.read_csv(tmp_path / "out" / "volumes.csv")["frame"]) == [0, 0, 1, 1, 2, 2]
    assert (tmp_path / "out" / "beat.volumes.png").exists()


def test_dicom_series_and_odd_names_give_the_same_mask(case, tmp_path):
    scan, expected = case
    write_series(sitk.ReadImage(scan), scan.with_name("Müller 1.2.3"))
    shutil.copy(scan, scan.with_name("Rene\u0301 v1.2.Nii.GZ"))
    written = predict(scan.parent, tmp_path / "masks", 1) + predict(scan.with_name("Müller 1.2.3"), tmp_path / "one", 1)
    assert sorted(path.name for path in written) == [*["Müller 1.2.3.nii.gz"] * 2, "René v1.2.nii.gz", scan.name]
    for path in written:
        np.testing.assert_array_equal(voxels(path), expected)


def test_a_strongly_oblique_scan_gives_the_same_heart(case, tmp_path):
    scan, expected = case
    image, axes = sitk.ReadImage(scan), Rotation.from_rotvec([0.45, -0.4, 0.4]).as_matrix()
    origin = 77.5 - axes @ np.full(3, 77.5)
    grid = [64] * 3, sitk.Transform(), sitk.sitkBSpline, origin, [2.5] * 3, axes.ravel(), -1000
    sitk.WriteImage(sitk.Resample(image, *grid), scan)
    mask = sitk.ReadImage(predict(scan, tmp_path / "mask.nii.gz", 1)[0])
    found = sitk.GetArrayFromImage(sitk.Resample(mask, image, sitk.Transform(), sitk.sitkNearestNeighbor))
    for value in (1, 2):
        assert (
            2 * ((found == value) & (expected == value)).sum() / ((found == value).sum() + (expected == value).sum())
            > 0.8
        )


def test_padding_is_air(case, tmp_path):
    masks = []
    for padding in (-1024, -2048, -3024):
        image = sitk.Expand(sitk.ReadImage(case[0]), [2, 2, 1], sitk.sitkNearestNeighbor)
        image[:15, :, :] = padding
        sitk.WriteImage(image, path := tmp_path / f"{padding}.mhd")
        masks.append(voxels(predict(path, tmp_path / "masks", 1)[0]))
    assert masks[0].any() and (masks[0] == masks[1]).all() and (masks[0] == masks[2]).all()


@pytest.mark.parametrize(
    "change, cause",
    [
        (lambda image: sitk.RescaleIntensity(image * 1.0, 0, 1), "cannot be CT"),
        (lambda image: sitk.RescaleIntensity(image, 0, 255), "cannot be CT"),
        (sitk.Normalize, "cannot be CT"),
        (lambda image: image + 1024, "cannot be CT"),
        (lambda image: sitk.ConstantPad(image + 1024, [2, 2, 0], [2, 2, 0], -2000), "cannot be CT in HU"),
        (lambda image: image - 1024, "cannot be CT in HU"),
        (lambda image: image * 0, "blank"),
    ],
)
def test_a_scan_of_another_modality_is_refused(case, tmp_path, change, cause):
    sitk.WriteImage(change(sitk.ReadImage(case[0])), case[0])
    with pytest.raises(InputError, match=f"new scan.nii.gz.*{cause}"):
        predict(case[0], tmp_path / "masks", 1)
    assert not (tmp_path / "masks").exists()


@pytest.mark.parametrize("factor", [0.001, 0.1, 10])
def test_a_scan_in_another_unit_is_refused(case, tmp_path, factor):
    image = sitk.ReadImage(case[0])
    image.SetSpacing(np.multiply(image.GetSpacing(), factor))
    sitk.WriteImage(image, case[0])
    with pytest.raises(InputError, match="new scan.nii.gz measures.*unit of length"):
        predict(case[0], tmp_path / "masks", 1)


def test_a_case_in_another_unit_stops_the_planning(raw):
    path = raw / "imagesTr" / "synthetic001_ED_0000.nii.gz"
    for file in path, raw / "labelsTr" / "synthetic001_ED.nii.gz":
        image = sitk.ReadImage(file)
        image.SetSpacing(np.divide(image.GetSpacing(), 10))
        sitk.WriteImage(image, file)
    with pytest.raises(InputError, match=f"{path.name} measures 16 × 16 × 16 mm"):
        plan_and_preprocess(1)


def test_a_multiframe_file_with_an_implant_gives_the_mask_of_one_without(case, tmp_path):
    image = sitk.ReadImage(case[0])
    masks = []
    for value in (0, 30000):
        image[8:24, :4, :4] = value
        measures = fields(PixelSpacing=list(image.GetSpacing()[:2]), SpacingBetweenSlices=image.GetSpacing()[2])
        place = {"ImagePositionPatient": [0, 0, 0], "ImageOrientationPatient": AXIAL}
        shared = {"SharedFunctionalGroupsSequence": [fields(PixelMeasuresSequence=[measures])]}
        save(
            tmp_path / f"{value}.dcm",
            sitk.GetArrayFromImage(image),
            SOPClassUID=EnhancedCTImageStorage,
            **place | shared,
        )
        masks.append(voxels(predict(tmp_path / f"{value}.dcm", tmp_path / "masks", 1)[0]))
    assert masks[0].any()
    np.testing.assert_array_equal(*masks)


def test_replanning_changes_no_trained_model(trained, case, tmp_path):
    for path in (trained.raw / CARDIAC).glob("*/synthetic00[1-4]*"):
        path.unlink()
    plan_and_preprocess(1, footprint=0.1, fvd=4)
    np.testing.assert_array_equal(voxels(predict(case[0], tmp_path / "masks", 1)[0]), case[1])
