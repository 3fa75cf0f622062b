"""What a checkpoint records of its training run."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from octnnunet import __version__
from octnnunet.data.folders import TRAINER
from octnnunet.errors import InputError
from octnnunet.schema.configuration import Configuration, ShortRun
from octnnunet.schema.descriptions import describe_networks
from octnnunet.schema.migrations import migrate_run
from octnnunet.schema.plan import Plan
from octnnunet.textfiles.documents import Document

SKETCH_BITS = 512


class Schedule(Document):
    """A run's seed and length. It ends after `minutes` or `epochs`, whichever is set and comes first."""

    seed: NonNegativeInt
    minutes: PositiveFloat | None = None
    epochs: PositiveInt | None = None


class Epoch(Document):
    """The state of a run at the end of an epoch, or where it was interrupted."""

    steps: int
    """Since training began."""
    seconds: float
    """Since training began."""
    loss: float
    validation_loss: float | None
    validation_dice: float | None
    learning_rate: float
    progress: float = 0
    """The share of the schedule that is done."""
    step_memory_gb: float | None = None
    """The most that one step took, beyond what the process held before it."""


class StageStart(Document):
    """The position in a run at which a network's training began."""

    steps: NonNegativeInt
    seconds: float
    progress: float = Field(ge=0, lt=1)


class Seen(Document):
    """The scans of one dataset that a model has been trained on, without their names."""

    dataset: str
    salt: str = ""
    """Goes into the digests and the sketches, so that they mean nothing to someone who lacks the scans."""
    scans: dict[str, Annotated[str, Field(pattern=f"^[0-9a-f]{{{SKETCH_BITS // 4}}}$")]] = {}
    """A sketch of each scan's looks, by a digest of its voxels. Empty if the release that trained it kept none."""


def _deciding_settings(plan: Plan, configuration: str) -> tuple[Any, ...]:
    """All of a plan that bears on the model which one of its configurations gives."""
    settings = plan.configuration(configuration).model_dump(exclude={"estimate", "short_runs"})
    return plan.preprocessing, plan.window, plan.outside_window, plan.learnt_tilt_degrees, plan.trim_padding, settings


class Run(Document):
    """A training run so far. It carries its own plan, so replanning never changes a model."""

    format_version: Literal[1, 2, 3, 4] = 4
    octnnunet_version: str = __version__
    plan: Plan
    configuration: str
    """The name of the plan's configuration that is trained."""
    schedule: Schedule
    split_digest: str
    """Of the names of the training and validation cases."""
    all_splits_digest: str | None = None
    """Of all the folds that there were when it began."""
    seen: list[Seen] = []
    """Its own training scans, and then those of the models that it descends from. Up to release 0.3 there are none."""
    trainer: str = TRAINER
    is_pretrained: bool = False
    """Whether it started from another run's weights. It is recorded from version 4 on."""
    pretrained_on: str | None = None
    """The dataset of the model that it started from, unless that had this very split."""
    model_labelled: dict[str, int] = {}
    """How many of its training cases were labelled by a model, by that model's name."""
    hardware: str | None = None
    torch_version: str | None = None
    short_run: ShortRun | None = None
    """The smaller size that it has taken, if it was given few minutes."""
    locator_seconds: float = 0
    """The part of the history's seconds that went into training the locator of regions."""
    locator_failed: bool = False
    """Whether that locator missed structures of the training cases, so that the run does without regions."""
    refiner_start: StageStart | None = None
    """Where the training of the refiner began, once it has."""
    unlearnt: list[str] = []
    """The structures that the finished network does not find even in its training cases."""
    history: list[Epoch] = []

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, content: Any) -> Any:
        return migrate_run(content)

    @property
    def settings(self) -> Configuration:
        """The configuration as it is trained."""
        settings = self.plan.configuration(self.configuration)
        if self.short_run:
            settings = settings.for_short_run(self.short_run)
        if self.locator_failed:
            settings = settings.model_copy(update={"regions": None})
        return settings

    def describe_networks(self) -> str:
        """Say what is trained, as a noun phrase."""
        return describe_networks(self.settings, self.plan.preprocessing.sampling.spacing)

    @property
    def lineage(self) -> list[Seen]:
        """`seen`, or for a run without it the datasets that it is known to have learnt from."""
        datasets = filter(None, [self.plan.dataset, self.pretrained_on])
        return self.seen or [Seen(dataset=dataset) for dataset in datasets]

    def follows(self, plan: Plan) -> bool:
        """Tell whether `plan` would give this run's model."""
        return _deciding_settings(self.plan, self.configuration) == _deciding_settings(plan, self.configuration)

    @model_validator(mode="after")
    def _configuration_is_planned(self) -> Self:
        self.plan.configuration(self.configuration)
        return self

    def check_follows(self, plan: Plan, folder: Path) -> None:
        """Refuse to take this run, which lies in `folder`, for one that `plan` would give."""
        if not self.follows(plan):
            raise InputError(
                f"{folder} was trained by an earlier plan, with other settings. "
                f"Move {folder.parent} away, or use another nnUNet_results."
            )
