"""Scoring segmentations against their references, on the original grid."""

from octnnunet.evaluation.folder import Evaluation, evaluate

__all__ = ["Evaluation", "evaluate"]
