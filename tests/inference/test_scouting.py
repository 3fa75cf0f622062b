import json

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from oracle import blobs, random_grid
from scipy import ndimage

from octnnunet.inference.backbones import octree
from octnnunet.inference.backbones.scouting import (
    DoubtFirst,
    Scouted,
    at_leaves,
    logits_at_leaves,
    nearest_rows,
    run_scout,
)
from octnnunet.nn import Architecture, UNet
from octnnunet.octree import IntensityRange, Octree
from octnnunet.preprocessing import plan_and_preprocess
from octnnunet.training import train


@pytest.mark.parametrize("flat", [False, True])
def test_the_scouts_maps_are_read_at_each_leafs_centre(flat):
    grid = random_grid((19, 26, 21), samples=2, flat=flat)
    maps = torch.randn(3, 2, 19 if flat else 7, 9, 8, generator=torch.Generator().manual_seed(0))
    expected, scale = np.empty((3, len(grid))), np.divide(maps.shape[2:], grid.shape)
    for sample, ids in enumerate(grid.leaf_ids()):
        rows = np.unique(ids)
        points = (np.array(ndimage.center_of_mass(np.ones(grid.shape), ids, rows)) + 0.5) * scale - 0.5
        expected[:, rows] = [ndimage.map_coordinates(m, points.T, order=1, mode="nearest") for m in maps[:, sample]]
    np.testing.assert_allclose(at_leaves(maps, grid), expected, atol=1e-4)


def test_many_classes_logits_are_interpolated_by_way_of_the_features():
    grid = random_grid((19, 26, 21), samples=2, flat=False)
    scout = UNet(1, 20, Architecture(fvd=4, levels=2))
    scouted = run_scout(scout, torch.randn(2, 1, *grid.shape).numpy(), 0.125, flat=False)
    torch.testing.assert_close(logits_at_leaves(scout, scouted, grid), at_leaves(scouted.logits, grid))


def test_classes_that_are_absent_change_no_score():
    volume = blobs((16, 16, 16), 0)[None]
    present = torch.randn(3, 8, 8, 8, generator=torch.Generator().manual_seed(0)) * 4
    with_absent = torch.cat([present, present.amin().expand(30, 8, 8, 8) - 10])
    scores = [DoubtFirst(logits, 5, 4, IntensityRange(), 0)(volume, False) for logits in (present, with_absent)]
    for few, many in zip(*scores, strict=True):
        np.testing.assert_array_equal(few, many)


def test_each_leaf_takes_the_features_of_the_scouts_voxel_at_its_centre():
    grid = random_grid((19, 26, 21), samples=2, flat=False)
    shape = (7, 9, 8)
    expected = np.empty(len(grid), int)
    for sample, ids in enumerate(grid.leaf_ids()):
        rows = np.unique(ids)
        centres = np.array(ndimage.center_of_mass(np.ones(grid.shape), ids, rows)) + 0.5
        voxels = (centres * shape / grid.shape + 1e-9).astype(int)
        expected[rows] = np.ravel_multi_index((sample, *voxels.T), (2, *shape))
    np.testing.assert_array_equal(nearest_rows(grid, shape, torch.device("cpu")), expected)


def test_doubt_gets_leaves_first_and_intensities_get_the_rest():
    volume = blobs((32, 32, 32), 0) * 1000
    distance = torch.arange(16.0).expand(16, 16, 16) * 2 - 11  # the scout's border lies between x = 11 and 12
    score = DoubtFirst(
        torch.stack([distance, -distance]) * 2, sure_margin=5, edge_margin=4, then=IntensityRange(), floor=0
    )
    tight, ample = (Octree.from_dense(volume, footprint=footprint, score=score) for footprint in (0.16, 0.4))
    tight_voxels, ample_voxels = (tree.grid.volumes[tree.leaf_ids()] == 1 for tree in (tight, ample))
    assert tight_voxels[..., 10:14].all() and ample_voxels[..., 10:14].all()
    assert tight_voxels.mean() < 0.14 < 0.3 < ample_voxels.mean()
    elsewhere = np.abs(volume[..., 16:])
    assert elsewhere[ample_voxels[..., 16:]].mean() > 5 * elsewhere[~ample_voxels[..., 16:]].mean()


def write_specks_and_threads(root):
    """A ball that any scout sees, three specks two voxels wide, and a thread one voxel thick."""
    rng = np.random.default_rng(0)
    for name in ("imagesTr", "labelsTr"):
        (root / name).mkdir(parents=True)
    labels = {"background": 0, "ball": 1, "speck": 2, "thread": 3}
    description = {"channel_names": {"0": "CT"}, "labels": labels, "file_ending": ".nrrd"}
    (root / "dataset.json").write_text(json.dumps(description))
    for case in range(10):
        centre = rng.uniform(10, 22, (3, 1, 1, 1))
        truth = (np.linalg.norm(np.indices((32, 32, 32)) - centre, axis=0) < 5).astype(np.uint8)
        for z, y, x in rng.integers(2, 28, (3, 3)):
            truth[z : z + 2, y : y + 2, x : x + 2] = 2
        truth[*np.linspace(*rng.uniform((0, 2, 2), (4, 30, 30), (2, 3)) + [[0] * 3, [27, 0, 0]], 30).astype(int).T] = 3
        image = np.array([0, 150, 400, 700])[truth] + rng.normal(0, 10, truth.shape)
        sitk.WriteImage(sitk.GetImageFromArray(image), root / "imagesTr" / f"{case}_0000.nrrd")
        sitk.WriteImage(sitk.GetImageFromArray(truth), root / "labelsTr" / f"{case}.nrrd")


def test_small_and_thin_structures_are_found_although_the_scout_is_sure_of_their_absence(folders, monkeypatch):
    write_specks_and_threads(folders.raw / "Dataset002_Specks")
    scout = octree.run_scout

    def blind(*arguments):
        maps, features = scout(*arguments)
        return Scouted(torch.cat([maps[:2], maps[:2].detach().amax(0).expand_as(maps[2:]) - 8]), features)

    monkeypatch.setattr(octree, "run_scout", blind)
    sizes = {"footprint": 0.125, "scout_footprint": 0.05, "fvd": 8, "batch_size": 1}
    plan_and_preprocess(2, configurations=["refining"], device="cpu", **sizes)
    path = folders.plan_file("Dataset002_Specks")
    path.write_text(path.read_text().replace('"refining"', '"octree"').replace('"levels": 1', '"levels": 3'))
    [summary] = train(2, "octree", 0, epochs=8, device="cpu").values()
    assert min(summary.mean[label]["Dice"] for label in (1, 2, 3)) > 0.85
