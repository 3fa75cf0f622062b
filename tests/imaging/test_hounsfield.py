from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

from octnnunet.errors import InputError
from octnnunet.imaging.hounsfield import check_ct, offset_from_hu, without_implants
from octnnunet.transform.size import check_extent

RADII = np.linalg.norm(np.mgrid[-1:1:32j, -1:1:32j, -1:1:32j], axis=0)


def body(*layers):
    """Shells of these HU from the middle outwards, blurred and noisy."""
    sharp = np.array(layers, float)[np.minimum(RADII * len(layers), len(layers) - 1).astype(int)]
    return ndimage.gaussian_filter(sharp, 0.6) + np.random.default_rng(0).normal(0, 25, RADII.shape)


CHEST = body(400, 400, 60, -850, -850, 40, -100, -1000)
HEAD = body(30, 30, 30, 1000, 40, -1000, -1000)


@pytest.mark.parametrize("padding", [None, -1000, -2000, -3024])
@pytest.mark.parametrize("hu, offset", [(CHEST, 0), (CHEST, 1024), (CHEST, -1024), (HEAD, 0), (HEAD, 1024)])
def test_an_offset_is_found_whatever_the_padding(hu, padding, offset):
    values = hu + offset if padding is None else np.where(RADII > 1.2, padding, hu + offset)
    assert offset_from_hu(values) == offset


@pytest.mark.parametrize("hu", [body(1000, 1000, 1000, 60, -100), body(-850, -850), body(250, 700, 1000, 700, 50, 50)])
def test_dense_contrast_lung_and_bone_are_in_hu(hu):
    assert offset_from_hu(hu) == 0


def test_no_ct_is_under_a_millimetre_wide():
    check_ct(CHEST, [0.2] * 3, Path("mouse"))
    with pytest.raises(InputError, match="chest measures 0.32 mm"):
        check_ct(CHEST, [0.01] * 3, Path("chest"))


def test_a_large_implant_becomes_water_and_a_wire_stays():
    expected = CHEST.copy()
    expected[20, 20, :] = 9000
    expected[:8, :8, :12] = 0
    scan = np.where(expected == 0, 30000, expected)
    np.testing.assert_array_equal(without_implants(scan, [2, 2, 2]), expected)
    np.testing.assert_array_equal(without_implants(scan, [1, 1, 1]), scan)


@pytest.mark.parametrize("usual_mm", [0.45, 2.5])
def test_a_wrong_unit_is_absurd_and_another_field_of_view_is_not(usual_mm):
    def check(shape, spacing):
        check_extent(Path("scan"), shape, spacing, np.full(3, 160), [usual_mm] * 3)

    heart = [256, 512, 512], [0.6, 0.4, 0.4]
    chest = [134, 512, 512], [3, 0.9, 0.9]
    for shape, spacing in heart, chest, ([400, 512, 512], [5, 1.4, 1.4]), ([20, 160, 160], [0.6, 1, 1]):
        check(shape, spacing)
    for (shape, spacing), factor in [(heart, 0.1), (chest, 0.1), (chest, 0.001), (heart, 10), (heart, 1000)]:
        with pytest.raises(InputError, match="scan measures"):
            check(shape, np.multiply(spacing, factor))


def test_a_fine_scan_of_the_heart_suits_a_model_of_the_whole_body():
    check_extent(Path("scan"), [256, 512, 512], [0.6, 0.4, 0.4], np.array([1800, 500, 500]), [3, 3, 3])
