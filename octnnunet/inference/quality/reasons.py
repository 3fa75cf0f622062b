"""What speaks against a structure, in plain words."""

import math

import numpy as np

from octnnunet.inference.quality.evidence import Found
from octnnunet.inference.quality.fitting import NAMES, PRIOR_WEIGHTS, as_vector
from octnnunet.inference.quality.signs import oddness
from octnnunet.schema.calibration import Norm, Signs

WORTH_SAYING = {
    "doubt": 0.3, "scan_doubt": 0.4, "locator": 0.1, "pieces": math.sqrt(0.03),
    **dict.fromkeys(["faintness", "dullness"], math.asinh(2.5 / 2)),
    **dict.fromkeys(["small", "large", "edge", "form", "intensity", "graininess"], oddness(2.5)),
}  # fmt: skip
"""How far above its usual value each sign must be."""
MOST_REASONS = 3
CUT_OFF = "it is cut off by the scan's edge"
_WORDS = {
    "doubt": "the network is unsure of it",
    "scan_doubt": "the network is unsure of the scan's other structures",
    "locator": "the locator sees it differently",
    "edge": CUT_OFF,
    "form": "its shape is unusual",
    "intensity": "its intensities are unusual",
    "faintness": "it hardly stands out from its surroundings",
    "dullness": "its border follows no clear edge",
    "graininess": "the scan is grainier or smoother than usual",
}


def _millilitres(log_volume: float) -> str:
    return f"{np.format_float_positional(math.exp(log_volume), 2, fractional=False, trim='-')} ml"


def _in_words(sign: str, found: Found, norm: Norm | None) -> str:
    if sign == "pieces":
        return f"{found.strays:.0%} of it was found in separate pieces"
    if sign in ("small", "large"):
        assert norm
        volume = _millilitres(found.looks.volume[0])
        return f"it is {sign} (about {volume}, where {_millilitres(norm.mean.volume[0])} is usual)"
    return _WORDS[sign]


def reasons_against(found: Found, signs: Signs, usual: Signs, norm: Norm | None) -> list[str]:
    """The signs that are clearly worse than usual, the weightiest first."""
    excess = dict(zip(NAMES, as_vector(signs) - as_vector(usual), strict=True))
    notable = [name for name in NAMES if excess[name] > WORTH_SAYING[name]]
    if "doubt" in notable and "scan_doubt" in notable:
        notable.remove("scan_doubt")
    notable.sort(key=lambda name: -excess[name] * getattr(PRIOR_WEIGHTS, name))
    return [_in_words(name, found, norm) for name in notable[:MOST_REASONS]]
