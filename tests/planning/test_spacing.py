"""The plan's grid, and the shapes of the networks' cells on it. The scans here are synthetic."""

import numpy as np
import pytest
import SimpleITK as sitk
from commands import run
from conftest import CARDIAC

from octnnunet.data.dataset import load_dataset
from octnnunet.data.identity import CaseDigests
from octnnunet.errors import InputError
from octnnunet.planning.fingerprint import take_fingerprint
from octnnunet.planning.label_detail import measure_border_errors
from octnnunet.planning.options import Options
from octnnunet.planning.planner import Planner
from octnnunet.planning.spacing import MAX_UPSAMPLED_VOXELS, plan_sampling
from octnnunet.preprocessing import plan_and_preprocess
from octnnunet.preprocessing.cache import CaseCache
from octnnunet.schema.plan import read_plan
from octnnunet.schema.preprocessing import Sampling


def plan_grid(spacings, extent=160):
    spacings = np.array(spacings, float)
    return plan_sampling(np.round(extent / spacings), spacings, None)


@pytest.mark.parametrize(
    ("spacings", "expected", "keeps_slices"),
    [
        ([(3, 1, 1)] * 6 + [(0.6, 0.4, 0.4)] * 3, (0.6, 0.4, 0.4), False),
        ([(3, 1, 1)] * 30 + [(0.6, 0.4, 0.4)], (3, 1, 1), False),
        ([(1, 0.8, 0.8), (1.2, 0.9, 0.9), (1, 0.7, 0.7)], (1, 0.8, 0.8), False),
        ([(10, 1.5, 1.5)] * 5 + [(5, 1.4, 1.4)] * 2, (10, 1.5, 1.5), True),
    ],
)
def test_the_grid_keeps_the_finest_scans_detail_unless_they_are_outliers(spacings, expected, keeps_slices):
    sampling = plan_grid(spacings)
    assert sampling.spacing == expected
    assert (sampling.get_downsampling(20)[0] == 1) == keeps_slices


def test_a_fine_scan_does_not_make_a_long_one_too_large():
    sampling = plan_grid([(3, 1, 1), (3, 1, 1), (0.3, 0.2, 0.2)], extent=500)
    assert 0.8 * MAX_UPSAMPLED_VOXELS < 500**3 / np.prod(sampling.spacing) < 1.01 * MAX_UPSAMPLED_VOXELS


def test_the_spacing_option_sets_the_grid_of_the_caches(raw, folders):
    run("plan_and_preprocess -d 1 --spacing 16 4 5 --fvd 4")
    plan = read_plan(CARDIAC, "octnnunetPlans", folders)
    assert CaseCache(load_dataset(1, folders), plan, folders).read("synthetic001_ED")[1].shape == (10, 40, 32)
    assert plan_and_preprocess(1, spacing=[8], preprocess=False).preprocessing.sampling.spacing == (8, 8, 8)
    for spacing, cause in ([1, 2], "1 or 3 values"), ([0], "greater than 0"), ([0.001], "The limit is"):
        with pytest.raises(InputError, match=cause):
            plan_and_preprocess(1, spacing=spacing)


def test_thin_anisotropic_slices_get_near_cubic_cells_at_every_level(raw, folders):
    for path in raw.glob("*/*.nii.gz"):
        image = sitk.ReadImage(path)
        image.SetSpacing((0.244, 0.244, 0.75))
        sitk.WriteImage(image, path)
    dataset = load_dataset(1, folders)
    fingerprint = take_fingerprint(CaseDigests(dataset), 1)
    fingerprint = fingerprint.model_copy(update={"shapes": [(206, 512, 512)] * len(dataset.cases)})
    plan = Planner(dataset, fingerprint, Options(whole_scans=True, device="cpu", memory_gb=16)).plan()
    octree = plan.configuration("octree")
    voxel = np.multiply(octree.downsampling, (0.75, 0.244, 0.244))
    assert voxel.max() < 1.02 * voxel.min() and not octree.flat
    assert octree.refiner.cell_shape == (1, 2, 2) and not octree.refiner.architecture.flat_poolings
    assert not plan.configuration("octree_tau").flat
    assert plan.configuration("dense").architecture.flat_poolings == 2


def test_detail_is_measured_on_borders_and_not_at_ignored_slabs():
    z, y, x = np.indices((48, 64, 64))
    radius = np.sqrt((z - 24) ** 2 + (y - 32) ** 2 + (x - 32) ** 2)
    smooth = (radius < 20).astype(np.uint8)
    ribbed = (radius < 18 + 3 * np.sin(x)).astype(np.uint8)
    with_slabs = np.where(z // 8 % 3 == 1, 2, smooth).astype(np.uint8)
    smooth_errors, ribbed_errors, slab_errors = (
        measure_border_errors(classes, (1, 1, 1), Sampling(spacing=(1, 1, 1)), 2)
        for classes in (smooth, ribbed, with_slabs)
    )
    assert smooth_errors[1] < 0.05 and ribbed_errors[1] > 3 * smooth_errors[1]
    assert slab_errors[1] < 2 * smooth_errors[1]
    assert not measure_border_errors(
        np.where(z < 20, 1, 2).astype(np.uint8), (1, 1, 1), Sampling(spacing=(1, 1, 1)), 2
    ).any()
