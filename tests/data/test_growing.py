"""Adding and correcting cases, folds that grow, and labels from another model."""

import json

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from dicom_files import save_slices
from scans import write_segments

from octnnunet.data.characteristics import read_characteristics
from octnnunet.data.dataset import load_dataset
from octnnunet.data.dealing import Split, extend_splits, make_splits, parted
from octnnunet.data.importing import add_cases, import_dataset
from octnnunet.data.model_labels import model_labelled
from octnnunet.data.splits import load_splits, splits_ever, stored_splits
from octnnunet.errors import InputError
from octnnunet.imaging.dicom_seg import write_dicom_seg
from octnnunet.imaging.formats import read_image
from octnnunet.imaging.slicer import write_slicer

NAME = "Dataset001_Mine"
SHAPE = (6, 8, 10)
VALUES = np.random.default_rng(0).integers(0, 5, SHAPE).astype(np.uint8)
LABELS = VALUES % 3


def noise(name):
    return np.random.default_rng(list(name.encode())).integers(0, 400, SHAPE).astype(np.int16)


def save(path, voxels):
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(sitk.GetImageFromArray(voxels), path)


def offer(folder, *names, labels=LABELS):
    for name in names:
        save(folder / "scans" / f"{name}.nii.gz", noise(name))
        save(folder / "masks" / f"{name}.nii.gz", labels)
    return {"images": folder / "scans", "labels": folder / "masks"}


def start(folder, *names, **options):
    return import_dataset("Mine", channels=["MR"], label_names={"LV": 1, "LA": 2}, **offer(folder, *names), **options)


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def voxels(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


@pytest.mark.parametrize("seed", range(10))
def test_no_case_moves_and_no_patient_is_parted(seed):
    rng = np.random.default_rng(seed)
    groups = {f"old{index}": f"p{rng.integers(12)}" for index in range(20)}
    before = make_splits(groups)
    new = {f"new{index}": f"p{rng.integers(6, 20)}" for index in range(10)}
    groups |= new
    after = extend_splits(before, new, groups)
    assert sorted(case for split in after for case in split.val) == sorted(groups)
    for old, split in zip(before, after, strict=True):
        assert set(split.val) - new.keys() == set(old.val) and sorted(split.train + split.val) == sorted(groups)
        assert not parted(split.train, split.val, groups)
    assert np.ptp([len({groups[case] for case in split.val}) for split in after]) <= 1


@pytest.mark.parametrize("from_a_release", [False, True])
def test_copied_files_join_our_folds(folders, tmp_path, from_a_release):
    root = start(tmp_path, "ann_ED", "bob_ED", "cy_ED")
    before = load_splits(load_dataset(1, folders), folders)
    if from_a_release:
        folders.splits_file(NAME).with_name("splits_growth.json").unlink()
    for name in "abe_ED", "bob_ES":
        save(root / f"imagesTr/{name}_0000.nii.gz", noise(name))
        save(root / f"labelsTr/{name}.nii.gz", LABELS)
    after = load_splits(load_dataset(1, folders), folders)
    assert [split.val[0] for split in after] == [split.val[0] for split in before]
    assert all(("bob_ES" in split.val) == ("bob_ED" in split.val) for split in after)
    assert sum("abe_ED" in split.val for split in after) == 1
    assert json.loads(folders.splits_file(NAME).read_text()) == [split.model_dump() for split in after]
    assert splits_ever(NAME, folders) == before + after


def test_the_users_own_folds_grow_without_a_change_to_their_file(folders, tmp_path):
    start(tmp_path, "ann_ED", "bob_ED", "test_ED")
    own = '[{"train": ["ann_ED"], "val": ["bob_ED"]}]'
    folders.splits_file(NAME).parent.mkdir(parents=True)
    folders.splits_file(NAME).write_text(own)
    add_cases(1, **offer(tmp_path / "more", "bob_ES", "cy_ED", "test_ES"))
    expected = [Split(train=["ann_ED", "cy_ED"], val=["bob_ED", "bob_ES"])]
    for _ in range(2):
        assert load_splits(load_dataset(1, folders), folders) == stored_splits(NAME, folders) == expected
    assert folders.splits_file(NAME).read_text() == own


def test_labels_are_replaced_only_on_request_and_are_kept(folders, tmp_path):
    root = start(tmp_path, "ann", "bob", model_labelled="Other")
    before = contents(root)
    more = offer(tmp_path / "more", "ann", "cy", labels=LABELS[::-1])
    offer(tmp_path / "more", "bob")
    save(more["images"] / "unlabelled.nii.gz", noise("x"))
    with pytest.raises(InputError, match="other labels for ann.*--replace"):
        add_cases("Mine", **more)
    save(more["images"] / "ann.nii.gz", noise("another"))
    with pytest.raises(InputError, match="is another scan"):
        add_cases("Mine", replace=True, **more)
    with pytest.raises(InputError, match="no case for .*cy.nii.gz. Give the folder of scans"):
        add_cases("Mine", labels=more["labels"], replace=True)
    assert contents(root) == before

    (more["images"] / "ann.nii.gz").unlink()
    assert add_cases("Mine", replace=True, **more) == (root, ["cy"], ["ann"], ["bob"])
    np.testing.assert_array_equal(voxels(root / "labelsTr/ann.nii.gz"), LABELS[::-1])
    np.testing.assert_array_equal(voxels(next(root.glob("replaced/*/ann.nii.gz"))), LABELS)
    assert json.loads((root / "dataset.json").read_text())["numTraining"] == 3
    assert model_labelled(load_dataset(1, folders)) == {"bob": "Other"}
    save(root / "labelsTr/bob.nii.gz", LABELS[::-1])
    assert not model_labelled(load_dataset(1, folders))


def test_the_table_of_patients_gains_rows_and_columns(folders, tmp_path):
    (table := tmp_path / "t.csv").write_text("case,patient,phase,Site\nann,A,ED,Oslo\nbob,B,,Rome")
    root = start(tmp_path, "ann", "bob", patients=table)
    more = offer(tmp_path / "more", "cy")
    with pytest.raises(InputError, match="no row for cy.*--patients"):
        add_cases(1, **more)
    table.write_text("Patient;Case;phase\na;cy;ED")
    with pytest.raises(InputError, match="together with.*ann is already the ED"):
        add_cases(1, patients=table, **more)
    table.write_text("Patient;Case;site;age\na;cy;Bern;61,5\nZ;bob;;")
    add_cases(1, patients=table, **more)
    assert [row.patient for row in load_dataset(1, folders).patients.table.values()] == ["A", "B", "A"]
    found = read_characteristics(root / "patients.csv", ["ann", "cy"])
    assert (found.categories, found.numbers) == ({"Site": {"ann": "Oslo", "cy": "Bern"}}, {"age": {"cy": 61.5}})


def test_a_later_dicom_scan_finds_its_patient_and_unedited_masks_are_model_labelled(folders, tmp_path):
    names = {1: "LV", 2: "LA"}
    for batch, case, patient in ("a", "ann", "Q17"), ("a", "bob", "Q18"), ("a", "cy", "Q19"), ("b", "later", "Q18"):
        save_slices(scan := tmp_path / batch / "scans" / case, noise(case), PatientID=patient)
        mask = sitk.GetImageFromArray(LABELS)
        mask.CopyInformation(read_image(scan))
        if case == "later":
            write_dicom_seg(tmp_path / batch / "masks/later/1-1.dcm", mask, names, scan)
        else:
            write_slicer(tmp_path / batch / "masks" / f"{case}.seg.nrrd", mask, names)
    edited = sitk.ReadImage(path := tmp_path / "a/masks/cy.seg.nrrd")
    edited[0, 0, 0] = 2 - (edited[0, 0, 0] == 2)
    sitk.WriteImage(edited, path)
    root = import_dataset("Mine", channels=["MR"], images=tmp_path / "a/scans", labels=tmp_path / "a/masks")
    load_splits(load_dataset(1, folders), folders)
    add_cases(1, images=tmp_path / "b/scans", labels=tmp_path / "b/masks")
    dataset = load_dataset(1, folders)
    assert ["bob", "later"] in [split.val for split in load_splits(dataset, folders)]
    assert model_labelled(dataset) == dict.fromkeys(["ann", "bob", "later"], "octnnunet")
    np.testing.assert_array_equal(voxels(root / "labelsTr/later.nii.gz"), LABELS)
    assert "Q1" not in (root / "dicom_patients.json").read_text()


PARTS = {1: "lung_upper_left", 2: "aorta", 3: "lung_lower_left", 4: "liver"}


def other_models_masks(folder, form):
    save(folder / "scans/p1.nii.gz", noise("p1"))
    save(path := folder / "masks/p1.nii.gz", VALUES)
    masks = {name: (value == VALUES).astype(np.uint8) for value, name in PARTS.items()}
    if form == "table":
        rows = "".join(f'<Label Key="{key}" Red="1.0"><![CDATA[{name}]]></Label>\n' for key, name in PARTS.items())
        xml = f"<CaretExtension><Date><![CDATA[2013-07-14T05:45:09]]></Date><LabelTable>{rows}</LabelTable>"
        image = nibabel.Nifti1Image(VALUES.T, nibabel.load(path).affine)
        image.header.extensions.append(nibabel.nifti1.Nifti1Extension(0, xml.encode()))
        nibabel.save(image, path)
    elif form == "segments":
        write_segments(folder / "masks/p1.seg.nrrd", sitk.ReadImage(path), masks, layered=True)
        path.unlink()
    elif form == "files":
        path.unlink()
        for name, mask in masks.items():
            save(folder / f"masks/p1/{name}.nii.gz", mask)
    return {"images": folder / "scans", "labels": folder / "masks", "channels": ["MR"]}


@pytest.mark.parametrize("form", ["files", "table", "segments", "values"])
def test_structures_are_selected_merged_and_renamed(folders, tmp_path, form):
    source = other_models_masks(tmp_path, form)
    structures = {"Ao": 2, "lung": "1+3"} if form == "values" else {"Ao": "Aorta", "lung": "lung_*_left"}
    root = import_dataset("Mine", structures=structures, **source)
    dataset = load_dataset(1, folders)
    assert dataset.description.labels == {"background": 0, "Ao": 1, "lung": 2}
    np.testing.assert_array_equal(voxels(root / "labelsTr/p1.nii.gz"), np.take([0, 2, 1, 2, 0], VALUES))
    assert model_labelled(dataset) == ({"p1": "TotalSegmentator"} if form == "table" else {})


@pytest.mark.parametrize(
    "form, structures, cause",
    [
        ("files", {"Ao": "arota"}, "Did you mean aorta"),
        ("table", {"a": "l*", "b": "liver"}, "liver of b overlaps a"),
        ("values", {"Ao": "aorta"}, "does not name its values"),
        ("values", {"Ao": "2", "LV": "460"}, "No mask marks any LV"),
        ("values", {"Ao": "2+"}, "needs a name and its parts"),
    ],
)
def test_a_doubtful_selection_is_refused(tmp_path, form, structures, cause):
    with pytest.raises(InputError, match=cause):
        import_dataset("Mine", structures=structures, **other_models_masks(tmp_path, form))
