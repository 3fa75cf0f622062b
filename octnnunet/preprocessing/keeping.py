"""Keeping the plan of a dataset that has grown, so that its caches and its models' weights still fit."""

import logging
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel

from octnnunet.data.identity import CaseDigests
from octnnunet.errors import InputError
from octnnunet.imaging.scans import read_scan
from octnnunet.planning.options import Options
from octnnunet.preprocessing.cache import CaseCache
from octnnunet.runtime.digests import digest
from octnnunet.runtime.progress import map_with_progress
from octnnunet.schema.plan import Plan
from octnnunet.textfiles.documents import Document, read_json, write_json
from octnnunet.transform.modality import check_modality
from octnnunet.transform.size import check_extent

log = logging.getLogger(__name__)

FINGERPRINT_FILE = "octnnunetFingerprint.json"


class _Basis(Document):
    """What a plan was made from."""

    format_version: Literal[1] = 1
    options: str
    labels_by_scan: dict[str, str]
    """Digests of both."""


class _Grids(BaseModel):
    """What every version of the fingerprint says of each scan."""

    shapes: list[tuple[int, int, int]]
    spacings: list[tuple[float, float, float]]


def _basis_file(plan_file: Path) -> Path:
    return plan_file.with_name(f".{plan_file.stem}.basis")


def _basis_of(digests: CaseDigests, options: Options, planner: str | None) -> _Basis:
    labels_by_scan = {digest(case.voxels, case.spacing): case.classes for case in digests.identities().values()}
    return _Basis(options=digest(options.model_dump_json(exclude_none=True), planner), labels_by_scan=labels_by_scan)


def record_basis(plan_file: Path, digests: CaseDigests, options: Options, planner: str | None) -> None:
    """Note beside a new plan what it was made from."""
    write_json(_basis_file(plan_file), _basis_of(digests, options, planner))


def _has_grown(before: _Basis, now: _Basis) -> bool:
    """Tell whether there are new scans or labels, while most of the scans that were planned for remain."""
    remaining = before.labels_by_scan.keys() & now.labels_by_scan.keys()
    has_news = not now.labels_by_scan.items() <= before.labels_by_scan.items()
    return has_news and 2 * len(remaining) > len(before.labels_by_scan)


def plan_to_keep(plan_file: Path, digests: CaseDigests, options: Options, planner: str | None) -> Plan | None:
    """Return the stored plan if cases have been added or corrected, and no other options are asked for than it had.

    Whatever cannot be read gives None, and planning anew then tells all that is wrong.
    """
    current = digests.dataset.description
    asks_nothing = not planner and not options.model_dump(exclude_defaults=True)
    try:
        plan = read_json(plan_file, Plan)
        if (plan.description.labels, plan.description.channel_names) != (current.labels, current.channel_names):
            return None
        if _basis_file(plan_file).exists():
            before = read_json(_basis_file(plan_file), _Basis)
            now = _basis_of(digests, options, planner)
            planned_cases = len(before.labels_by_scan)
            is_kept = (asks_nothing or before.options == now.options) and _has_grown(before, now)
        else:  # an earlier release made it
            planned_cases = len(read_json(plan_file.with_name(FINGERPRINT_FILE), _Grids).shapes)
            is_kept = asks_nothing and planned_cases < len(digests.dataset.cases)
    except InputError:
        return None
    if not is_kept or not plan_file.with_name(FINGERPRINT_FILE).exists():
        return None
    log.info(
        "Keeping the plan, which was made for %d scans, so that only new or corrected cases are preprocessed. "
        "To plan anew, give --replan.",
        planned_cases,
    )
    return plan


def check_new_cases(cache: CaseCache, plan_file: Path, workers: int) -> None:
    """Refuse the cases that a kept plan's cache lacks, if their intensities or sizes are unlike those planned for.

    Raises:
        InputError: With a line for each bad case.
    """
    grids = read_json(plan_file.with_name(FINGERPRINT_FILE), _Grids)
    usual_extent = np.median(np.sort(np.multiply(grids.shapes, grids.spacings)), axis=0)
    usual_spacing = np.median(np.sort(grids.spacings), axis=0).tolist()

    def check(name: str) -> None:
        scan = read_scan(cache.dataset.cases[name].images)
        check_modality(scan, cache.plan)
        check_extent(scan.path, scan.channels.shape[1:], scan.spacing, usual_extent, usual_spacing)

    map_with_progress(check, cache.missing(cache.dataset.cases), "Checking new cases", workers)
