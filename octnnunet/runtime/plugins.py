"""Trainers, planners, backbones and split scores, which installed packages offer through entry points."""

from functools import cache
from importlib.metadata import entry_points
from typing import Any, Literal

from octnnunet.errors import InputError, suggest

Kind = Literal["trainer", "planner", "backbone", "split_score"]


@cache
def load_plugin(kind: Kind, name: str) -> Any:
    """Load the class or function that an installed package offers under `name`.

    A name only ever chooses among what is installed, so a plan cannot bring code of its own.

    Raises:
        InputError: No package offers it, several do, or it fails to import.
    """
    title = kind.replace("_", " ")
    offered = entry_points(group=f"octnnunet.{kind}s")
    by_target = {entry.value: entry for entry in offered.select(name=name)}
    if not by_target:
        known = sorted(offered.names)
        advice = f"{suggest(name, known)}Installed: {', '.join(known)}." if known else "Install octnnunet again."
        raise InputError(f"No installed package offers the {title} '{name}'. {advice}")
    if len(by_target) > 1:
        raise InputError(f"The {title} '{name}' could be {' or '.join(by_target)}. Uninstall one.")
    [entry] = by_target.values()
    try:
        return entry.load()
    except (ImportError, AttributeError) as error:
        raise InputError(f"The {title} '{name}' is installed, but cannot be loaded: {error}") from error
