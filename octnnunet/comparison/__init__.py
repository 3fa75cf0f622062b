"""Ranking models on their cross-validation scores."""

from octnnunet.comparison.pipeline import compare
from octnnunet.comparison.ranking import Comparison

__all__ = ["Comparison", "compare"]
