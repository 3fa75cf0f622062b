import pytest

from octnnunet.data.pairing import pair_files
from octnnunet.imaging.files import list_images


@pytest.mark.parametrize(
    "images, labels, channels, causes",
    [
        ("p1_0000.nii p1_0000.mha", "p1.nii", 1, ["same name"]),
        ("p1_0000.nii", "p1.nii p1.mha", 1, ["same name"]),
        ("p1_0000.nii", "p1.nii", 2, ["one file for each of 2"]),
        ("p10_0000.nii p10_0000.mha", "p1.nii p10.nii", 1, ["same name", "p1.nii has no image"]),
    ],
)
def test_a_refused_file_is_not_also_called_missing(tmp_path, images, labels, channels, causes):
    problems = []
    listings = []
    for folder, names in ((tmp_path / "images", images), (tmp_path / "labels", labels)):
        folder.mkdir()
        for name in names.split():
            (folder / name).touch()
        listings.append(list_images(folder, problems))
    assert pair_files(*listings, channels, problems) == {}
    for problem, cause in zip(problems, causes, strict=True):
        assert cause in problem
