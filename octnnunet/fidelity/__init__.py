"""What an octree and a downsampling keep of scans and their labels, with no network involved."""

from octnnunet.fidelity.pipeline import Fidelity, measure_fidelity

__all__ = ["Fidelity", "measure_fidelity"]
