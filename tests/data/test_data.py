import itertools
import json

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from octnnunet.data.dataset import load_dataset
from octnnunet.data.description import Description
from octnnunet.data.folders import find_dataset
from octnnunet.data.labels import label_image, read_classes
from octnnunet.data.patients import Patients
from octnnunet.data.splits import load_splits, make_splits
from octnnunet.data.synthetic import synthesize_cardiac
from octnnunet.data.synthetic.cohort import synthetic_scan
from octnnunet.errors import InputError
from octnnunet.imaging.formats import write_image
from octnnunet.imaging.scans import read_scan


@pytest.mark.parametrize("wanted", ["Cardiac", "cardiac", 1, "001", "Dataset001_Cardiac"])
def test_a_dataset_is_found_by_name_or_number(wanted, tmp_path):
    for name in ("Dataset001_Cardiac", "Dataset010_Cardiac2"):
        (tmp_path / name).mkdir()
    assert find_dataset(tmp_path, wanted) == "Dataset001_Cardiac"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_from_windows_and_macos_make_no_difference(raw, folders, encoding):
    before, path = load_dataset(1, folders), raw / "dataset.json"
    path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    (raw / "imagesTr" / "._synthetic001_ED_0000.nii.gz").write_bytes(b"resource fork")
    assert load_dataset(1, folders) == before


@pytest.mark.parametrize(
    "orientation, ending", list(itertools.product(["LPS", "RAS", "PIR", "SLA"], [".nii.gz", ".nrrd", ".mha"]))
)
def test_any_orientation_reads_the_same_and_is_written_back_on_its_own_grid(orientation, ending, tmp_path):
    classes, values = np.random.default_rng(0).integers(0, 3, (5, 6, 7)), [0, 205, 420]
    image = sitk.GetImageFromArray(np.array(values, np.float32)[classes])
    image.SetSpacing((0.5, 1.0, 2.0))
    image.SetOrigin((3, -20, 100))
    image.SetDirection(Rotation.from_rotvec([0.1, 0.2, -0.15]).as_matrix().ravel())
    source, target = tmp_path / f"in{ending}", tmp_path / f"out{ending}"
    sitk.WriteImage(sitk.DICOMOrient(image, orientation), source)
    scan = read_scan([source])
    description = Description(channel_names={0: "CT"}, labels=dict(zip("abc", values, strict=True)))
    assert scan.spacing == pytest.approx((2, 1, 0.5))
    np.testing.assert_array_equal(read_classes(source, scan, description), classes)
    write_image(target, label_image(classes, scan, values))
    given, written = sitk.ReadImage(source), sitk.ReadImage(target)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(written), sitk.GetArrayFromImage(given))
    for field in ("GetSpacing", "GetOrigin", "GetDirection"):
        assert getattr(written, field)() == pytest.approx(getattr(given, field)(), abs=1e-5)


@pytest.mark.parametrize("patients", [2, 5, 13])
def test_folds_keep_a_patient_together_and_validate_each_case_once(patients):
    cases = [f"p{index}_{phase}" for index in range(patients) for phase in ("ED", "ES")]
    splits = make_splits({name: Patients()[name].patient for name in cases})
    assert len(splits) == min(patients, 5)
    assert sorted(name for split in splits for name in split.val) == sorted(cases)
    for split in splits:
        assert sorted(split.train + split.val) == sorted(cases)
        assert not {name[:-3] for name in split.train} & {name[:-3] for name in split.val}
    assert Patients()["SPEED"] == ("SPEED", None) and Patients()["p1_frame12"] == ("p1", None)


def test_existing_folds_are_used_unless_they_leak(raw, folders):
    dataset = load_dataset(1, folders)
    path = folders.splits_file(dataset.name)
    path.parent.mkdir(parents=True)
    path.write_text(text := json.dumps([{"train": ["synthetic001_ED"], "val": ["synthetic002_ES"]}]))
    assert [split.val for split in load_splits(dataset, folders)] == [["synthetic002_ES"]]
    assert path.read_text() == text
    path.write_text(text.replace("002", "001"))
    with pytest.raises(InputError, match="same patients .synthetic001"):
        load_splits(dataset, folders)


def test_synthetic_hearts_beat_vary_and_defeat_any_threshold():
    ejection = []
    for patient in range(5):
        (image, diastole), (_, systole) = (synthetic_scan(48, 0, patient, phase) for phase in ("ED", "ES"))
        ejection.append(1 - (systole == 1).sum() / (diastole == 1).sum())
        assert 50 < (diastole == 1).sum() * (16 / 48) ** 3 < 220  # ml
        assert (systole == 2).sum() > (diastole == 2).sum() > 0
        for low, high in itertools.combinations(range(100, 700, 40), 2):
            chosen = (image > low) & (image < high)
            assert 2 * (chosen & (diastole > 0)).sum() / (chosen.sum() + (diastole > 0).sum()) < 0.8
    assert 0.15 < min(ejection) < max(ejection) - 0.15 < 0.7


def test_synthetic_data_is_marked_and_replaces_nothing(raw, folders):
    assert load_dataset(1, folders).description.synthetic
    for name in ("Dataset001_Cardiac", "Dataset002_Cardiac", "Dataset001_Other"):
        with pytest.raises(InputError, match="exists"):
            synthesize_cardiac(name, patients=1, size=16, folders=folders)
