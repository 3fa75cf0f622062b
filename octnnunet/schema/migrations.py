"""Bringing the plans of released versions up to the current format, as they are read.

The figures here are what those versions did. They never change, whatever becomes of the defaults for new plans.
"""

from typing import Any

STACK_RATIO_OF_VERSION_2 = 1.5


def _with_defaults(section: Any, **defaults: Any) -> Any:
    """A copy of a JSON object with the keys that it lacks. Anything else is left for the schema to refuse."""
    return defaults | section if isinstance(section, dict) else section


def _network_from_version_2(owner: Any) -> Any:
    """Of a configuration or a scout."""
    if not isinstance(owner, dict):
        return owner
    return owner | {"architecture": _with_defaults(owner.get("architecture"), negative_slope=0.01, epsilon=1e-5)}


def _configuration_from_version_2(configuration: Any) -> Any:
    if not isinstance(configuration, dict):
        return configuration
    sliding_window = {"one_pass_slack": 1.25, "overlap": 0.5, "sigma": 0.125, "skip_below": 0}
    configuration = _with_defaults(
        configuration, sliding_window=sliding_window, regions=None, coarsening=[1, 1, 1], short_runs=[]
    )
    configuration["recipe"] = _with_defaults(
        configuration.get("recipe"),
        optimiser="muon",
        learning_rate=0.02,
        weight_decay=0.03,
        class_prior=False,
        revival=0,
    )
    scout = _with_defaults(configuration.get("scout"), sure_margin=5, edge_margin=4)
    return _network_from_version_2(configuration) | {"scout": _network_from_version_2(scout)}


def _from_version_2(plan: dict[str, Any]) -> dict[str, Any]:
    """Version 3 states the settings that shape a prediction, which version 2 left to the code."""
    plan = _with_defaults(plan, outside_window=2**-8, learnt_tilt_degrees=25, trim_padding=False, least_fold_gain=0)
    preprocessing = plan.get("preprocessing")
    if isinstance(preprocessing, dict):
        sampling = _with_defaults(preprocessing.get("sampling"), stack_ratio=STACK_RATIO_OF_VERSION_2)
        plan["preprocessing"] = preprocessing | {"sampling": sampling}
    configurations = plan.get("configurations")
    if isinstance(configurations, dict):
        plan["configurations"] = {name: _configuration_from_version_2(old) for name, old in configurations.items()}
    return plan | {"format_version": 3}


def _migrate_short_run(short_run: Any, configuration: dict[str, Any]) -> Any:
    """Express version 3's three kinds of replacement network as `changes`."""
    if not isinstance(short_run, dict):
        return short_run
    migrated = dict(short_run)
    every_voxel = migrated.pop("every_voxel", False)
    downsampled = migrated.pop("downsampled", None)
    refinement = migrated.pop("refinement", None)
    changes: dict[str, Any] = {}
    is_scouted_octree = configuration.get("backbone") == "octree" and configuration.get("scout")
    if is_scouted_octree and every_voxel:
        changes = {"footprint": 1.0, "tau": None, "scout": None}
    elif is_scouted_octree and downsampled:
        changes = {"backbone": "downsampled", "architecture": downsampled, "tau": None, "scout": None}
    elif is_scouted_octree and isinstance(refinement, dict):
        architecture = {"levels": refinement.get("levels")}
        changes = {"backbone": "refining", "scout": refinement.get("scout"), "architecture": architecture}
    return {"changes": changes} | migrated


def _migrate_configuration_from_version_3(configuration: Any) -> Any:
    if not isinstance(configuration, dict):
        return configuration
    migrated = _with_defaults(configuration, downsampling=[1, 1, 1], refiner=None)
    if isinstance(migrated.get("short_runs"), list):
        migrated["short_runs"] = [_migrate_short_run(short_run, migrated) for short_run in migrated["short_runs"]]
    regions = migrated.get("regions")
    if isinstance(regions, dict):
        migrated["regions"] = regions | {"locator": _migrate_configuration_from_version_3(regions.get("locator"))}
    return migrated


def _migrate_from_version_3(plan: dict[str, Any]) -> dict[str, Any]:
    """Version 4 adds `downsampling` and `refiner`, and lists a short run's `changes`."""
    configurations = plan.get("configurations")
    if isinstance(configurations, dict):
        configurations = {name: _migrate_configuration_from_version_3(old) for name, old in configurations.items()}
    return plan | {"configurations": configurations, "format_version": 4}


def migrate_plan(content: Any) -> Any:
    """A plan's JSON content in the current format. Version 1 only lacks keys that are optional in version 2."""
    if isinstance(content, dict) and content.get("format_version") in (1, 2):
        content = _from_version_2(content)
    if isinstance(content, dict) and content.get("format_version") == 3:
        content = _migrate_from_version_3(content)
    return content


def migrate_run(content: Any) -> Any:
    """Convert the `short_run` in the JSON content of a version 3 run. Its plan migrates by itself."""
    if not (isinstance(content, dict) and content.get("format_version") == 3 and content.get("short_run")):
        return content
    try:
        configuration = dict(content["plan"]["configurations"][content["configuration"]])
    except KeyError, TypeError, ValueError:  # The schema reports the malformed key.
        return content
    return content | {"short_run": _migrate_short_run(content["short_run"], configuration)}
