"""All the runs of a plan: training them here, on several GPUs or on a cluster, and seeing how far they are."""

from octnnunet.study.pipeline import run_study

__all__ = ["run_study"]
