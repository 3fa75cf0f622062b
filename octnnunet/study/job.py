"""One run of a study, in a form that another process can carry out."""

import sys
from dataclasses import dataclass
from pathlib import Path

lazy from submitit.helpers import DelayedSubmission

from octnnunet.data.folders import Folders
from octnnunet.training import train


@dataclass(frozen=True)
class Job:
    """The arguments of `train` for one fold of one configuration.

    A job continues from its checkpoint, so recovering from any failure is only starting it again.
    """

    dataset: str
    configuration: str
    fold: int
    minutes: float | None
    epochs: int | None
    seed: int
    trainer: str
    plans: str
    device: str | None
    folders: Folders

    def __str__(self) -> str:
        return f"{self.configuration} fold {self.fold}"

    def __call__(self) -> None:
        """Train and validate the fold in this process, as far as it still needs that."""
        train(**vars(self), resume=True)

    @property
    def folder(self) -> Path:
        """The folder for the fold's results."""
        return self.folders.fold_folder(self.dataset, self.configuration, self.fold, self.trainer, self.plans)

    def checkpoint(self) -> DelayedSubmission:
        """Tell submitit what to queue again after a pre-emption or a timeout."""
        return DelayedSubmission(self)

    def command(self) -> list[str]:
        """Return the command line that does the job. The folders must reach it through nnU-Net's variables."""
        command = [sys.executable, "-m", "octnnunet.cli.train", self.dataset, self.configuration, str(self.fold), "--c"]
        options = {
            "--minutes": self.minutes,
            "--epochs": self.epochs,
            "--seed": self.seed,
            "-tr": self.trainer,
            "-p": self.plans,
            "-device": self.device,
        }
        for flag, value in options.items():
            if value is not None:
                command += [flag, str(value)]
        return command
