import pytest
import torch

from octnnunet.preprocessing import plan_and_preprocess
from octnnunet.schema.run import Run, Schedule
from octnnunet.training import short_runs
from octnnunet.training.short_runs import choose_short_run, match_voxel_size

CPU = torch.device("cpu")


@pytest.fixture
def plan(raw):
    """`octree` has a fine short run below 8 minutes, and a coarse one below 2."""
    plan = plan_and_preprocess(1, configurations=["octree"], scout_footprint=1, fvd=4, device="cpu", preprocess=False)
    content = plan.model_dump()
    estimate = {"memory_gb": 1, "step_seconds": 0.1}
    content["configurations"]["octree"]["estimate"] = estimate
    content["configurations"]["octree"]["short_runs"] = [
        {
            "below_minutes": minutes,
            "fvd": 4,
            "batch_size": 1,
            "changes": {"downsampling": [factor] * 3},
            "estimate": estimate,
        }
        for minutes, factor in ((2, 3), (8, 2))
    ]
    return plan.model_validate(content)


def make_run(plan, minutes, index):
    short_run = plan.configuration("octree").short_runs[index]
    return Run(
        plan=plan,
        configuration="octree",
        schedule=Schedule(seed=0, minutes=minutes),
        split_digest="",
        short_run=short_run,
    )


@pytest.mark.parametrize(("step_seconds", "expected_minutes"), [(0.3, 2), (0.1, 8), (0.04, None)])
def test_a_slower_machine_takes_a_coarser_grid(plan, monkeypatch, step_seconds, expected_minutes):
    monkeypatch.setattr(short_runs, "measure_step_seconds", lambda *_: step_seconds)
    chosen = choose_short_run(plan, "octree", 5, CPU, [])
    assert (chosen and chosen.below_minutes) == expected_minutes


def test_a_fold_follows_an_earlier_one_only_of_the_same_length(plan, monkeypatch):
    monkeypatch.setattr(short_runs, "measure_step_seconds", lambda *_: 0.1)
    assert choose_short_run(plan, "octree", 5, CPU, [make_run(plan, 5, 0)]).below_minutes == 2
    assert choose_short_run(plan, "octree", 5, CPU, [make_run(plan, 1, 0)]).below_minutes == 8


def test_timing_a_step_leaves_the_random_state(plan):
    before = torch.get_rng_state()
    assert short_runs.measure_step_seconds(plan.model_dump_json(), plan.configuration("octree").model_dump_json()) > 0
    assert torch.equal(torch.get_rng_state(), before)


def test_a_pretrained_unet_keeps_its_voxel_size(plan):
    run = make_run(plan, 1, 0)
    assert match_voxel_size(plan, plan.configuration("octree"), run) == run.short_run
