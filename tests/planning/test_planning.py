import json

import numpy as np
import pytest
import SimpleITK as sitk
from conftest import CARDIAC
from oracle import blobs
from scipy import ndimage
from scipy.spatial.transform import Rotation

from octnnunet.data.dataset import load_dataset
from octnnunet.data.identity import CaseDigests
from octnnunet.errors import InputError
from octnnunet.imaging.scans import read_scan
from octnnunet.inference import predict
from octnnunet.octree import Octree, Splitter
from octnnunet.planning.curves import measure_tree
from octnnunet.planning.fingerprint import take_fingerprint
from octnnunet.planning.options import Options
from octnnunet.planning.planner import Planner
from octnnunet.planning.restored_dice import RestoredDice
from octnnunet.preprocessing import plan_and_preprocess
from octnnunet.preprocessing.cache import CaseCache
from octnnunet.schema.configuration import downsampled_shape
from octnnunet.training import train
from octnnunet.transform.scans import preprocess_scan
from octnnunet.transform.window import window_score


@pytest.fixture
def plan_large(raw, folders):
    """Plans the cohort as if its scans were 256³."""
    dataset = load_dataset(1, folders)
    fingerprint = take_fingerprint(CaseDigests(dataset), 1).model_copy(
        update={"shapes": [(256,) * 3] * len(dataset.cases)}
    )

    def plan(border_share=0.01, **options):
        return Planner(
            dataset, fingerprint.model_copy(update={"border_share": border_share}), Options(whole_scans=True, **options)
        ).plan()

    return plan


def test_the_border_and_the_budget_set_the_footprint(plan_large):
    short, long, cramped = (
        plan_large(share, device="cuda", memory_gb=gb).configuration("octree_tau")
        for share, gb in ((0.01, 40), (0.08, 40), (0.08, 4))
    )
    assert 0.02 < short.footprint < 0.05 < 0.08 < cramped.footprint < long.footprint
    assert cramped.patch_size == (256,) * 3


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_octree_has_one_design_at_every_length_and_a_finer_grid_with_more_time(plan_large, device):
    planned = plan_large(device=device, memory_gb=24).configuration("octree")
    sizes = [*map(planned.for_short_run, planned.short_runs), planned]
    assert all(size.backbone == "cascade" and size.refiner and size.patch_size == (256,) * 3 for size in sizes)
    minutes = [short.below_minutes for short in planned.short_runs]
    step_seconds = [size.estimate.step_seconds for size in sizes]
    assert minutes == sorted(minutes) and step_seconds == sorted(step_seconds)
    if device == "cpu":
        assert sizes[0].downsampling[0] > 1.5 * planned.downsampling[0]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("budget", [2, 4, 10, 40])
def test_every_configuration_fits_and_has_the_same_recipe(plan_large, device, budget):
    plan = plan_large(device=device, memory_gb=budget)
    assert all(c.estimate.memory_gb * 1.15 <= budget for c in plan.configurations.values())
    assert all(c.recipe.augmentation.mirror_axes == [] for c in plan.configurations.values())
    assert all(c.recipe == plan.configuration("octree").recipe for c in plan.configurations.values())
    for candidate in plan.candidates:
        assert np.prod(candidate.downsampled_size) / np.prod(candidate.patch_size) == pytest.approx(
            candidate.footprint, rel=0.08
        )
    assert [c.tau for c in plan.candidates] == sorted((c.tau for c in plan.candidates), reverse=True)


def test_memory_buys_width_on_a_gpu_and_time_limits_it_on_a_cpu(plan_large):
    small, large, cpu = (
        plan_large(device=d, memory_gb=gb, footprint=0.125) for d, gb in (("cuda", 6), ("cuda", 24), ("cpu", 24))
    )
    widths = [plan.configurations["octree_tau"].architecture.fvd for plan in (small, large, cpu)]
    assert widths[1] > max(widths[0], widths[2])
    assert small.recommended == "octree"
    with pytest.raises(InputError, match="needs a budget of about"):
        plan_large(device="cpu", memory_gb=0.3)


def test_tau_gives_its_footprint(raw, folders):
    plan = plan_and_preprocess("Cardiac", device="cpu")
    dataset, candidate = load_dataset(1, folders), plan.candidates[-1]
    score, tau = (
        window_score(plan.window, plan.preprocessing.normalisation),
        candidate.tau / plan.preprocessing.normalisation[0].std,
    )
    volumes = [preprocess_scan(read_scan(case.images), plan.preprocessing) for case in dataset.cases.values()]
    footprints = [Octree.from_dense(volume, tau=tau, score=score).footprint for volume in volumes]
    assert np.mean(footprints) == pytest.approx(candidate.footprint, rel=0.3)


def test_the_cache_holds_exactly_what_prediction_computes(raw, folders):
    plan, dataset = plan_and_preprocess(1), load_dataset(1, folders)
    cache, case = CaseCache(dataset, plan, folders), dataset.cases["synthetic002_ES"]
    image, label, _ = cache.read(case.name)
    np.testing.assert_array_equal(image, preprocess_scan(read_scan(case.images), plan.preprocessing))
    np.testing.assert_array_equal(label, sitk.GetArrayFromImage(sitk.ReadImage(case.label)))


def test_planning_again_keeps_an_edited_plan_and_other_configurations(quick):
    edited = quick.plan_file(CARDIAC).read_text()
    plan = plan_and_preprocess(1, configurations=["dense"], fvd=4)
    assert [plan.configurations[name].architecture.fvd for name in ("dense", "octree")] == [4, 8]
    assert [path.read_text() for path in (quick.preprocessed / CARDIAC).glob("octnnunetPlans.*.json")] == [edited]


def test_a_preset_sets_options_and_arguments_override_it(raw):
    octree = plan_and_preprocess(1, preset="fp24_fvd8", fvd=12).configurations["octree"]
    assert (octree.footprint, octree.architecture.fvd) == (0.24, 12)


def test_the_studys_footprints_give_the_studys_downsampled_sizes():
    assert [downsampled_shape((256,) * 3, f, False)[0] for f in (0.42, 0.24, 0.125)] == [192, 159, 128]


@pytest.mark.parametrize("configuration", ["octree", "downsampled"])
def test_thick_sagittal_slices_two_channels_and_mixed_spacings(folders, tmp_path, configuration):
    root, rng = folders.raw / "Dataset007_Thick", np.random.default_rng(0)
    for name in ("imagesTr", "labelsTr"):
        (root / name).mkdir(parents=True)
    description = {
        "channel_names": {"0": "T1", "1": "T2"},
        "labels": {"background": 0, "spot": 7},
        "file_ending": ".nrrd",
    }
    (root / "dataset.json").write_text(json.dumps(description))
    for case, fine in enumerate([1.0, 1.0, 1.0, 0.7, 1.3]):
        z, y, x = np.mgrid[: round(36 / fine), : round(30 / fine), : 5 + case % 2]
        mask = (np.hypot(z * fine - rng.uniform(10, 26), y * fine - rng.uniform(10, 20)) < 7) & (x > 1)
        arrays = {f"imagesTr/é {case}_000{c}": mask * 100.0 * c + rng.normal(0, 5, mask.shape) for c in range(2)}
        for name, array in (arrays | {f"labelsTr/é {case}": mask * 7.0}).items():
            image = sitk.GetImageFromArray(array)
            image.SetSpacing((8, fine, fine))
            sitk.WriteImage(image, root / f"{name}.nrrd")
    plan = plan_and_preprocess("Thick", fvd=8, footprint=0.3, device="cpu")
    assert plan.preprocessing.sampling.axes[0] == 2
    assert plan.preprocessing.sampling.spacing == (8, 1, 1)
    assert plan.configurations[configuration].flat
    train(7, configuration, "all", epochs=2, device="cpu")
    for path in predict(root / "imagesTr", tmp_path / "masks", 7, configuration, device="cpu"):
        predicted, truth = (
            sitk.GetArrayFromImage(sitk.ReadImage(p)) == 7 for p in (path, root / "labelsTr" / path.name)
        )
        assert 2 * (predicted & truth).sum() / (predicted.sum() + truth.sum()) > 0.85


@pytest.mark.parametrize("seed", range(6))
def test_the_curves_shortcuts_equal_building_the_tree(seed):
    shape, flat = (13 + seed, 22, 27 - seed), seed % 2 == 1
    volume = blobs(shape, seed)
    classes = np.uint8([0, 1, 3])[np.digitize(ndimage.gaussian_filter(blobs(shape, 9).clip(-1, 1), 2), [-0.01, 0.02])]
    tree = Octree.from_dense(volume, footprint=0.1 + seed / 10, flat=flat)
    counts = np.stack([np.bincount(tree.leaf_ids()[classes == k], minlength=len(tree)) for k in range(4)])
    restored = counts.argmax(0)[tree.leaf_ids()]
    dice = [
        2 * ((restored == k) & (classes == k)).sum() / ((restored == k).sum() + (classes == k).sum()) for k in (1, 3)
    ]
    expected = [tree.tau, np.mean(dice), tree.grid.coarser().footprint, tree.grid.coarser().coarser().footprint]
    found = measure_tree(Splitter(volume[None], flat=flat), 0.1 + seed / 10, RestoredDice(classes, flat))
    assert found == pytest.approx(expected)


def test_stacks_of_thick_slices_are_each_taken_along_their_own_slices(raw, folders):
    """As short-axis stacks are, whose normal lies between the patient's axes."""
    for path in raw.glob("*/*.nii.gz"):
        image = sitk.ReadImage(path)[:, :, ::4]
        image.SetDirection(Rotation.from_euler("x", 44 + 2 * ("_ES" in path.name), degrees=True).as_matrix().ravel())
        sitk.WriteImage(image, path)
    plan, dataset = plan_and_preprocess(1), load_dataset(1, folders)
    cache = CaseCache(dataset, plan, folders)
    assert plan.preprocessing.sampling.spacing == pytest.approx((20, 5, 5))
    assert {cache.read(name)[1].shape for name in dataset.cases} == {(8, 32, 32)}


@pytest.mark.parametrize(
    "name, change, cause",
    [
        ("octree_tau", {"footprint": 0.001}, "footprint of at least"),
        ("octree_tau", {"architecture": {"flat_poolings": 1}}, "flat_poolings"),
        ("octree_tau", {"downsampling": [2, 2, 2]}, "downsampling of 1"),
        ("octree", {"backbone": "dense"}, "cannot have a refiner"),
        ("octree", {"short_runs": [{"below_minutes": 1, "fvd": 8, "batch_size": 1, "changes": {"tua": 1}}]}, "tua"),
        ("dense", {"scout": {"footprint": 0.1, "architecture": {}}}, "cannot have a scout"),
    ],
)
def test_an_edit_that_the_backbone_cannot_run_is_refused_before_a_run_is_replaced(trained, name, change, cause):
    plan = json.loads(trained.plan_file(CARDIAC).read_bytes())
    plan["configurations"][name] |= change
    trained.plan_file(CARDIAC).write_text(json.dumps(plan))
    with pytest.raises(InputError, match=cause):
        train(1, name, 0, overwrite=True)
    assert list(trained.results.glob("*/*__octree/fold_0/checkpoint_final*"))
