"""Getting a dataset ready for training: its plan, and the octree caches of its cases."""

from octnnunet.preprocessing.pipeline import plan_and_preprocess

__all__ = ["plan_and_preprocess"]
