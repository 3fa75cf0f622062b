"""Cohorts of random patterns, in which cases 2k and 2k + 1 are one patient's."""

import csv
import hashlib
import json
import logging
import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from scans import write_series
from scipy import ndimage

from octnnunet.data.dataset import load_dataset
from octnnunet.data.dicom_patients import dicom_patients, record_dicom_patients
from octnnunet.data.grouping import group_cases
from octnnunet.data.identity import CaseDigests
from octnnunet.data.importing import import_dataset
from octnnunet.data.likeness import alike_pairs, thumbnail
from octnnunet.data.names import parse_name, patterns
from octnnunet.data.splits import load_splits
from octnnunet.errors import InputError

NAME = "Dataset001_Mine"
RUNNING = [f"case_{number * 5 % 13:03}" for number in range(12)]


def noise(*seed):
    return np.random.default_rng(seed).normal(0, 100, (16, 16, 16))


def named(first, second):
    return [form.format(patient) for patient in range(1, 7) for form in (first, second)]


def cohort(folders, names, alike=False, origin=lambda index: 0):
    root = folders.raw / NAME
    for part in "imagesTr", "labelsTr":
        (root / part).mkdir(parents=True)
    for index, name in enumerate(names):
        voxels = noise(index // 2) + 0.35 * noise(index, 1) if alike else noise(index)
        image = sitk.GetImageFromArray(voxels.astype(np.int16))
        image.SetOrigin((origin(index), 0, 0))
        sitk.WriteImage(image, root / "imagesTr" / f"{name}_0000.mha")
        sitk.WriteImage(image > 0, root / "labelsTr" / f"{name}.mha")
    (root / "dataset.json").write_text('{"channel_names": {"0": "MRI"}, "labels": {"background": 0, "LV": 1}}')
    return root


def splits_of(folders):
    return load_splits(load_dataset(1, folders), folders)


def assert_pairs_share_folds(folders, names):
    fold_of = {case: fold for fold, split in enumerate(splits_of(folders)) for case in split.val}
    assert [fold_of[name] for name in names[::2]] == [fold_of[name] for name in names[1::2]]
    assert len(set(fold_of.values())) == 5


@pytest.mark.parametrize(
    "first, second, has_phases",
    [
        ("p{}-ED", "p{}-ES", True),
        ("p{} end diastole", "p{} end systole", True),
        ("{}_dia", "{}_sys", True),
        ("ED_p{}", "ES_p{}", True),
        ("Case{}_ED", "CASE0{}es", True),
        ("sub-0{}_ses-1_T1w", "sub-0{}_ses-b_T2w", False),
        ("c{}_75%", "c{}_40pct", False),
        ("visit1_c{}", "visit2_c{}", False),
        ("c{0}_2020-01-0{0}", "c{0}_2021030{0}", False),
        ("c{}_pre_ED", "c{}_post_ES", None),
    ],
)
def test_names_that_say_so_are_one_patient(folders, caplog, first, second, has_phases):
    caplog.set_level(logging.INFO)
    cohort(folders, names := named(first, second))
    assert_pairs_share_folds(folders, names)
    assert "12 cases are of 6 patients" in caplog.text
    patients = group_cases(CaseDigests(load_dataset(1, folders), folders)).patients
    assert ([patients[name].phase for name in names] == ["ED", "ES"] * 6) == bool(has_phases)


@pytest.mark.parametrize(
    "names, origin", [(RUNNING, lambda index: 0), (named("{}a", "{}b"), float), (named("x_c{}", "y_c{}"), float)]
)
def test_scans_group_running_numbers_and_confirm_patterns(folders, names, origin):
    cohort(folders, names, alike=True, origin=origin)
    assert_pairs_share_folds(folders, names)


@pytest.mark.parametrize(
    "names, alike, origin",
    [(named("{}a", "{}b"), False, float), (RUNNING, True, float), (RUNNING, False, lambda index: index // 2)],
)
def test_doubt_stops_until_the_table_is_confirmed(folders, names, alike, origin):
    root = cohort(folders, names, alike, origin)
    table = folders.preprocessed / NAME / "patients.csv"
    for _ in range(2):  # running it again confirms nothing
        with pytest.raises(InputError, match="12 cases in all are in doubt"):
            splits_of(folders)
    assert not folders.splits_file(NAME).exists()
    folders.splits_file(NAME).write_text(json.dumps([{"train": names[2:], "val": names[:2]}]))
    assert splits_of(folders)[0].val == names[:2]
    folders.splits_file(NAME).write_text(json.dumps([{"train": names[1:], "val": names[:1]}]))
    with pytest.raises(InputError, match="in doubt"):
        splits_of(folders)
    assert len({row["patient"] for row in csv.DictReader(table.read_text().splitlines())}) == 6
    shutil.move(table, root)
    with pytest.raises(InputError, match="same patients"):
        splits_of(folders)
    folders.splits_file(NAME).unlink()
    assert_pairs_share_folds(folders, names)


@pytest.mark.parametrize("names", [RUNNING, named("siteA_{}", "siteB_{}"), [f"visit_{n}" for n in range(12)]])
def test_strangers_run_unasked(folders, names):
    cohort(folders, names)
    grouping = group_cases(CaseDigests(load_dataset(1, folders)))
    assert len(set(grouping.together.values())) == 12 and not grouping.doubts


def test_identifiers_suggest_no_pattern_but_one_repeated_number_does():
    def is_suggested(cases):
        return any(pattern.is_likely for pattern in patterns({case: parse_name(case) for case in cases}))

    assert not is_suggested(hashlib.sha256(bytes([n])).hexdigest()[:8] for n in range(200))
    assert not is_suggested(f"TCGA-{'ABCDEFGHIJK'[n * n % 11]}S-{4000 + 3 * n}" for n in range(200))
    assert is_suggested([*RUNNING, "case_005_2"])


def test_registered_scans_are_alike_only_if_they_stand_out():
    scans = {str(index): 4 * noise(99) + noise(index) for index in range(20)}
    scans["copy"] = 3 * ndimage.zoom(scans["7"], 2, order=0) + 1000
    [pair] = alike_pairs({case: thumbnail(scan) for case, scan in scans.items()})
    assert pair.cases == ["7", "copy"] and pair.stands_out and pair.distance < 1e-3


def test_dicom_ids_link_cases_and_are_not_stored(tmp_path):
    images = {}
    for case, patient in zip("abcde", ["Q17", "Q17", "ANONYMOUS", "ANONYMOUS", "Q18"], strict=True):
        images[case] = tmp_path / case
        for path in write_series(sitk.Image(2, 2, 2, sitk.sitkInt16), images[case]):
            header = pydicom.dcmread(path)
            header.PatientID = patient
            header.save_as(path)
    assert dicom_patients(images, None) == [["a", "b"]]
    record_dicom_patients(images, tmp_path)
    assert dicom_patients({case: tmp_path / f"{case}.nii.gz" for case in images}, tmp_path) == [["a", "b"]]
    assert "Q17" not in (tmp_path / "dicom_patients.json").read_text()


def test_dicom_ids_survive_the_import(folders, tmp_path):
    (tmp_path / "masks").mkdir()
    for index, (case, patient) in enumerate({"a": "Q17", "b": "Q18", "c": "Q17"}.items()):
        image = sitk.GetImageFromArray(noise(index)[:3].astype(np.int16))
        sitk.WriteImage(image > 0, tmp_path / "masks" / f"{case}.mha")
        for path in write_series(image, tmp_path / "scans" / case):
            header = pydicom.dcmread(path)
            header.PatientID = patient
            header.save_as(path)
    import_dataset("Mine", images=tmp_path / "scans", labels=tmp_path / "masks", channels=["MRI"])
    assert sorted(split.val for split in splits_of(folders)) == [["a", "c"], ["b"]]


def test_digests_of_the_first_version_are_still_used(folders, monkeypatch):
    cohort(folders, RUNNING, alike=True)
    dataset = load_dataset(1, folders)
    expected = CaseDigests(dataset, folders).identities()
    path = folders.preprocessed / NAME / ".octnnunetCases.json"
    path.write_text(json.dumps({"format_version": 1, "by_stamp": json.loads(path.read_bytes())["by_stamp"]}))
    with monkeypatch.context() as patched:
        patched.delattr("octnnunet.data.identity.read_scan")
        assert CaseDigests(dataset, folders).identities() == expected
    assert_pairs_share_folds(folders, RUNNING)
