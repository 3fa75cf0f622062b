"""Training and validating the folds of a configuration."""

from octnnunet.training.pipeline import train
from octnnunet.training.trainer import Trainer

__all__ = ["Trainer", "train"]
