from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from octnnunet.data.description import Structure
from octnnunet.imaging.scans import scans_in
from octnnunet.inference.outputs.pictures import draw_picture
from octnnunet.inference.outputs.planes import cut_planes

STRUCTURES = [Structure(1, "absent", (1,)), Structure(2, "there", (2,))]


def planes_of(image):
    [scan] = scans_in([image], [Path("scan")])
    return cut_planes(scan, scan.channels[0].astype(np.uint8), STRUCTURES)


@pytest.mark.parametrize("stored_as", ["LPS", "RAI", "ASL"])
def test_the_head_is_up_and_the_patients_left_on_the_right(stored_as):
    voxels = np.zeros((40, 40, 40), np.uint8)
    voxels[30:35, 2:7, 26:31] = 2  # superior, anterior and left
    planes = planes_of(sitk.DICOMOrient(sitk.GetImageFromArray(voxels), stored_as))
    centres = {plane.name.split()[0]: np.argwhere(plane.classes).mean(0).tolist() for plane in planes}
    assert centres == {"Axial": [4, 28], "Coronal": [7, 28], "Sagittal": [7, 4]}
    for plane in planes:
        left, top, right, bottom = plane.view
        assert (plane.classes[int(top) : int(bottom), int(left) : int(right)] == 2).sum() == 25
        np.testing.assert_array_equal(plane.intensities, plane.classes)


@pytest.mark.parametrize(
    "spacing, turn, names",
    [
        ([1.5, 1.5, 10], 0, ["Acquired slice", "Across the slices", "Across the slices"]),
        ([1, 1, 1], 0.5, ["Axial by its header", "Oblique", "Oblique"]),
    ],
)
def test_planes_claim_no_anatomical_name_that_they_may_not_have(spacing, turn, names):
    image = sitk.Image([8, 8, 4], sitk.sitkUInt8)
    image.SetSpacing(spacing)
    image.SetDirection(Rotation.from_rotvec([0, 0, turn]).as_matrix().ravel())
    assert draw_picture(planes_of(image), STRUCTURES, frame=None).planes == names
