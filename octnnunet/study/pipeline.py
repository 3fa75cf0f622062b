"""Every configuration and fold of a plan, and their comparison."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from octnnunet.comparison import Comparison, compare
from octnnunet.data.dataset import load_dataset
from octnnunet.data.folders import PLANS, TRAINER, Folders
from octnnunet.data.splits import load_splits
from octnnunet.errors import InputError
from octnnunet.evaluation.summary import SUMMARY
from octnnunet.inference.models.checkpoint import read_run
from octnnunet.planning.options import resolve_options
from octnnunet.preprocessing import plan_and_preprocess
from octnnunet.schema.plan import Plan, read_plan
from octnnunet.study.cluster import run_on_executor, slurm_executor
from octnnunet.study.gpus import run_on_gpus
from octnnunet.study.job import Job
from octnnunet.study.slurm_settings import read_settings, with_defaults
from octnnunet.training.fold_folder import latest_checkpoint

log = logging.getLogger(__name__)


def run_study(
    dataset: str | int,
    *,
    preset: str | Path | None = None,
    minutes: float | None = None,
    epochs: int | None = None,
    seed: int = 0,
    trainer: str = TRAINER,
    plans: str = PLANS,
    device: str | None = None,
    gpus: Sequence[int | str] | None = None,
    slurm: Mapping[str, Any] | None = None,
    executor: Any = None,
    folders: Folders | None = None,
) -> Comparison:
    """Train every fold of every configuration, then compare them. Run again, it continues where it stopped.

    The runs take turns in this process, unless one of `gpus`, `slurm` and `executor` is given.

    Args:
        dataset: As `"Cardiac"`, `1` or `"Dataset001_Cardiac"`. It is planned first if it has no plan.
        preset: A preset's name or file, by which the dataset is planned again.
        minutes: Each run's length in time, in place of the plan's epochs.
        epochs: Each run's length in epochs, in place of the plan's.
        seed: The same for every run.
        trainer: The name of an installed trainer.
        plans: The plan's name.
        device: `"cpu"`, `"cuda"` or `"mps"`. By default a GPU is used if there is one.
        gpus: Values for CUDA_VISIBLE_DEVICES. Each takes one run at a time.
        slurm: Send the runs to Slurm with these settings, such as `{"partition": "gpu", "time": "10:00:00"}`.
        executor: Give the runs to this submitit executor.
        folders: By default, those that nnU-Net's variables name.

    Raises:
        InputError: If a run fails, or an earlier one was trained by another plan.

    Example:
        >>> run_study("Cardiac", preset="gupta2021", gpus=[0, 1])  # doctest: +SKIP
    """
    folders = folders or Folders.from_environment()
    places = [bool(gpus), slurm is not None, executor is not None]
    if sum(places) > 1:
        raise InputError("Give only one of gpus, slurm and executor.")
    raw = load_dataset(dataset, folders)
    if gpus:  # a number that names no GPU must not leave its runs to the CPU
        device = device or "cuda"
    logs = folders.results / raw.name / "slurm"
    if slurm is not None:
        slurm = read_settings(slurm)
        slurm_executor(logs, slurm)  # a bad setting is refused before the planning
    if preset is not None or not folders.plan_file(raw.name, plans).exists():
        if slurm is not None and device is None:
            _check_can_plan_for_gpu(raw.name, preset)
        plan_and_preprocess(raw.name, preset=preset, plans=plans, device=device, folders=folders)
    plan = read_plan(raw.name, plans, folders)
    if slurm is not None:
        executor = slurm_executor(logs, with_defaults(slurm, device, plan))
    # Fold by fold, so that an unfinished study can already be compared.
    jobs = [
        Job(raw.name, name, fold, minutes, epochs, seed, trainer, plans, device, folders)
        for fold in range(len(load_splits(raw, folders)))
        for name in plan.models
    ]
    _check_earlier_runs(jobs, plan)

    pending = [job for job in jobs if not (job.folder / SUMMARY).exists()]
    if gpus:
        run_on_gpus(pending, gpus)
    elif executor and pending:
        run_on_executor(pending, executor)
    if gpus or executor:  # they are finished, and this machine need not have the device that trained them
        jobs = [replace(job, device="cpu") for job in jobs]
    for number, job in enumerate(jobs, 1):
        log.info("Run %d of %d", number, len(jobs))
        job()  # for a finished fold, this only checks that it has the current split
    return compare(raw.name, folders=folders)


def _check_can_plan_for_gpu(dataset: str, preset: str | Path | None) -> None:
    """Refuse to size the networks of a cluster's GPUs by the CPU that submits them."""
    options = resolve_options(preset)
    if options.device is None and options.device_type() == "cpu":
        raise InputError(
            "This machine has no GPU to plan for. First run, with any --preset and with the memory of the cluster's "
            f"GPUs: octnnunet_plan_and_preprocess -d {dataset} -device cuda -gpu_memory_target GB. "
            "Then run the study without --preset. For jobs without a GPU, give -device cpu."
        )


def _check_earlier_runs(jobs: Sequence[Job], plan: Plan) -> None:
    """Refuse runs of another plan. Configurations keep their names when a preset is scaled."""
    for job in jobs:
        checkpoint = latest_checkpoint(job.folder)
        if checkpoint:
            read_run(checkpoint).check_follows(plan, job.folder)
