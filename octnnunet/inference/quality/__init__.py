"""How good a mask is likely to be, judged without a reference."""

from octnnunet.inference.quality.assessment import Assessment

__all__ = ["Assessment"]
