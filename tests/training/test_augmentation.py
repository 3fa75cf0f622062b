import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from conftest import CARDIAC
from oracle import blobs
from scipy import ndimage

from octnnunet.data.dataset import load_dataset
from octnnunet.errors import InputError
from octnnunet.inference.models.model import Model
from octnnunet.planning.options import resolve_options
from octnnunet.preprocessing.cache import CaseCache, settings_name
from octnnunet.schema.plan import read_plan
from octnnunet.schema.recipe import Augmentation
from octnnunet.training import copies
from octnnunet.training.augmentation import GaussianBlur, recipe_transforms
from octnnunet.training.loading import PatchLoader
from octnnunet.training.patches import PatchCutter
from octnnunet.training.processes import Processes
from octnnunet.training.seeding import seeded_globals
from octnnunet.training.store import CaseStore, DecodedCase

STUDY = resolve_options("gupta2021").study.recipe.augmentation
RELEASED_JSON = (
    '{"rotation_degrees":25.0,"rotation_probability":0.0,"scale":1.1,"scale_probability":1.0,"shift":0.1,'
    '"intensity_probability":0.0,"mirror_axes":[],"fixed_copies":10}'
)


def transformed(transforms, image, labels=None, seed=0):
    labels = np.zeros(image.shape, np.uint8) if labels is None else labels
    sample = {"data": image.astype(np.float32)[None, None], "seg": labels.copy()[None, None]}
    with seeded_globals(np.random.SeedSequence(seed)):
        for transform in transforms:
            sample = transform(**sample)
    return sample["data"][0, 0], sample["seg"][0, 0]


def only(flat=False, **probabilities):
    return recipe_transforms(Augmentation(**{"intensity_probability": 0} | probabilities), flat)


def model_and_cache(folders, augmentation):
    plan = read_plan(CARDIAC, "octnnunetPlans", folders)
    settings = plan.configuration("dense")
    recipe = settings.recipe.model_copy(update={"augmentation": augmentation})
    changes = {"recipe": recipe, "patch_size": (20, 21, 24), "batch_size": 3}
    plan.configurations["dense"] = settings.model_copy(update=changes)
    return Model(plan, plan.configuration("dense"), torch.device("cpu")), CaseCache(
        load_dataset(1, folders), plan, folders
    )


def test_intensity_augmentation_is_seeded_and_keeps_the_picture():
    image = ndimage.gaussian_filter(blobs((9, 10, 11), 0).clip(-2, 2), 1.5)
    image /= image.std()
    transforms = only(intensity_probability=1)
    transforms[0].probability = transforms[1].probability = 1
    first, again, other = (transformed(transforms, image, seed=seed)[0] for seed in (0, 0, 1))
    assert only() == [] and np.array_equal(first, again) and not np.array_equal(first, other)
    assert 0.9 < np.corrcoef(image.ravel(), first.ravel())[0, 1] < 0.999


def test_blur_spreads_a_point_by_half_a_voxel_to_one():
    point = np.zeros((11, 11, 11))
    point[5, 5, 5] = 1
    profiles = [transformed([GaussianBlur(1)], point, seed=seed)[0].sum((1, 2)) for seed in range(40)]
    sigmas = np.sqrt(np.dot(profiles, (np.arange(11) - 5) ** 2))
    assert 0.45 < sigmas.min() < 0.6 and 0.9 < sigmas.max() < 1


@pytest.mark.parametrize("flat", [False, True])
def test_elastic_deformation_moves_image_and_labels_alike_and_invents_no_class(flat):
    labels = 4 * np.uint8(ndimage.gaussian_filter(blobs((12, 40, 40), 0).clip(-2, 2), 2) > 0)
    image, moved = transformed(only(flat, elastic_probability=1), labels, labels)
    assert set(np.unique(moved)) == {0, 4} and (moved != labels).mean() > 0.01
    np.testing.assert_array_equal(moved == 4, image > 2)


@pytest.mark.parametrize("kind", ["elastic_probability", "low_resolution_probability"])
@pytest.mark.parametrize("flat", [False, True])
def test_thick_slices_are_never_mixed(kind, flat):
    slices = np.broadcast_to(np.arange(12)[:, None, None] % 2, (12, 30, 30))
    assert np.allclose(transformed(only(flat, **{kind: 1}), slices)[0], slices, atol=1e-6) == flat
    stripes = slices.transpose(1, 0, 2)
    assert not np.allclose(transformed(only(flat, **{kind: 1}), stripes)[0], stripes, atol=0.1)


def test_the_global_generators_are_seeded_apart_and_given_back():
    def draws():
        return np.random.normal(), random.gauss()

    def start():
        np.random.seed(1)
        random.seed(1)
        draws()  # leaves each with a spare normal value

    start()
    expected = draws()
    start()
    with pytest.raises(KeyError), seeded_globals(np.random.SeedSequence(0)):
        assert np.random.random() != random.random()
        raise KeyError
    assert draws() == expected


@pytest.mark.parametrize(
    "transform, problem",
    [
        (lambda data, seg: {"data": data[..., 1:], "seg": seg}, "keep the shapes"),
        (lambda data, seg: {"data": data, "seg": seg - 1.0}, "from 0 to 2"),
        (lambda data, seg: {"data": data, "seg": seg + 3}, "from 0 to 2"),
        (lambda data, seg: {"data": data, "seg": seg * 0 + 0.5}, "whole numbers"),
    ],
)
def test_a_transform_that_spoils_a_sample_is_refused(trained, transform, problem):
    model, cache = model_and_cache(trained, Augmentation())
    loader = PatchLoader(CaseStore(cache, 0), cache.dataset.cases, PatchCutter(model, transforms=[transform]), [0])
    with pytest.raises(InputError, match=problem):
        loader[0]


def test_reading_ahead_and_sharing_among_processes_give_the_same_samples(trained):
    augmentation = Augmentation(intensity_probability=1)
    model, cache = model_and_cache(trained, augmentation)
    cutter = PatchCutter(model, augmentation, recipe_transforms(augmentation, flat=False))
    plain, ahead = (
        PatchLoader(CaseStore(cache, 0), cache.dataset.cases, cutter, [0], read_ahead=flag) for flag in (False, True)
    )
    before = random.getstate()
    for index in (0, 1, 2, 9, 1):
        np.testing.assert_array_equal(ahead[index].volumes, plain[index].volumes)
    ahead.stop()
    assert random.getstate() == before
    for rank in (0, 1):
        share = PatchLoader(plain.store, plain.names, cutter, [0], Processes(rank, 2))
        np.testing.assert_array_equal(share[4].volumes, plain[4].volumes[rank::2])


def test_copies_keep_their_released_folder_unless_the_augmentation_differs(trained):
    def folder(**changes):
        model, cache = model_and_cache(trained, STUDY.model_copy(update=changes))
        return copies.CopyCache(cache, model).folder.name

    assert folder() == f"copies_{settings_name((RELEASED_JSON, (20, 21, 24), False, None))}"
    assert len({folder(), folder(elastic_probability=0.2), folder(low_resolution_probability=0.2)}) == 3


@pytest.mark.parametrize("seed", range(4))
def test_batchgenerators_makes_the_copy_that_our_warp_would(trained, monkeypatch, seed):
    model, _ = model_and_cache(trained, STUDY)
    image = np.pad(ndimage.gaussian_filter(blobs((16, 18, 18), 0).clip(-2, 2), 1), 1, constant_values=-7)
    case = DecodedCase(image[None], np.digitize(image, [-0.05, 0.05]).astype(np.uint8), np.float32([-7]), [], classes=3)

    def cut(cutter):
        patch, labels = np.empty((1, 20, 21, 24), np.float32), np.empty((20, 21, 24), np.uint8)
        cutter(model, STUDY).cut("case", case, np.random.default_rng(seed), patch, labels)
        return patch, labels

    ours, our_labels = cut(PatchCutter)
    monkeypatch.delattr(PatchCutter, "_resample")
    theirs, their_labels = cut(copies.CopyCutter)
    np.testing.assert_allclose(theirs, ours, atol=1e-5)
    np.testing.assert_array_equal(their_labels, our_labels)


def test_batchgenerators_is_not_imported_until_it_is_needed():
    program = "import sys, octnnunet.training; sys.exit('batchgenerators' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
