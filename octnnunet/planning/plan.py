"""A plan's way from its planner to its file, which loses nothing that was there before."""

import logging
import shutil
from datetime import datetime
from pathlib import Path

from octnnunet.errors import InputError
from octnnunet.inference.backbones import backbone_class
from octnnunet.runtime.atomic import atomic_path
from octnnunet.schema.plan import Plan
from octnnunet.textfiles.documents import read_json, write_json

log = logging.getLogger(__name__)


def check_not_nnunets(path: Path) -> None:
    """Refuse a file name for a plan if nnU-Net has a plan of its own under it."""
    if path.exists() and b'"plans_name"' in path.read_bytes():
        raise InputError(f"{path} is a plan of nnU-Net's. Choose another name.")


def check_plan(plan: Plan) -> None:
    """Refuse a plan with a configuration that its backbone cannot run."""
    for configuration in plan.configurations.values():
        backbone_class(configuration.backbone).check(configuration)


def _read_if_valid(path: Path) -> Plan | None:
    try:
        return read_json(path, Plan)
    except InputError:
        return None


def save_plan(plan: Plan, path: Path, *, keep_others: bool) -> Plan:
    """Write a plan. A different one that was there may hold a user's edits, so it is kept under a dated name.

    Args:
        plan: The new plan.
        path: Its file.
        keep_others: Whether to take over the previous plan's other configurations, if they see the same input.

    Returns:
        The plan as it was written.
    """
    previous = _read_if_valid(path)
    if keep_others and previous and (previous.preprocessing, previous.window) == (plan.preprocessing, plan.window):
        plan = plan.model_copy(update={"configurations": previous.configurations | plan.configurations})
    if path.exists() and previous != plan:
        backup = path.with_suffix(f".{datetime.now():%Y%m%d-%H%M%S-%f}.json")
        with atomic_path(backup) as partial:
            shutil.copy2(path, partial)
        log.info("The previous plan is kept as %s", backup)
    write_json(path, plan)
    return plan
