"""The tables describe the masks that lie in a folder, and a user's files there are safe."""

import base64
import errno
import io
import json
import os
import re
import shutil
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pydicom
import pytest
import SimpleITK as sitk
import trimesh
from commands import run
from dicom_files import save_slices
from PIL import Image

from octnnunet.errors import InputError
from octnnunet.inference import predict
from octnnunet.inference.outputs.masks import MaskWriter
from octnnunet.inference.quality import Assessment
from octnnunet.inference.segmenting.predictor import Predictor

RELEASED = Path(__file__).parents[1] / "released"
MODEL = RELEASED / "3" / "model.octnnunet"
OTHER_MODEL = RELEASED / "2" / "checkpoint_final.safetensors"


@pytest.fixture(autouse=True)
def scans_are_their_own_masks(monkeypatch, tmp_path):
    def classify_and_assess(_, scan, probabilities=None):
        """The LV is expected to be the worse the smaller it is, and needs a look at 1 ml."""
        if probabilities:
            np.savez(probabilities, probabilities=scan.channels)
        classes = scan.channels[0].astype(np.uint8)
        size = int((classes == 1).sum()) // 4
        dice = {"LV": 0.6 + size / 50, "LA": 0.95}
        return classes, [
            Assessment(structure=name, expected_dice=value, doubt=1 - value, needs_look=value < 0.63, reason="<why>")
            for name, value in dice.items()
        ]

    monkeypatch.setattr(Predictor, "classify_and_assess", classify_and_assess)
    monkeypatch.chdir(tmp_path)


def box(millilitres):
    labels = np.zeros((12, 4, 4), np.uint8)
    labels[:millilitres, 1:3, 1:3] = 1
    labels[11, 0, 0] = 2
    image = sitk.GetImageFromArray(labels)
    image.SetSpacing([5, 5, 10])
    return image


def write_boxes(folder, **millilitres):
    Path(folder).mkdir(exist_ok=True)
    for name, size in millilitres.items():
        sitk.WriteImage(box(size), f"{folder}/{name}.nii")
    return folder


def volumes():
    return pd.read_csv("out/volumes.csv").query("label == 'LV'").set_index("case")["volume_ml"].to_dict()


def fractions():
    return pd.read_csv("out/function.csv").query("label == 'LV'").set_index("patient")["ef"].to_dict()


def test_the_tables_follow_corrected_deleted_renamed_and_added_masks():
    predict(write_boxes("in", a_ED=10, a_ES=4, b_ED=8, b_ES=4), "out", model=MODEL, meshes=True)
    stat = Path("out/a_ES.nii").stat()
    write_boxes("out", a_ES=2)
    os.utime("out/a_ES.nii", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    with pytest.raises(InputError, match="--continue_prediction"):
        predict("in", "out", model=MODEL, meshes=True)
    assert fractions() == {"a": 0.8, "b": 0.5}
    predict("in", "out", model=MODEL, skip_existing=True)
    assert trimesh.load("out/a_ES.1_LV.stl").bounds[1, 2] == pytest.approx(15, abs=0.1)
    assert list(pd.read_csv("out/volumes.csv").query("edited")["case"]) == ["a_ES"] * 2

    Path("out/b_ES.nii").unlink()
    Path("out/b_ED.nii").rename("out/c_ED.nii")
    write_boxes("out", c_ES=9)
    predict(write_boxes("more", d=1), "out", model=MODEL)
    assert volumes() == {"a_ED": 10, "a_ES": 2, "c_ED": 8, "c_ES": 9, "d": 1}
    assert fractions() == pytest.approx({"a": 0.8, "c": np.nan}, nan_ok=True)

    Path("out/a_ED.nii").write_text("damaged")
    predict("more/d.nii", "out/d.nii", model=MODEL)
    assert np.isnan([volumes()["a_ED"], fractions()["a"]]).all() and volumes()["c_ES"] == 9


def test_phases_are_paired_as_training_pairs_them_also_across_batches():
    predict(write_boxes("first", **{"a-ED": 10, "dia_B1": 8}), "out", model=MODEL)
    predict(write_boxes("second", **{"a es": 4, "Sys_b1": 4}), "out", model=MODEL)
    assert fractions() == {"a": 0.6, "B1": 0.5}


def test_a_corrected_cine_is_measured_again():
    sitk.WriteImage(sitk.JoinSeries([box(10), box(5)]), "beat.nrrd")
    [mask] = predict("beat.nrrd", "out", model=MODEL)
    curve = Path("out/beat.volumes.png").read_bytes()
    sitk.WriteImage(sitk.JoinSeries([box(10), box(3)]), mask)
    predict("beat.nrrd", "out", model=MODEL, skip_existing=True)
    assert fractions() == {"beat": 0.7} and Path("out/beat.volumes.png").read_bytes() != curve


def as_release_3(folder):
    """Leave in the folder what that release wrote."""
    records = Path(folder, ".octnnunet")
    shutil.rmtree(records / "files", ignore_errors=True)
    for path in records.glob("*.json"):
        content = json.loads(path.read_bytes())
        path.unlink()
        if "job" in content:
            path.write_text(
                json.dumps({"format_version": 1} | {key: content[key] for key in ("job", "mask", "volumes")})
            )
    shutil.rmtree(records / "pictures")
    for path in Path(folder).glob("quality.*"):
        path.unlink()
    for name, columns in {"volumes.csv": 4, "function.csv": 8}.items():
        pd.read_csv(Path(folder, name)).iloc[:, :columns].to_csv(Path(folder, name), index=False)


@pytest.mark.parametrize("released", [False, True])
def test_a_second_batch_keeps_the_firsts_patients_and_ventricles(released):
    Path("1.csv").write_text("case,patient,phase\nw,Ann,ED\nx,Ann,ES\n")
    Path("2.csv").write_text("case,patient,phase\ny,Bob,ED\nz,Bob,ES\n")
    options = {"model": MODEL, "meshes": True, "save_probabilities": True}
    predict(write_boxes("first", w=10, x=4), "out", patients="1.csv", ventricles=["LV", "LA"], **options)
    if released:
        as_release_3("out")
    write_boxes("out", x=5)
    predict(write_boxes("second", y=8, z=2), "out", patients="2.csv", **options)
    assert fractions() == {"Ann": 0.5, "Bob": 0.75} and len(pd.read_csv("out/function.csv")) == 4
    Path("out/w.nii").unlink()
    predict("first/w.nii", "out", **options)  # its meshes and probabilities are ours
    assert fractions()["Ann"] == 0.5


def test_two_models_never_share_a_batchs_folder_or_an_ejection_fraction():
    predict(write_boxes("first", a_ED=10), "out", model=MODEL, meshes=True, save_probabilities=True)
    for options in ({}, {"overwrite": True}, {"skip_existing": True}):
        with pytest.raises(InputError, match="a_ED.nii was made by octree of Dataset001_Cardiac"):
            predict(write_boxes("second", a_ES=4), "out", model=OTHER_MODEL, **options)
    predict("second", "out/a_ES.nii", model=OTHER_MODEL)
    assert pd.read_csv("out/volumes.csv")["model"].nunique() == 2 and np.isnan(fractions()["a"])
    predict("first", "out", model=OTHER_MODEL, overwrite=True)
    assert fractions() == {"a": 0.6}
    assert sorted(path.name for path in Path("out").glob("[!.]*")) == [
        "a_ED.nii",
        "a_ES.nii",
        "function.csv",
        "quality.csv",
        "quality.html",
        "volumes.csv",
    ]


def test_a_rerun_knows_its_work_by_content():
    [mask] = predict(write_boxes("in", a=3), "out", model=MODEL)
    written = mask.stat().st_ino
    predict(shutil.copytree("in", "moved"), "out", model=shutil.copy(MODEL, "copy.octnnunet"))
    assert mask.stat().st_ino == written
    with pytest.raises(InputError, match="exists"):
        predict(write_boxes("in", a=4), "out", model=MODEL)


@pytest.mark.parametrize("name", ["a.npz", "a.1_LV.stl", "volumes.csv", "quality.csv", "quality.html"])
def test_a_users_file_is_replaced_only_with_overwrite(name):
    options = {"model": MODEL, "meshes": True, "save_probabilities": True}
    [mask] = predict(write_boxes("in", a=3), "out", **options)
    mask.unlink()
    path = Path("out", name)
    theirs = path.read_bytes() + b"mine"
    path.write_bytes(theirs)
    with pytest.raises(InputError, match=f"{name} would be replaced"):
        predict(write_boxes("in", a=0), "out", **options)
    assert path.read_bytes() == theirs and not mask.exists()
    predict(write_boxes("in", a=3), "out", overwrite=True, **options)
    assert path.read_bytes() != theirs


def quality():
    return pd.read_csv("out/quality.csv").query("structure == 'LV'").set_index("case")


def cards():
    """Each card of the page in order, by its mask's name."""
    articles = Path("out/quality.html").read_text(encoding="utf-8").split("<article")[1:]
    return {re.search(r"</span>(.*?)<", article)[1]: article for article in articles}


def outlines(card):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(re.search(r'png;base64,(.*?)"', card)[1]))))


def test_a_doubtful_mask_comes_first_and_gives_no_ejection_fraction_until_it_is_corrected(capsys):
    write_boxes("in", **{"a_ED": 10, "a_ES": 1, "b&c": 5})
    run("predict -i in -o out -m", MODEL)
    assert capsys.readouterr().out.splitlines()[-1].startswith("1 of 3 masks needs a look. See out")
    assert quality()["expected_dice"].to_dict() == {"a_ES": 0.62, "b&c": 0.7, "a_ED": 0.8}
    assert list(quality().index) == ["a_ES", "b&c", "a_ED"]
    assert list(cards()) == ["a_ES.nii", "b&amp;c.nii", "a_ED.nii"] and "&lt;why&gt;" in cards()["a_ES.nii"]
    assert pd.read_csv("out/volumes.csv").query("needs_look")[["case", "label"]].values.tolist() == [["a_ES", "LV"]]
    row = pd.read_csv("out/function.csv").iloc[0]
    assert np.isnan(row["ef"]) and row["needs_look"] and row["doubtful_ef"] == 0.9

    before = outlines(cards()["a_ES.nii"])
    write_boxes("out", a_ES=4)
    Path("out/b&c.nii").unlink()
    masks = predict(write_boxes("more", d=1), "out/d.nii", model=MODEL)
    assert masks.needing_look == [Path("out/d.nii")] and "LV: <why>" in masks.summary
    assert list(quality().index) == ["d", "a_ED", "a_ES"] and fractions() == {"a": 0.6}
    corrected = quality().loc["a_ES"]
    assert corrected[["expected_dice", "needs_look"]].isna().all() and "corrected" in corrected["reason"]
    assert "<img" not in cards()["a_ES.nii"] and len(list(Path("out/.octnnunet/pictures").iterdir())) == 2
    predict("in", "out", model=MODEL, skip_existing=True)
    assert (outlines(cards()["a_ES.nii"]) == 1).sum() > (before == 1).sum() > 0


def test_an_unrelated_quality_file_stays_beside_ours():
    write_boxes("out")
    for name in ("quality.csv", "quality.html"):
        Path("out", name).write_text("mine")
    for overwrite in (False, True):
        masks = predict(write_boxes("in", a=3), "out/a.nii", model=MODEL, overwrite=overwrite)
    assert Path("out/quality.csv").read_text() == Path("out/quality.html").read_text() == "mine"
    assert len(pd.read_csv("out/quality.octnnunet.csv")) == 2 and masks.summary.endswith("quality.octnnunet.html")


def test_body_sizes_index_the_volumes_and_outlast_their_batch():
    Path("sizes.csv").write_text("case;patient;Height;Weight\nw_ED;Ann;1,80;80\nw_ES;Ann;;\n")
    predict(write_boxes("first", w_ED=10, w_ES=4), "out", model=MODEL, patients="sizes.csv")
    predict(write_boxes("second", y=8), "out", model=MODEL)
    assert list(pd.read_csv("out/function.csv").iloc[0][["bsa_m2", "edv_ml_m2", "sv_ml_m2"]]) == [2, 5, 3]
    indexed = pd.read_csv("out/volumes.csv").query("label == 'LV'")["volume_ml_m2"]
    assert list(indexed) == pytest.approx([5, 2, np.nan], nan_ok=True)


def write_dicom(folder, millilitres, prefix="", **values):
    """What a DICOM-SEG needs to know of its scan, with voxels of 0.0008 ml."""
    people = dict.fromkeys(["PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber"], "")
    study = dict.fromkeys(["StudyID", "StudyDate", "StudyTime"], "") | {"FrameOfReferenceUID": "1.2.9"}
    voxels = sitk.GetArrayFromImage(box(millilitres)).astype(int)
    return save_slices(Path(folder), voxels, prefix, Modality="CT", **people | study | values)


def test_a_multiphase_ct_keeps_its_percentages():
    for percentage, size in {40: 4, 75: 8, 90: 10}.items():
        write_dicom("beat", size, str(percentage), NominalPercentageOfCardiacPhase=percentage)
    predict("beat", "out", model=MODEL)
    assert list(pd.read_csv("out/volumes.csv").query("label == 'LV'")["rr_percent"]) == [40, 75, 90]
    assert list(pd.read_csv("out/function.csv").iloc[0][["ed_rr_percent", "es_rr_percent", "ef"]]) == [90, 40, 0.6]
    assert list(quality()["frame"]) == [0, 1, 2] and "frame 0" in cards()["beat.nii.gz"]
    with pytest.raises(InputError, match="3 frames"):
        predict("beat", "beat.seg.nrrd", model=MODEL)


@pytest.mark.parametrize("ending", ["seg.nrrd", "dcm"])
def test_the_tables_follow_masks_with_named_segments(ending):
    slices = write_dicom("in/a_ED", 10)
    write_dicom("in/a_ES", 4)
    masks = predict("in", "out", model=MODEL, mask_format=ending)
    assert [mask.name for mask in masks] == [f"a_ED.{ending}", f"a_ES.{ending}"] and fractions() == {"a": 0.6}
    if ending == "dcm":
        segmentation = pydicom.dcmread(masks[0])
        assert [segment.SegmentLabel for segment in segmentation.SegmentSequence] == ["LV", "LA"]
        sources = segmentation.ReferencedSeriesSequence[0].ReferencedInstanceSequence
        referenced = {source.ReferencedSOPInstanceUID for source in sources}
        assert referenced == {pydicom.dcmread(path).SOPInstanceUID for path in slices}
    else:
        assert sitk.ReadImage(masks[0]).GetMetaData("Segment1_Name") == "LA"

    write_dicom("corrected", 2)
    [corrected] = predict("corrected", f"corrected.{ending}", model=MODEL)
    corrected.replace(masks[1])
    assert predict("in", "out", model=MODEL, skip_existing=True) == masks
    assert fractions() == pytest.approx({"a": 0.8}) and outlines(cards()[masks[1].name]).any()
    with pytest.raises(InputError, match="another folder"):
        predict("in", "out", model=MODEL, mask_format="nii")


def test_a_dicom_seg_that_cannot_be_made_is_refused_before_any_work(monkeypatch):
    [first, *_] = write_dicom("in/a", 3)
    with pytest.raises(InputError, match="no segmentation"):
        predict("in/a", shutil.copy(first, "slice.dcm"), model=MODEL, overwrite=True)
    with pytest.raises(InputError, match="b.nii is not DICOM"):
        predict(write_boxes("in", b=3), "out", model=MODEL, mask_format="dcm")
    monkeypatch.setattr("octnnunet.imaging.dicom_seg.find_spec", lambda _: None)
    with pytest.raises(InputError, match="needs highdicom"):
        predict("in/a", "out/a.dcm", model=MODEL)
    assert not Path("out").exists()


def test_ctrl_c_lets_the_last_mask_be_written_and_only_one_scan_was_read_ahead(monkeypatch):
    segment, read, write = MaskWriter.segment, MaskWriter.read, MaskWriter.write
    interrupted = threading.Event()
    names_read = []

    def interrupt_the_second(writer, loaded):
        if loaded.mask.name == "b.nii":
            interrupted.set()
            raise KeyboardInterrupt
        return segment(writer, loaded)

    def note_and_read(writer, paths, mask):
        names_read.append(mask.stem)
        return read(writer, paths, mask)

    def write_late(writer, segmented):
        assert interrupted.wait(60)
        write(writer, segmented)

    monkeypatch.setattr(MaskWriter, "segment", interrupt_the_second)
    monkeypatch.setattr(MaskWriter, "read", note_and_read)
    monkeypatch.setattr(MaskWriter, "write", write_late)
    with pytest.raises(KeyboardInterrupt):
        predict(write_boxes("in", a=3, b=4, c=5, d=6), "out", model=MODEL)
    assert names_read == ["a", "b", "c"] and volumes() == {"a": 3} and not list(Path("out").rglob(".partial*"))


@pytest.mark.parametrize("unused_gb", [0, 100])
def test_failures_at_every_stage_are_named_in_order_and_a_full_disk_stops_the_batch(monkeypatch, unused_gb):
    write = MaskWriter.write
    errors = {"a.nii": MemoryError()}

    def failing_write(writer, segmented):
        if segmented.mask.name in errors:
            raise errors[segmented.mask.name]
        write(writer, segmented)

    monkeypatch.setattr(MaskWriter, "write", failing_write)
    monkeypatch.setattr("octnnunet.inference.outputs.overlapping.unused_host_gb", lambda: unused_gb)
    Path(write_boxes("in", a=3, c=4, d=5), "b.nii").write_text("damaged")
    with pytest.raises(InputError, match="a.nii does not fit.*\n.*b.nii cannot be read.*\nThe other 2"):
        predict("in", "out", model=MODEL)
    errors["a.nii"] = OSError(errno.ENOSPC, "No space")
    with pytest.raises(OSError, match="No space"):
        predict("in", "second", model=MODEL)
    assert volumes() == {"c": 4, "d": 5} and not list(Path().glob("second/*.nii"))
