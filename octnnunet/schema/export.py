"""What an exported model records besides its weights."""

from typing import Literal

from pydantic import Field

from octnnunet.schema.calibration import Calibration
from octnnunet.schema.run import Run
from octnnunet.textfiles.documents import Document


class Exported(Document):
    """The folds of an exported model, and how they did in cross-validation."""

    format_version: Literal[1, 2] = 2
    """From version 2, each fold records the scans that it has seen."""
    folds: dict[str, Run] = Field(min_length=1)
    whole_labels: list[int]
    """The values of which only the largest piece is kept."""
    validation_cases: int
    scores: dict[str, dict[str, float | None]]
    """Means over those cases, by structure and metric."""
    calibration: Calibration = Calibration()
    """For judging its masks. Version 1 has none."""
