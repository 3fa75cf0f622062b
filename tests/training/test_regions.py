"""Models that see only what lies around the structures. The scans here are synthetic."""

import json
import logging
import shutil
import signal

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from safetensors.torch import load_file
from scipy import ndimage

from octnnunet.data.folders import Folders
from octnnunet.imaging.boxes import Box, find_pieces, labelled_pieces, merge_near
from octnnunet.inference import Predictor
from octnnunet.inference.models import model
from octnnunet.inference.models.answers import drop_repeats, drop_unsupported
from octnnunet.inference.models.checkpoint import FINAL, read_run
from octnnunet.inference.models.regions import join_overlapping
from octnnunet.preprocessing import plan_and_preprocess
from octnnunet.training import Trainer, locating, train
from octnnunet.transform.coarsening import coarsen_classes
from octnnunet.transform.probabilities import Probabilities

SHAPE = (32, 40, 72)
NAME = "Dataset002_Apart"


def two_organs(seed, radii=(5, 4)):
    """A bright ball near one end of a noisy scan, and a dark one near the other."""
    rng = np.random.default_rng(seed)
    truth = np.zeros(SHAPE, np.uint8)
    for label, (x, radius) in enumerate(zip((14, 58), radii, strict=True), start=1):
        centre = np.array([16, 20, x]) + rng.uniform(-6, 6, 3)
        truth[radius > np.linalg.norm(np.indices(SHAPE).T - centre, axis=-1).T] = label
    return (np.array([300, 600, 100])[truth] + rng.normal(0, 20, SHAPE)).astype(np.float32), truth


def dice(found, truth):
    return [2 * ((found == k) & (truth == k)).sum() / ((found == k).sum() + (truth == k).sum()) for k in (1, 2)]


@pytest.fixture(scope="module")
def _root(tmp_path_factory):
    folders = Folders.under(tmp_path_factory.mktemp("apart"))
    root = folders.raw / NAME
    for name in ("imagesTr", "labelsTr"):
        (root / name).mkdir(parents=True)
    labels = {"background": 0, "bright": 1, "dark": 2}
    (root / "dataset.json").write_text(json.dumps({"channel_names": {"0": "MRI"}, "labels": labels}))
    for case in range(10):
        image, truth = two_organs(case)
        sitk.WriteImage(sitk.GetImageFromArray(image), root / "imagesTr" / f"{case}_0000.nrrd")
        sitk.WriteImage(sitk.GetImageFromArray(truth), root / "labelsTr" / f"{case}.nrrd")
    wanted = ["octree", "downsampled", "dense"]
    plan_and_preprocess(
        2,
        preset="demo",
        configurations=wanted,
        fvd=8,
        batch_size=2,
        footprint=0.4,
        scout_footprint=1,
        device="cpu",
        folders=folders,
    )
    train(2, "octree", 0, epochs=3, folders=folders)
    return folders.raw.parent


@pytest.fixture
def apart(_root, folders):
    shutil.copytree(_root, folders.raw.parent, dirs_exist_ok=True)
    return folders


@pytest.fixture
def predictor(apart):
    return Predictor.trained(2)


@pytest.mark.parametrize("seed", range(5))
def test_merged_boxes_hold_every_piece_and_keep_their_distance(seed):
    rng = np.random.default_rng(seed)
    mask = rng.random((30, 30, 30)) < 0.001
    pieces = find_pieces(mask)
    assert len(pieces) == ndimage.label(mask, np.ones((3, 3, 3)))[1]
    assert sum(voxels for _, voxels in pieces) == mask.sum()
    covered = np.zeros(mask.shape, bool)
    merged = merge_near((box for box, _ in pieces), 2)
    for box in merged:
        covered[box.slices(mask.shape)] = True
    assert covered[mask].all() and len(merged) > 1
    for first, second in zip(*np.triu_indices(len(merged), 1), strict=True):
        a, b = merged[first], merged[second]
        assert np.maximum(a.start - b.end, b.start - a.end).max() >= 2


def test_a_stray_box_does_not_blow_up_a_region():
    left, right, stray = (Box(np.array([0, 0, x]), np.array([10, 10, x + 10])) for x in (0, 11, 22))
    merged = merge_near([left, right, stray], 2, largest=25)
    assert [(box.start[2], box.end[2]) for box in merged] == [(0, 21), (22, 32)]


def test_large_boxes_are_joined_only_where_that_saves_voxels():
    spans = [(50, 70), (0, 20), (30, 50), (55, 59), (15, 35)]
    boxes = [Box(np.array([0, 0, start]), np.array([10, 10, end])) for start, end in spans]
    joined = join_overlapping(boxes, lambda box: box.size[2] > 10)
    assert [(box.start[2], box.end[2]) for box in joined] == [(50, 70), (0, 50), (55, 59)]


def test_large_regions_that_overlap_are_segmented_once(predictor, monkeypatch):
    halves = [Box(np.array([0, 0, start]), np.array([*SHAPE[:2], start + 60])) for start in (0, 12)]
    monkeypatch.setattr(model, "located_regions", lambda *_: halves)
    answer = model._View.answer
    shown = []
    monkeypatch.setattr(model._View, "answer", lambda view, box: shown.append(box) or answer(view, box))
    monkeypatch.setattr(model.Model, "_locate", lambda *_: None)
    predictor.segment_array(two_organs(20)[0], (1, 1, 1))
    [box] = shown
    assert all(map(box.holds, halves))


def test_a_later_fold_can_take_over_the_whole_search_of_another(predictor, monkeypatch):
    [fold] = predictor._models
    image, _ = two_organs(20)
    volume = ((image - image.mean()) / image.std())[None]
    source = fold.prepare_input(volume)
    first = fold.segment_downsampled(source)
    monkeypatch.setattr(model.Model, "_locate", None)
    later = fold.segment_downsampled(source, settled=first.search)
    assert len(first.search.boxes) > 1
    np.testing.assert_array_equal(later.probabilities.dense(), first.probabilities.dense())


def test_a_slip_of_the_pen_is_no_piece_but_a_small_structure_is():
    classes = np.zeros((30, 30, 30), np.uint8)
    classes[:12, :12, :12] = 1
    classes[20, 20, 20:22] = 1
    classes[28, 2, 2:4] = 2
    assert [box.start.tolist() for box in labelled_pieces(classes)] == [[0, 0, 0], [28, 2, 2]]


@pytest.mark.parametrize(("most", "kept"), [(1, [1, 1, 0]), (3, [1, 1, 1])])
def test_only_a_surplus_box_that_the_locator_hardly_supports_is_dropped(predictor, most, kept):
    regions = predictor._models[0].configuration.regions.model_copy(update={"most": most})
    voxel = np.array(regions.locator.coarsening)
    located = np.array([[0.1, 0.2, 0.6], [0.9, 0.8, 0.4]]).reshape(2, 1, 1, 3)
    boxes = [Box.whole(voxel).moved(voxel * [0, 0, x]) for x in range(3)]
    answers = [Probabilities.of(np.stack([np.zeros(voxel), np.ones(voxel)]), box.start) for box in boxes]
    drop_unsupported(answers, located, regions)
    assert [answer.dense()[1].mean() for answer in answers] == kept
    assert all((answer.dense().sum(0) == 1).all() for answer in answers)


@pytest.mark.parametrize(("second_start", "left_to_second"), [(4, 0), (10, 4)])
def test_two_boxes_on_one_structure_do_not_add_up_but_a_neighbour_stays(predictor, second_start, left_to_second):
    regions = predictor._models[0].configuration.regions
    answers = []
    for start, end in ((2, 8), (second_start, second_start + 4)):
        found = torch.zeros(1, 1, 16)
        found[..., start:end] = 1
        answers.append(Probabilities.of(torch.stack([1 - found, found]).numpy()))
    drop_repeats(answers, np.full((2, 1, 1, 16), 0.5), regions)
    assert [answer.dense()[1].sum() for answer in answers] == [6, left_to_second]


def test_coarse_labels_keep_a_single_voxel_beside_a_large_structure():
    classes = np.zeros((9, 9, 9), np.uint8)
    classes[:6, :6, :6] = 1
    classes[4, 4, 4] = 2
    expected = np.zeros((3, 3, 3), np.uint8)
    expected[:2, :2, :2] = 1
    expected[1, 1, 1] = 2
    np.testing.assert_array_equal(coarsen_classes(classes, (4, 4, 4)), expected)


def test_distant_structures_each_get_a_small_patch_and_are_found(apart, predictor):
    run = read_run(apart.model_folder(NAME, "octree") / "fold_0" / FINAL)
    assert run.settings.regions and not run.unlearnt
    assert np.prod(run.settings.patch_size) < 0.1 * np.prod(SHAPE)
    assert 0 < run.locator_seconds < run.history[0].seconds
    image, truth = two_organs(100)
    assert min(dice(predictor.segment_array(image, (1, 1, 1)), truth)) > 0.9


def test_a_structure_that_the_locator_all_but_misses_is_found(predictor, monkeypatch):
    locator = predictor._models[0].locator
    answer = locator.probabilities
    monkeypatch.setattr(
        locator, "probabilities", lambda scan: answer(scan) * torch.tensor([1, 1, 1e-3]).view(3, 1, 1, 1)
    )
    image, truth = two_organs(101)
    assert min(dice(predictor.segment_array(image, (1, 1, 1)), truth)) > 0.9


def test_a_structure_is_followed_beyond_a_misplaced_box(predictor, monkeypatch):
    image, truth = two_organs(102)
    misplaced = [Box.of(slices).moved([0, 7, 0]) for slices in ndimage.find_objects(truth)]
    monkeypatch.setattr(model, "located_regions", lambda *_: misplaced)
    assert min(dice(predictor.segment_array(image, (1, 1, 1)), truth)) > 0.9


def test_padding_extending_and_cropping_move_a_volume_by_under_2_percent(predictor):
    image, _ = two_organs(103)
    margins = ((5, 9), (12, 0), (3, 20))
    changed = [np.pad(image, margins), np.pad(image, ((0, 0), (0, 0), (1, 2)), "reflect"), image[1:, 3:-2]]
    before = np.bincount(predictor.segment_array(image, (1, 1, 1)).ravel())[1:]
    for scan in changed:
        after = np.bincount(predictor.segment_array(scan, (1, 1, 1)).ravel())[1:]
        np.testing.assert_allclose(after, before, rtol=0.02)


def test_a_locator_that_misses_training_structures_is_done_without(apart, monkeypatch, caplog):
    monkeypatch.setattr(locating, "MIN_SEEN_SHARE", 2)
    [fold] = train(2, "downsampled", "all", minutes=1e-6)
    run = read_run(fold / FINAL)
    assert run.locator_failed and run.settings.regions is None and "whole scans" in caplog.text
    assert Predictor(fold / FINAL).segment_array(two_organs(0)[0], (1, 1, 1)).shape == SHAPE


def test_a_locator_that_misses_structures_at_first_is_trained_on(apart, monkeypatch):
    missed = [0, 0.5]
    monkeypatch.setattr(locating, "_missed_share", lambda *_: missed.pop())
    [fold] = train(2, "downsampled", "all", minutes=1e-6)
    assert not missed and read_run(fold / FINAL).settings.regions


def test_a_run_stopped_in_its_locator_continues_with_its_own_length_and_seed(apart, monkeypatch):
    path = apart.plan_file(NAME)
    path.write_text(path.read_text().replace('"steps_per_epoch": 50', '"steps_per_epoch": 3'))
    [fold] = train(2, "octree", "all", epochs=2, seed=5)
    expected = load_file(fold / FINAL)
    step = Trainer.step
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "step", lambda self: (step(self), signal.raise_signal(signal.SIGINT))[0])
        train(2, "octree", "all", epochs=2, seed=5, overwrite=True)
    assert not list(fold.glob("checkpoint*"))
    train(2, "octree", "all", resume=True)
    torch.testing.assert_close(load_file(fold / FINAL), expected, rtol=0, atol=0)


def test_a_fold_that_has_not_learnt_says_so_and_stays_out_of_the_ensemble(apart, predictor, caplog):
    caplog.set_level(logging.INFO)
    [fold] = train(2, "octree", 1, minutes=1e-6)
    assert read_run(fold / FINAL).unlearnt and "has not learnt" in (fold / "training_log.txt").read_text()
    caplog.clear()
    image, _ = two_organs(104)
    np.testing.assert_array_equal(*(p.segment_array(image, (1, 1, 1)) for p in (Predictor.trained(2), predictor)))
    assert "so it is left out" in caplog.text
    Predictor.trained(2, folds=[1])
    assert "so do not trust it" in caplog.text


@pytest.mark.parametrize("configuration", ["octree", "dense"])
def test_fine_tuning_takes_the_locator_and_the_whole_unet(apart, configuration):
    source = apart.model_folder(NAME, "octree") / "fold_0" / FINAL
    [fold] = train(2, configuration, "all", minutes=1e-6, pretrained_weights=source)
    before, after = load_file(source), load_file(fold / FINAL)
    kernel = "encoder.1.first.weight"
    for network in ("locator", "network"):
        name = f"{network}.unet.{kernel}"
        torch.testing.assert_close(after[name], before[name], atol=0.01, rtol=0)


def test_few_minutes_take_a_narrower_network_unless_the_user_fixed_its_size(apart):
    fixed = plan_and_preprocess(2, fvd=16, batch_size=2, device="cpu").configuration("octree")
    assert {(short.fvd, short.batch_size) for short in fixed.short_runs} <= {(16, 2)}
    planned = plan_and_preprocess(2, device="cpu").configuration("octree")
    [fold] = train(2, "octree", "all", minutes=1e-6)
    settings = read_run(fold / FINAL).settings
    assert planned.backbone == settings.backbone == "cascade" and settings.refiner
    assert planned.architecture.fvd > settings.architecture.fvd and (planned.batch_size, settings.batch_size) == (2, 1)
    assert load_file(fold / FINAL)["network.unet.head.weight"].shape == (3, settings.architecture.fvd)
    assert Predictor(fold / FINAL).segment_array(two_organs(0)[0], (1, 1, 1)).shape == SHAPE


def test_a_downsampled_unet_finds_its_regions_in_a_padded_scan(apart):
    plan_and_preprocess(2, scout_footprint=0.2, fvd=8, batch_size=2, device="cpu")
    [fold] = train(2, "octree", "all", epochs=3)
    assert read_run(fold / FINAL).settings.regions
    image, truth = (np.pad(each, ((5, 0), (0, 3), (7, 2))) for each in two_organs(105))
    assert min(dice(Predictor(fold / FINAL).segment_array(image, (1, 1, 1)), truth)) > 0.9
