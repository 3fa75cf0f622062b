import numpy as np
from scipy import ndimage

from octnnunet.imaging.intensities import scheme_for
from octnnunet.imaging.masks import bounding_box, with_neighbours


def test_boxes_and_morphology_are_scipys():
    mask = np.pad(np.random.default_rng(0).random((6, 7, 8)) < 0.95, [(0, 3), (2, 1), (4, 0)])
    cube = np.ones((3, 3, 3))
    assert [bounding_box(mask)] == ndimage.find_objects(mask.astype(np.uint8))
    dilated = with_neighbours(mask, np.logical_or, range(3))
    np.testing.assert_array_equal(dilated, ndimage.binary_dilation(mask, cube))
    eroded = with_neighbours(mask, np.logical_and, range(3))
    np.testing.assert_array_equal(eroded, ndimage.binary_erosion(mask, cube, border_value=1))


def test_spellings_of_ct():
    assert [scheme_for(name) for name in ("CT", "ct", " CTA", "MRI")] == ["ct", "ct", "ct", "zscore"]
