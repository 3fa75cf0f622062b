import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from oracle import blobs, random_grid
from scipy import ndimage

from octnnunet.errors import InputError
from octnnunet.octree import IntensityRange, Octree, OctreeGrid, VoxelPriority, coding, storage
from octnnunet.octree.cells import smallest_footprint


def recursive_leaves(volume, tau, flat):
    """Every leaf's box, straight from the definition."""

    def visit(corner, width):
        sides = (1 if flat else width, width, width)
        box = tuple(
            slice(c, min(c + side, size)) for c, side, size in zip(corner, sides, volume.shape[1:], strict=True)
        )
        if volume[:, *box].size and (width == 1 or np.ptp(volume[:, *box], axis=(1, 2, 3)).max() <= tau):
            yield box
        elif volume[:, *box].size:
            for child in np.ndindex(1 if flat else 2, 2, 2):
                yield from visit(corner + np.array(child) * (width // 2), width // 2)

    block = np.array([1 if flat else 8, 8, 8])
    return [box for index in np.ndindex(*-(-np.array(volume.shape[1:]) // block)) for box in visit(index * block, 8)]


def random_case(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(1, 24, 3).tolist())
    return np.stack([blobs(shape, seed + channel) for channel in range(1 + seed % 3)]), seed % 4 == 0, rng


@pytest.mark.parametrize("seed", range(16))
def test_leaves_and_means_follow_the_definition(seed):
    volume, flat, _ = random_case(seed)
    tree, boxes = Octree.from_dense(volume, tau=4, flat=flat), recursive_leaves(volume, 4, flat)
    ids, dense = tree.leaf_ids(), tree.to_dense()
    assert sorted(ids[box].item(0) for box in boxes) == list(range(len(tree)))
    for box in boxes:
        assert np.ptp(ids[box]) == 0
        np.testing.assert_allclose(
            dense[:, *box].reshape(len(volume), -1)[:, 0], volume[:, *box].mean((1, 2, 3)), atol=1e-4
        )
    assert tree.footprint == len(boxes) / ids.size


@pytest.mark.parametrize("seed", range(40))
def test_a_footprint_is_never_exceeded_and_no_lower_tau_fits(seed):
    volume, flat, rng = random_case(seed)
    volume = volume.round() if seed % 2 else volume  # rounding makes ties
    footprint = rng.uniform(Octree.from_dense(volume, tau=np.inf, flat=flat).footprint, 1)
    tree = Octree.from_dense(volume, footprint=footprint, flat=flat)
    assert tree.footprint <= footprint
    assert len(Octree.from_dense(volume, tau=tree.tau, flat=flat)) == len(tree) or footprint == 1
    if tree.tau > 0:
        lower = float(np.nextafter(np.float32(tree.tau), np.float32(0)))
        assert Octree.from_dense(volume, tau=lower, flat=flat).footprint > footprint


@pytest.mark.parametrize("seed", range(16))
def test_the_smallest_footprint_is_accepted_and_a_lower_one_refused(seed):
    volume, flat, _ = random_case(seed)
    unsplit = len(recursive_leaves(volume, np.inf, flat))
    least = smallest_footprint(volume.shape[1:], flat)
    assert least == unsplit / volume[0].size
    assert len(OctreeGrid.of(volume[None], [IntensityRange()], least, flat=flat)) == unsplit
    with pytest.raises(InputError, match="at least") as refusal:
        OctreeGrid.of(volume[None], [IntensityRange()], 0.999 * least, flat=flat)
    advised = float(re.search(r"at least ([\d.]+),", str(refusal.value))[1])
    assert least <= advised <= 1.01 * least


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int16, np.int32, np.float16, np.float32, np.float64])
def test_tau_zero_is_lossless_through_a_file(dtype, tmp_path):
    rng = np.random.default_rng(0)
    volume = (np.kron(rng.random((3, 3, 3)), np.ones((7, 6, 9))) * (2**30 if dtype == np.int32 else 200)).astype(dtype)
    volume[3, 4, 5] = 0
    Octree.from_dense(volume, tau=0).save(tmp_path / "tree")
    tree = Octree.load(tmp_path / "tree")
    assert tree.footprint < 0.8
    np.testing.assert_array_equal(tree.to_dense(), volume)


@pytest.mark.parametrize("seed", range(4))
def test_a_file_gives_back_the_same_tree_in_little_more_than_its_values(seed, tmp_path):
    volume, flat, _ = random_case(seed)
    tree = Octree.from_dense(volume, tau=2.5, flat=flat)
    tree.save(tmp_path / "tree.npz")
    loaded = Octree.load(tmp_path / "tree.npz")
    assert (loaded.tau, loaded.grid.flat) == (2.5, flat)
    np.testing.assert_array_equal(loaded.leaf_ids(), tree.leaf_ids())
    np.testing.assert_array_equal(loaded.to_dense(), tree.to_dense())
    assert (tmp_path / "tree.npz").stat().st_size < tree.values.nbytes + volume[0].size / 16 + 2500


@pytest.mark.parametrize("seed", range(12))
def test_a_finely_split_volume_is_coded_without_loss(seed, tmp_path):
    volume, flat, rng = random_case(seed)
    noise = rng.integers(-(2**15), 2**15, volume.shape)  # differences that wrap around
    volume = (volume.clip(-9, 9).astype(np.float16), np.uint8(volume.clip(0, 25) * 10), np.int16(noise))[seed // 4]
    tree = Octree.from_dense(volume, tau=0, flat=flat)
    tree.save(path := tmp_path / "tree.npz")
    with np.load(path) as archive:
        arrays = dict(archive)
    assert "changes" in arrays
    np.testing.assert_array_equal(storage.read_dense(path), volume)
    np.testing.assert_array_equal(Octree.load(path).values, tree.values)
    arrays["changes"][len(arrays["changes"]) // 2] ^= 1
    np.savez(path, **arrays)
    with pytest.raises(InputError, match="tree.npz"):
        storage.read_dense(path)


@pytest.mark.parametrize("size", [1, 1000, 1 << 17, 1 << 20])
def test_a_frame_is_refused_unless_it_is_whole_and_of_the_expected_size(size):
    content = np.random.default_rng(0).integers(0, 4, size, np.uint8)
    frame = coding.pack(content)
    np.testing.assert_array_equal(coding.unpack(frame, size), content)
    wrong_checksum = frame.copy()
    wrong_checksum[-1] ^= 1
    for damaged in (wrong_checksum, frame[:-1], frame[:-4], frame[: len(frame) // 2], frame[:0]):
        with pytest.raises(ValueError):
            coding.unpack(damaged, size)
    with pytest.raises(ValueError, match="does not hold"):
        coding.unpack(frame, size - 1)


def test_a_smooth_volume_takes_a_fraction_of_its_values(tmp_path):
    volume = (ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(40, 40, 40)), 3) * 5000).astype(np.int16)
    Octree.from_dense(volume, tau=0).save(tmp_path / "tree.npz")
    assert (tmp_path / "tree.npz").stat().st_size < volume.nbytes / 3


@pytest.mark.parametrize(
    "change", [{"octree_version": 3}, {"shape": [99, 99, 99]}, {"values": np.zeros((3, 1))}, {"values": np.array([{}])}]
)
def test_a_damaged_pickled_or_newer_file_is_refused(change, tmp_path):
    path = tmp_path / "tree.npz"
    Octree.from_dense(blobs((9, 9, 9), 0), tau=1).save(path)
    with np.load(path) as archive:
        arrays = dict(archive)
    np.savez(path, **(arrays | change))
    with pytest.raises(InputError, match="tree.npz"):
        Octree.load(path)


def test_the_split_score_decides_where_the_leaves_go():
    volume = np.zeros((16, 16, 16), np.float32)
    volume[1, 1, 1], volume[14, 14, 14] = -1000, 100
    priority = np.zeros_like(volume)
    priority[1, 14, 1] = 1
    for score, voxel in (
        (None, (1, 1, 1)),
        (IntensityRange((0, 500)), (14, 14, 14)),
        (VoxelPriority(priority), (1, 14, 1)),
    ):
        ids = Octree.from_dense(volume, footprint=29 / 16**3, score=score).leaf_ids()
        assert ndimage.sum_labels(np.ones_like(volume), ids, ids[voxel]) == 1


@pytest.mark.parametrize(
    "volume, options",
    [
        (np.zeros((8, 8)), {"tau": 0}),
        (np.zeros((8, 8, 8)), {}),
        (np.zeros((8, 8, 8)), {"tau": -1}),
        (np.zeros((8, 8, 8)), {"footprint": 12.5}),
        (np.zeros((8, 8, 8)), {"footprint": 0.001}),
        (np.full((8, 8, 8), np.nan), {"tau": 0}),
    ],
)
def test_bad_arguments_are_refused(volume, options):
    with pytest.raises(InputError):
        Octree.from_dense(volume, **options)


@pytest.mark.parametrize("around, one", [(3, 0), (0, 3), (2, 1), (4, 4)])
def test_levels_that_are_no_tree_are_refused(around, one):
    levels = np.full((1, 4, 4, 4), around)
    levels[0, 1, 2, 3] = one
    with pytest.raises(InputError):
        OctreeGrid(levels, (8, 8, 8))


def test_the_gpu_check_runs_through_without_the_imaging_libraries():
    absent = dict.fromkeys(
        ["SimpleITK", "monai", "pydantic", "rich", "compression.zstd", "isal", "psutil", "safetensors"]
    )
    code = f"import sys; sys.modules.update({absent}); from tools.check_cuda import main; main()"
    command = [sys.executable, "-c", code, "--device", "cpu", "--batches", "tiny"]
    assert "All agree" in subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)


@pytest.mark.parametrize("flat", [False, True])
def test_boxes_are_the_extents_of_the_leaves(flat):
    grid = random_grid((19, 26, 21), samples=2, flat=flat)
    found = ndimage.find_objects(grid.leaf_ids() + 1)
    expected = [[*(side.start for side in box), *(side.stop - side.start for side in box[1:])] for box in found]
    np.testing.assert_array_equal(grid.boxes(), expected)


@pytest.mark.parametrize("flat", [False, True])
def test_interpolation_restores_a_ramp_without_steps(flat):
    grid = random_grid((48, 48, 56), samples=2, flat=flat)
    ramps = np.einsum("sca,adhw->scdhw", np.random.default_rng(0).normal(size=(2, 3, 3)), np.indices(grid.shape))
    inner = (..., *[slice(16, -16)] * 3)  # beyond the outermost centres the values stay level
    np.testing.assert_allclose(grid.interpolate(grid.average(ramps))[inner], ramps[inner], atol=1e-3)
    assert np.abs(grid.expand(grid.average(ramps)) - ramps)[inner].max() > 1


@pytest.mark.parametrize("seed", range(10))
def test_interpolation_keeps_single_voxels_and_sums(seed):
    rng = np.random.default_rng(seed)
    grid = random_grid(tuple(rng.integers(1, 30, 3).tolist()), 1 + seed % 2, flat=seed % 3 == 0, seed=seed)
    values = rng.dirichlet([1, 1, 1], len(grid)).astype(np.float32)
    smooth, kept = grid.interpolate(values), grid.leaf_ids() >= grid.first_voxel_row
    np.testing.assert_array_equal(smooth[:, 0][kept], values[grid.leaf_ids()[kept], 0])
    np.testing.assert_allclose(smooth.sum(1), 1, atol=1e-5)


@pytest.mark.parametrize("width, kept", [(2, 1), (4, 0.5), (8, 0.3)])
def test_interpolation_rounds_a_structure_of_one_leaf_but_keeps_it(width, kept):
    cube = np.zeros((24, 24, 24))
    cube[8 : 8 + width, 8 : 8 + width, 8 : 8 + width] = 1
    tree = Octree.from_dense(cube, tau=0)
    found = tree.grid.interpolate(tree.values)[0, 0] > 0.5
    assert found.sum() == (found * cube).sum() >= kept * width**3


@pytest.mark.parametrize("on_host", [True, False])
@pytest.mark.parametrize("flat", [False, True])
def test_each_leafs_voxels_are_counted_by_class(flat, on_host):
    grid = random_grid((19, 26, 21), samples=2, flat=flat)
    labels = np.random.default_rng(0).integers(0, 5, (2, *grid.shape), np.uint8)
    labels[:, :, :9] = 0
    expected = np.zeros((5, len(grid)))
    np.add.at(expected, (labels, grid.leaf_ids()), 1)
    if not on_host:
        grid, labels = OctreeGrid(torch.from_numpy(grid.levels), grid.shape, flat=flat), torch.from_numpy(labels)
    np.testing.assert_array_equal(grid.class_counts(labels, 4), expected[:4])
