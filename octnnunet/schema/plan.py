"""The plan: everything that decides how a dataset is preprocessed, and how its models train and predict."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from octnnunet.data.description import Description
from octnnunet.data.folders import PLANS, Folders
from octnnunet.errors import InputError, suggest
from octnnunet.octree.cells import Shape
from octnnunet.schema.configuration import Configuration, Estimate
from octnnunet.schema.migrations import migrate_plan
from octnnunet.schema.preprocessing import OUTSIDE_WINDOW, Preprocessing, TypicalIntensities, Window
from octnnunet.schema.recipe import LEARNT_TILT
from octnnunet.textfiles.documents import Document, read_json

ConfigurationName = Annotated[str, Field(pattern=r"^[\w.-]+$")]


class Candidate(Document):
    """An octree U-Net that fits, and the downsampled U-Net of the same footprint and FVD. It is only shown."""

    footprint: float
    fvd: int
    tau: float
    restored_dice: float
    patch_size: Shape
    batch_size: int
    downsampled_size: Shape
    octree: Estimate
    downsampled: Estimate


class Plan(Document):
    """The content of `octnnunetPlans.json`. Every checkpoint holds a copy."""

    format_version: Literal[4] = 4
    dataset: str
    description: Description
    device: str
    memory_budget_gb: PositiveFloat
    recommended: str
    """The configuration that the planner expects to do best."""
    reasons: list[str]
    """The planner's decisions, as sentences for the user."""
    preprocessing: Preprocessing
    window: Window
    outside_window: float = Field(default=OUTSIDE_WINDOW, ge=0, le=1)
    """The weight of intensity differences outside the window."""
    configurations: dict[ConfigurationName, Configuration] = Field(min_length=1)
    candidates: list[Candidate]
    intensities: list[TypicalIntensities] | None = None
    """For each channel. Scans that cannot be of the same kind are refused."""
    trim_padding: bool = True
    """Whether slices of one value at the ends of a scan are kept from the networks, and taken for background."""
    least_fold_gain: float = Field(default=0, ge=0, le=1)
    """An ensemble runs no more folds on a scan once they could add less than this to its Dice."""
    upright: bool = False
    """Whether the network has seen no strongly oblique scan, so that one must be turned for it."""
    learnt_tilt_degrees: NonNegativeFloat = LEARNT_TILT
    """A scan is strongly oblique if it is tilted by more than this."""

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, content: Any) -> Any:
        return migrate_plan(content)

    @model_validator(mode="after")
    def _channels_agree(self) -> Self:
        if not len(self.window) == len(self.preprocessing.normalisation) == len(self.description.channel_names):
            raise ValueError("window and preprocessing.normalisation need one entry for each channel")
        if self.intensities and len(self.intensities) != len(self.window):
            raise ValueError("intensities need one entry for each channel")
        if any(low >= high for low, high in self.window):
            raise ValueError(f"a window is (low, high), got {self.window}")
        return self

    @model_validator(mode="after")
    def _check_short_runs(self) -> Self:
        for configuration in self.configurations.values():
            for short_run in configuration.short_runs:
                configuration.for_short_run(short_run)
        return self

    @model_validator(mode="after")
    def _scans_can_be_turned(self) -> Self:
        sampling = self.preprocessing.sampling
        if self.upright and (sampling.axes != (0, 1, 2) or sampling.slice_tolerance != 1):
            raise ValueError("upright needs the sampling's axes in order, and a slice_tolerance of 1")
        return self

    @model_validator(mode="after")
    def _crops_can_be_located(self) -> Self:
        if any(configuration.coarsening != (1, 1, 1) for configuration in self.configurations.values()):
            raise ValueError("only the locator of regions can have a coarsening")
        crops = [configuration.crop for configuration in self.configurations.values() if configuration.crop]
        for crop in crops:
            if crop.label not in self.description.foreground.values():
                raise ValueError(f"a crop is centred on '{crop.label}', which is not a structure of the dataset")
            if crop.locator not in self.configurations or self.configurations[crop.locator].crop:
                raise ValueError(f"a crop's locator must be a configuration without a crop, got '{crop.locator}'")
        return self

    @property
    def models(self) -> list[str]:
        """The names of the configurations that do not merely locate another's crop."""
        locators = {configuration.crop.locator for configuration in self.configurations.values() if configuration.crop}
        return [name for name in self.configurations if name not in locators]

    def configuration(self, name: str) -> Configuration:
        """The configuration of this name. If there is none, the `InputError` lists those that there are."""
        if name not in self.configurations:
            hint = f"{suggest(name, self.configurations)}It has {', '.join(self.configurations)}."
            raise InputError(f"The plan for {self.dataset} has no configuration '{name}'. {hint}")
        return self.configurations[name]


def read_plan(dataset: str, plans: str, folders: Folders) -> Plan:
    """Read the plan named `plans` of a dataset, which is given by its full name."""
    path = folders.plan_file(dataset, plans)
    if path.exists():
        return read_json(path, Plan)
    command = f"octnnunet_plan_and_preprocess -d {dataset}"
    hint = ""
    if plans != PLANS:
        command += f" -overwrite_plans_name {plans}"
        undated = [file.stem for file in path.parent.glob("*.json") if "." not in file.stem]
        hint = suggest(plans, undated)
    raise InputError(f"{path} is missing. {hint}To make it, run: {command}")
