"""From a backbone's name to the installed backbone."""

from importlib.metadata import entry_points

from octnnunet.inference.backbones.dense import Backbone
from octnnunet.runtime.plugins import load_plugin
from octnnunet.schema.configuration import Configuration
from octnnunet.schema.plan import Plan


def installed_backbones() -> list[str]:
    """The names of the built-in backbones and of all plug-ins' backbones."""
    return sorted(entry_points(group="octnnunet.backbones").names)


def build_backbone(plan: Plan, configuration: Configuration) -> Backbone:
    """The configuration's backbone, with fresh weights."""
    return load_plugin("backbone", configuration.backbone)(plan, configuration)


def backbone_class(name: str) -> type[Backbone]:
    """The class to ask for a backbone's cost and defaults. A plug-in that is a plain function gets the dense ones."""
    entry = load_plugin("backbone", name)
    return entry if isinstance(entry, type) else Backbone
