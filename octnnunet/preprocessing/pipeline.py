"""Plan a dataset and fill its cache."""

import logging
from collections.abc import Sequence
from pathlib import Path

from octnnunet.data.dataset import survey_dataset
from octnnunet.data.folders import PLANS, Folders
from octnnunet.data.identity import CaseDigests
from octnnunet.planning.fingerprint import take_fingerprint
from octnnunet.planning.options import resolve_options
from octnnunet.planning.plan import check_not_nnunets, check_plan, save_plan
from octnnunet.preprocessing.cache import CaseCache
from octnnunet.preprocessing.derived import fill_derived_caches
from octnnunet.preprocessing.keeping import FINGERPRINT_FILE, check_new_cases, plan_to_keep, record_basis
from octnnunet.preprocessing.pruning import remove_superseded, remove_withdrawn
from octnnunet.runtime.output_folders import prepare_folder
from octnnunet.runtime.plugins import load_plugin
from octnnunet.runtime.progress import default_workers
from octnnunet.schema.plan import Plan
from octnnunet.textfiles.documents import write_json

log = logging.getLogger(__name__)


def plan_and_preprocess(
    dataset: str | int,
    *,
    configurations: Sequence[str] | None = None,
    memory_gb: float | None = None,
    spacing: Sequence[float] | None = None,
    footprint: float | None = None,
    scout_footprint: float | None = None,
    fvd: int | None = None,
    batch_size: int | None = None,
    whole_scans: bool | None = None,
    preset: str | Path | None = None,
    planner: str | None = None,
    plans: str = PLANS,
    preprocess: bool = True,
    replan: bool = False,
    device: str | None = None,
    workers: int | None = None,
    folders: Folders | None = None,
) -> Plan:
    """Check every case, plan for the device, and write the plan, the fingerprint and the caches.

    The planner decides whatever is left as None. Nothing is written until every case has passed its checks.
    What is stored of cases that have left the dataset, or have been replaced, is removed.
    A dataset that has gained or corrected cases keeps its plan, unless the options differ from those it was made with.

    Example:
        `plan = plan_and_preprocess("Cardiac", memory_gb=10)`

    Args:
        dataset: Its name or number.
        configurations: Any of "octree", "octree_tau", "downsampled" and "dense", and names of plug-in backbones.
        memory_gb: The memory for training. By default, 85% of the device's.
        spacing: The millimetres between the voxels of the plan's grid: one value, or one for each of the superior,
            posterior and left axes.
        footprint: The octree's leaves ÷ voxels.
        scout_footprint: The voxels of the coarse U-Net of `octree` ÷ the scan's.
        fvd: The channels of the networks' first level.
        batch_size: The samples in a training step.
        whole_scans: Whether the networks see whole scans even where the structures lie in small regions.
        preset: A built-in preset's name or a JSON file, for the options that are not given here.
        planner: The name of a plug-in planner.
        plans: The name to save the plan under.
        preprocess: Whether to make the caches now. Otherwise the first training does.
        replan: Plan anew even then. Every case may have to be preprocessed again.
        device: "cpu", "cuda" or "mps". By default, a CUDA GPU if there is one.
        workers: The number of cases to work on at once.
        folders: By default, those that nnU-Net's variables name.

    Returns:
        The plan as it was written.
    """
    folders = folders or Folders.from_environment()
    workers = default_workers(workers)
    options = resolve_options(
        preset,
        configurations=configurations,
        memory_gb=memory_gb,
        spacing=spacing,
        footprint=footprint,
        scout_footprint=scout_footprint,
        fvd=fvd,
        batch_size=batch_size,
        whole_scans=whole_scans,
        device=device,
    )
    raw, problems = survey_dataset(dataset, folders)

    if not problems:  # else a case that seems gone may only lack a file
        remove_withdrawn(raw, folders)

    # Refuse what can be refused before every case has been read.
    planner_class = load_plugin("planner", planner or ("StudyPlanner" if options.study else "octnnunetPlanner"))
    plan_file = folders.plan_file(raw.name, plans)
    check_not_nnunets(plan_file)
    prepare_folder(plan_file.parent)
    if options.centre_on:
        raw.description.find(options.centre_on)

    digests = CaseDigests(raw, folders)
    kept = None if replan or problems else plan_to_keep(plan_file, digests, options, planner)
    if kept:
        cache = CaseCache(raw, kept, folders, digests)
        check_new_cases(cache, plan_file, workers)
        _renew_cache(cache, folders, workers, preprocess)
        return kept

    log.info(
        "Checking %d %s of %s", len(raw.cases), "synthetic cases" if raw.description.synthetic else "cases", raw.name
    )
    fingerprint = take_fingerprint(digests, workers, options.footprint, problems, options.spacing)
    plan = planner_class(raw, fingerprint, options).plan()
    check_plan(plan)
    cache = CaseCache(raw, plan, folders, digests)  # this stores the digests, which spares training a second reading
    _renew_cache(cache, folders, workers, preprocess)
    write_json(plan_file.with_name(FINGERPRINT_FILE), fingerprint)
    plan = save_plan(plan, plan_file, keep_others=options.configurations is not None)
    record_basis(plan_file, digests, options, planner)
    return plan


def _renew_cache(cache: CaseCache, folders: Folders, workers: int, preprocess: bool) -> None:
    remove_superseded(cache.dataset, folders, cache.identities)
    if preprocess:
        cache.fill(cache.dataset.cases, workers)
        for configuration in cache.plan.configurations.values():
            fill_derived_caches(cache, configuration, cache.dataset.cases, workers)
