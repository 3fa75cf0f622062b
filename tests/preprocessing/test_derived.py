import numpy as np
import pytest
from conftest import CARDIAC
from scipy import ndimage

from octnnunet.data.dataset import load_dataset
from octnnunet.errors import InputError
from octnnunet.preprocessing import derived
from octnnunet.preprocessing.cache import CaseCache
from octnnunet.preprocessing.derived import CoarseCache, TileCache
from octnnunet.schema.plan import read_plan

NAME = "synthetic001_ED"


@pytest.fixture
def cases(trained):
    return CaseCache(load_dataset(1, trained), read_plan(CARDIAC, "octnnunetPlans", trained), trained)


def test_any_block_of_a_tile_file_equals_that_of_the_decoded_case(cases, monkeypatch):
    monkeypatch.setattr(derived, "TILE_SHAPE", (5, 7, 12))
    tiles = TileCache(cases)
    tiles.files(NAME)[0].unlink()
    tiles.fill([NAME], workers=1)
    image, labels, _ = cases.read(NAME)
    rng = np.random.default_rng(0)
    for start, size in zip(rng.integers(-8, 30, (20, 3)), rng.integers(1, 20, (20, 3)), strict=True):
        block, block_labels = np.full((1, *size), 9, np.float32), np.full(size, 9, np.uint8)
        tiles.open_case(NAME).read_block(start, block, block_labels)
        voxels = tuple(map(slice, start + 20, start + size + 20, strict=True))
        np.testing.assert_array_equal(block[0], np.pad(image[0], 20, constant_values=9)[voxels])
        np.testing.assert_array_equal(block_labels, np.pad(labels, 20, constant_values=9)[voxels])


@pytest.mark.parametrize("position", [0.001, 0.5, 0.999])
def test_a_damaged_tile_file_is_refused_by_name(cases, position):
    [path] = TileCache(cases).files(NAME)
    content = path.read_bytes()
    index = int(position * len(content))
    path.write_bytes(content[:index] + bytes(60) + content[index + 60 :])
    with pytest.raises(InputError, match=f"{path.name} is not a readable tile file"):
        tiles = TileCache(cases).open_case(NAME)
        tiles.read_block(np.zeros(3, int), np.empty((1, 32, 32, 32), np.float32), np.empty((32, 32, 32), np.uint8))


def test_a_coarse_copy_keeps_the_field_of_view_and_twice_the_resolution_of_its_labels(cases):
    coarse = CoarseCache(cases, (1, 2, 3.2))
    coarse.fill([NAME], workers=1)
    (image, labels, _), (coarse_image, coarse_labels, _) = cases.read(NAME), coarse.read(NAME)
    assert (coarse_image.shape, coarse_labels.shape) == ((1, 32, 16, 10), (32, 32, 20))
    assert coarse_image.mean() == pytest.approx(image.mean(), abs=0.02)
    expected = np.add(ndimage.center_of_mass(labels == 1), 0.5) / labels.shape
    np.testing.assert_allclose(
        np.add(ndimage.center_of_mass(coarse_labels == 1), 0.5) / (32, 32, 20), expected, atol=0.005
    )
