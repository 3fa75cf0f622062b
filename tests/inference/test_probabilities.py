"""Probabilities that are kept only near structures, against the dense arrays that they stand for."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from monai.data.utils import compute_importance_map, dense_patch_slices
from monai.inferers import sliding_window_inference
from oracle import random_grid
from torch.nn import functional

from octnnunet.errors import InputError
from octnnunet.imaging.boxes import Box
from octnnunet.imaging.resampling import resize, resized_classes
from octnnunet.inference.backbones.class_maps import enlarged_maps, interpolated_maps
from octnnunet.inference.models.answers import join_answers
from octnnunet.inference.models.model import Finding, Search
from octnnunet.inference.models.votes import gather_votes
from octnnunet.inference.models.windows import fill_answer, place_windows, window_weights
from octnnunet.nn import Architecture
from octnnunet.octree import OctreeGrid
from octnnunet.schema.configuration import Configuration, SlidingWindow
from octnnunet.schema.recipe import Recipe
from octnnunet.transform.probabilities import Probabilities, class_maps, negligible_among


def balls(shape, classes, seed):
    """Logits of a few small balls on a sure background."""
    rng = np.random.default_rng(seed)
    positions = np.indices(shape).T
    logits = [np.zeros(shape)]
    for _ in range(1, classes):
        distance = np.linalg.norm(positions - rng.uniform(0, shape), axis=-1).T
        logits.append(2 * (rng.uniform(3, 7) - distance))
    return torch.tensor(np.stack(logits), dtype=torch.float32)


def gathered(maps, shape, classes):
    probabilities = Probabilities(Box.whole(shape), classes)
    for each in maps:
        probabilities.add(*each)
    return probabilities


@pytest.mark.parametrize("seed", range(3))
def test_any_box_reads_as_the_dense_array_does(seed):
    rng = np.random.default_rng(seed)
    dense = balls((20, 45, 70), 4, seed).softmax(0).numpy()
    start = rng.integers(-40, 40, 3)
    probabilities = Probabilities.of(dense, start)
    np.testing.assert_allclose(probabilities.dense(), dense, atol=1e-6)
    corner = rng.integers(-10, 15, 3)
    box = Box(corner, corner + rng.integers(1, 60, 3))
    expected = box.cut(dense, np.array([1, 0, 0, 0]))
    np.testing.assert_allclose([probabilities.read(index, box.moved(start)) for index in range(4)], expected, atol=1e-6)
    place, mask = probabilities.found(2)
    np.testing.assert_array_equal(np.argwhere(mask) + place.start - start, np.argwhere(dense[2] > 0.5))


@pytest.mark.parametrize("offset", [0, 3])
def test_probabilities_add_up_whether_or_not_their_tiles_coincide(offset):
    first, second = (balls((20, 45, 70), 4, seed).softmax(0).numpy().round(2) for seed in (1, 2))
    total = Probabilities.of(first)
    other = Probabilities.of(second[..., offset:], (0, 0, offset))
    total.add_all(other)
    total.multiply(0.5)
    np.testing.assert_allclose(total.dense()[1:, ..., offset:], (first + second)[1:, ..., offset:] / 2)
    np.testing.assert_array_equal(other.dense()[1:], second[1:, ..., offset:])


def test_agreement_is_dice_and_nan_for_a_class_that_neither_finds():
    first, second = np.zeros((2, 3, 1, 1, 80), np.float32)
    first[1, ..., 20:50] = 1
    second[1, ..., 40:70] = 1
    first[0], second[0] = 1 - first[1], 1 - second[1]
    np.testing.assert_allclose(Probabilities.of(first).agreement(Probabilities.of(second)), [1 / 3, 1 / 3, np.nan])


def test_where_boxes_overlap_the_one_that_is_surer_of_a_structure_counts():
    first, second = (balls((9, 20, 50), 3, seed).softmax(0).numpy() for seed in (1, 2))
    joined = join_answers([Probabilities.of(first), Probabilities.of(second, (0, 0, 5))], Box.whole((9, 20, 55)))
    expected = np.concatenate([first, second[..., -5:]], -1)
    expected[..., 5:50] = np.where(second[0, ..., :45] <= first[0, ..., 5:], second[..., :45], first[..., 5:])
    np.testing.assert_allclose(joined.dense(), expected, atol=1e-6)


@pytest.mark.parametrize("target", [(20, 45, 70), (37, 90, 131), (9, 45, 33)])
def test_labels_from_parts_equal_those_of_the_whole_resized_volume(target):
    dense = balls((20, 45, 70), 5, 0).softmax(0)
    probabilities = gathered(class_maps(dense.numpy(), 0.01), dense.shape[1:], 5)

    def scores_in(box):
        return {index: probabilities.read(index, box) for index in [0, *probabilities.contenders(box)]}

    np.testing.assert_array_equal(resized_classes(scores_in, dense.shape[1:], target), resize(dense, target).argmax(0))


@pytest.mark.parametrize("on_host", [True, False])
@pytest.mark.parametrize("flat", [False, True])
def test_each_class_is_interpolated_near_itself_as_on_the_whole_tree(flat, on_host):
    grid = random_grid((27, 61, 70), samples=1, flat=flat)
    shares = grid.average(balls(grid.shape, 4, 3).softmax(0).numpy()[None])
    expected = grid.interpolate(shares)[0].clip(0, 1)
    if not on_host:
        grid = OctreeGrid(torch.from_numpy(grid.levels), grid.shape, flat=flat)
    maps = list(interpolated_maps(grid, torch.from_numpy(shares.T).log(), 0.002))
    np.testing.assert_allclose(gathered(maps, grid.shape, 4).dense(), expected, atol=0.004)
    assert all(each.box.voxels < 0.6 * expected[0].size for each in maps[1:])


def test_a_part_of_a_tree_must_be_whole_blocks():
    with pytest.raises(InputError, match="whole blocks"):
        random_grid((20, 20, 20), samples=1, flat=False).part((0, 4, 0), (20, 20, 20))


def test_downsampled_logits_are_enlarged_only_where_the_background_is_in_doubt():
    logits = balls((20, 70, 70), 3, 4)
    shape = (41, 150, 133)
    maps = list(enlarged_maps(logits, shape, 0.005))
    expected = functional.interpolate(logits[None], shape, mode="trilinear")[0].softmax(0)
    np.testing.assert_allclose(gathered(maps, shape, 3).dense(), expected, atol=0.005)
    assert sum(each.box.voxels for each in maps) < 0.2 * expected.numel()


def predict_in_windows(logits, settings):
    """By a network that, like a real one, depends on its window."""
    configuration = Configuration(
        backbone="dense",
        architecture=Architecture(),
        patch_size=(16, 16, 20),
        batch_size=1,
        recipe=Recipe(epochs=1),
        sliding_window=settings,
    )
    windows = []

    def look(window):
        windows.append(window)
        return class_maps(network(logits[None, :, *window.slices(logits.shape[1:])])[0].numpy())

    answer = Probabilities(Box.whole(logits.shape[1:]), len(logits))
    fill_answer(answer, answer.box, look, configuration, 0)
    return answer.dense(), len(windows)


def network(batch):
    return (batch * torch.linspace(0.5, 1.5, batch.shape[-1])).softmax(1)


@pytest.mark.parametrize("size", [(1, 16, 21), (45, 7, 33), (15, 50, 66)])
@pytest.mark.parametrize(("overlap", "sigma"), [(0.5, 0.125), (0, 0.7), (0.3, 0.03)])
def test_windows_have_exactly_monais_places_and_weights(size, overlap, sigma):
    settings = SlidingWindow(overlap=overlap, sigma=sigma)
    shape = (45, 51, 67)
    start = np.array([-3, 0, 8])
    steps = [max(int(side * (1 - overlap)), 1) for side in size]
    windows = place_windows(Box.whole(shape).moved(start), size, settings)
    assert [window.moved(-start).slices(shape) for window in windows] == dense_patch_slices(shape, size, steps)
    np.testing.assert_array_equal(window_weights(size, settings), compute_importance_map(size, "gaussian", sigma))


def test_windows_blend_as_monais_do_and_empty_ones_can_be_skipped():
    logits = balls((45, 51, 67), 2, 5)
    expected = sliding_window_inference(logits[None], (16, 16, 20), 1, network, overlap=0.5, mode="gaussian")[0].numpy()
    blended, all_windows = predict_in_windows(logits, SlidingWindow())
    np.testing.assert_allclose(blended, expected, atol=1e-5)
    skipping, windows = predict_in_windows(logits, SlidingWindow(skip_below=0.02))
    np.testing.assert_allclose(skipping, expected, atol=0.02)
    np.testing.assert_array_equal(skipping.argmax(0), expected.argmax(0))
    assert windows < 0.5 * all_windows


def test_a_network_that_is_unsure_among_a_hundred_classes_keeps_none_of_them():
    dense = torch.randn(118, 8, 8, 8, generator=torch.Generator().manual_seed(0)).mul(0.3).softmax(0).numpy()
    assert [each.channel for each in class_maps(dense, negligible_among(118))] == [0]


class Fold:
    """Finds a bar from voxel 0 up to `end`, of 200."""

    def __init__(self, end, box="a box"):
        self.box = box
        self.plan = SimpleNamespace(least_fold_gain=0.001, trim_padding=False)
        self.configuration = SimpleNamespace(downsampling=(1, 1, 1))
        self.bar = (np.arange(200) < end).astype(np.float32).reshape(1, 1, -1)
        self.known = None

    def prepare_input(self, volume):
        return volume

    def restore_resolution(self, finding, source, *, exact):
        return finding.probabilities

    def segment_downsampled(self, source, *, exact, known=(), settled=None):
        self.known = known
        self.settled = settled
        return Finding(Probabilities.of(np.stack([1 - self.bar, self.bar])), Search(None, [self.box], None))


@pytest.mark.parametrize(
    ("ends", "every_fold", "ran"),
    [
        ([100, 101, 0, 0, 0], False, 2),
        ([100, 101, 0, 0, 0], True, 5),
        ([100, 108, 104, 0, 0], False, 3),
        ([100, 30, 100, 100, 100], False, 5),
        ([0, 0, 100, 100, 100], False, 5),
    ],
)
def test_folds_vote_until_more_could_not_improve_the_mask(ends, every_fold, ran):
    folds = [Fold(end) for end in ends]
    votes = gather_votes(folds, None, every_fold=every_fold)
    assert votes.folds == ran == sum(fold.known is not None for fold in folds)
    np.testing.assert_allclose(votes.probabilities.dense()[1], np.mean([fold.bar for fold in folds[:ran]], 0))


@pytest.mark.parametrize(
    ("first", "second", "box", "is_settled"),
    [(100, 108, "a box", True), (100, 30, "a box", False), (100, 108, "another", False), (0, 0, "a box", False)],
)
def test_later_folds_skip_their_locators_only_if_two_have_found_the_same(first, second, box, is_settled):
    folds = [Fold(first), Fold(second, box), Fold(100)]
    votes = gather_votes(folds, None, every_fold=True)
    assert [fold.settled for fold in folds] == [None, None, votes.search if is_settled else None]


def test_folds_share_their_boxes_unless_the_first_two_disagree():
    for second, shared in ((108, ["a box"]), (30, [])):
        folds = [Fold(100), Fold(second), Fold(100)]
        gather_votes(folds, None, every_fold=True)
        assert [fold.known for fold in folds[1:]] == [["a box"], shared]
