"""A synthetic cardiac CT cohort, for trying the package without patients' scans."""

from octnnunet.data.synthetic.cohort import synthesize_cardiac

__all__ = ["synthesize_cardiac"]
