"""The keys of `dataset.json` that nnU-Net 2.8.1 reads."""

import json

import pytest
from commands import refusal

from octnnunet.data.description import Description, read_description
from octnnunet.errors import InputError

CLEAN = {"channel_names": {"0": "CT"}, "labels": {"background": 0, "LV": 1}, "file_ending": ".nii.gz"}


@pytest.fixture
def read(tmp_path):
    def write_and_read(fields):
        (tmp_path / "dataset.json").write_text(json.dumps(fields))
        return read_description(tmp_path / "dataset.json")

    return write_and_read


@pytest.mark.parametrize(
    "fields",
    [
        {"modality": {"0": "CT"}, "labels": CLEAN["labels"]},
        {"modality": {"0": "CT"}, "labels": {"0": "background", "1": "LV"}},
        CLEAN | {"modality": {"0": "MRI"}},
        CLEAN | {"labels": {"background": "0", "LV": "1"}},
        *(
            CLEAN | {"overwrite_image_reader_writer": reader}
            for reader in (None, "None", "SimpleITKIO", "SimpleITKIOWithReorient", "NibabelIO", "NibabelIOWithReorient")
        ),
    ],
)
def test_other_ways_to_say_the_same(read, fields):
    assert read(fields).model_dump() == Description(**CLEAN).model_dump()


def test_planning_names_a_2d_dataset(folders, capsys):
    root = folders.raw / "Dataset120_Roads"
    root.mkdir(parents=True)
    (root / "dataset.json").write_text(json.dumps(CLEAN | {"file_ending": ".png"}))
    assert "2D dataset" in refusal(capsys, "plan_and_preprocess -d 120")


def test_numbers_may_be_names(read):
    assert read(CLEAN | {"labels": {"0": 0, "11": 1}}).foreground == {1: "11"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"file_ending": ".png"}, "file_ending is .png, so this is a 2D dataset"),
        ({"file_ending": "BMP"}, "2D dataset"),
        ({"file_ending": ".tif", "overwrite_image_reader_writer": "NaturalImage2DIO"}, "NaturalImage2DIO.*2D dataset"),
        ({"file_ending": ".tif"}, "file_ending is .tif.*Convert"),
        ({"overwrite_image_reader_writer": "Tiff3DIO"}, "overwrite_image_reader_writer is Tiff3DIO"),
        ({"overwrite_image_reader_writer": "MyReader"}, "overwrite_image_reader_writer is MyReader"),
        ({"labels": {"0": "background", "1": "LV", "2": "LV"}}, "same name"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(read, change, message):
    with pytest.raises(InputError, match=f"dataset.json: .*{message}"):
        read(CLEAN | change)
