"""What a user can fix in advance, one by one or as a preset."""

from importlib import resources
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from octnnunet.errors import InputError, suggest
from octnnunet.inference.backbones import installed_backbones
from octnnunet.runtime.devices import choose_device
from octnnunet.schema.configuration import Footprint
from octnnunet.schema.recipe import Recipe
from octnnunet.textfiles.documents import Document, parse, read_json

DEFAULT_CONFIGURATIONS = ("octree", "octree_tau", "downsampled", "dense")
ONLY_FOR_A_STUDY = ("size", "centre_on", "locator_epochs")
FIXED_BY_A_STUDY = ("configurations", "spacing", "footprint", "scout_footprint", "fvd")


class Pair(Document):
    """An octree U-Net, and the downsampled one that it is set against."""

    footprint: Footprint
    fvd: PositiveInt
    downsampled_side: Footprint
    """As a share of the crop's."""


class Study(Document):
    """Fixed models in place of the planner's. They see a cube around one structure, and split on raw intensities."""

    field_of_view_mm: PositiveFloat
    pairs: list[Pair] = Field(min_length=1)
    levels: PositiveInt
    normalised: bool
    recipe: Recipe


class Options(Document):
    """The content of a preset. Whatever is None, the planner decides."""

    description: str = ""
    based_on: str | None = None
    """A built-in preset that supplies what is not given here."""
    configurations: list[str] | None = Field(None, min_length=1)
    """Any of the default ones, and the names of plug-in backbones."""
    device: Literal["cpu", "cuda", "mps"] | None = None
    memory_gb: PositiveFloat | None = None
    spacing: list[PositiveFloat] | None = None
    """In millimetres: for all axes, or for the superior, the posterior and the left one."""
    footprint: Footprint | None = None
    scout_footprint: Footprint | None = None
    fvd: int | None = Field(None, ge=1, le=320)
    batch_size: PositiveInt | None = None
    whole_scans: bool | None = None
    """If true, the networks see whole scans, even where the structures lie in small regions."""
    epochs: PositiveInt | None = None
    learning_rate: PositiveFloat | None = None
    study: Study | None = None
    size: int | None = Field(None, ge=16, le=1024)
    """Voxels along each side of a study's crop."""
    centre_on: str | None = None
    """The structure that a study's crop is centred on."""
    locator_epochs: PositiveInt | None = None

    def device_type(self) -> str:
        """The device to plan for. Unless its memory is given too, this machine must be able to use it."""
        if self.device and self.memory_gb:
            return self.device
        return choose_device(self.device).type

    def recipe_changes(self) -> dict[str, Any]:
        """The fields of a `Recipe` that these options set."""
        return self.model_dump(include={"epochs", "learning_rate"}, exclude_none=True)


class _CompleteOptions(Options):
    """Options once presets and arguments are merged. Only then can it be told whether they suit each other."""

    @model_validator(mode="after")
    def _suit_the_study_or_its_absence(self) -> Self:
        given = {name for name, value in self if value is not None}
        for name in FIXED_BY_A_STUDY:
            if self.study and name in given:
                raise ValueError(f"{name} cannot be set with a study's preset")
        for name in ONLY_FOR_A_STUDY:
            if self.study and name not in given:
                raise ValueError(f"a study needs {name}")
            if not self.study and name in given:
                raise ValueError(f"{name} cannot be set without a study's preset")
        return self

    @model_validator(mode="after")
    def _check_spacing(self) -> Self:
        if self.spacing is not None and len(self.spacing) not in (1, 3):
            raise ValueError(f"spacing takes 1 or 3 values, got {self.spacing}")
        return self

    @model_validator(mode="after")
    def _configurations_exist(self) -> Self:
        for name in self.configurations or ():
            known = list(dict.fromkeys([*DEFAULT_CONFIGURATIONS, *installed_backbones()]))
            if name not in known:
                raise ValueError(f"there is no configuration '{name}'. {suggest(name, known)}Known: {', '.join(known)}")
        return self


def _preset_file(preset: str | Path, may_be_file: bool) -> Path:
    folder = Path(str(resources.files("octnnunet.presets")))
    built_in = {path.stem: path for path in folder.glob("*.json")}
    if str(preset) in built_in:
        return built_in[str(preset)]
    if may_be_file and Path(preset).is_file():
        return Path(preset)
    negation = "neither a file nor" if may_be_file else "not"
    hint = suggest(str(preset), built_in)
    raise InputError(f"{hint}The preset '{preset}' is {negation} one of: {', '.join(sorted(built_in))}.")


def _read_preset(preset: str | Path | None, may_be_file: bool) -> dict[str, Any]:
    """The options that a preset sets, itself or through the one that it is based on."""
    if preset is None:
        return {}
    options = read_json(_preset_file(preset, may_be_file), Options)
    inherited = _read_preset(options.based_on, may_be_file=False)
    return inherited | {name: value for name, value in options if value is not None}


def resolve_options(preset: str | Path | None, **given: Any) -> Options:
    """A built-in preset's or a JSON file's options, overridden by those `given` that are not None."""
    overrides = {name: value for name, value in given.items() if value is not None}
    options = parse(_CompleteOptions, _read_preset(preset, may_be_file=True) | overrides, "Bad option")
    options.device_type()  # an unusable GPU is refused before any case is read
    return options
