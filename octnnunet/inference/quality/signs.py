"""From the evidence on a scan's structures to the signs that speak against each."""

import math
from statistics import fmean

import numpy as np

from octnnunet.inference.quality.evidence import Evidence, Found
from octnnunet.inference.quality.looks import LEAST_SPREAD, deviations
from octnnunet.schema.calibration import Cohort, Norm, Signs

NEVER_SURE = 0.005  # keeps the log odds finite


def _doubt(found: Found) -> float:
    return math.log((1 + NEVER_SURE - found.own_dice) / (NEVER_SURE + found.own_dice))


def oddness(deviation: np.ndarray | float) -> float:
    """Near 0 within two standard deviations. It grows so slowly beyond them that no one figure decides alone."""
    return math.log1p(np.square(deviation).mean() / 4)


def _unlike_cohort(found: Found, norm: Norm) -> dict[str, float]:
    deviation = deviations(found.looks, norm)
    # 1 for a structure that is always brighter than its surroundings, -1 for a darker one, and 0 if that varies.
    polarity = np.tanh(np.divide(norm.mean.contrast, np.add(norm.spread.contrast, LEAST_SPREAD["contrast"])))
    return {
        "small": oddness(deviation["volume"].clip(max=0)),
        "large": oddness(deviation["volume"].clip(min=0)),
        "edge": oddness(deviation["edge"].clip(min=0)),
        "form": oddness(deviation["form"]),
        "intensity": oddness(np.concatenate([deviation["intensity"], deviation["contrast"]])),
        "faintness": -math.asinh((polarity * deviation["contrast"]).mean() / 2),
        "dullness": -math.asinh(deviation["sharpness"].mean() / 2),
        "graininess": oddness(deviation["graininess"]),
    }


def read_signs(evidence: Evidence, cohort: Cohort) -> dict[str, Signs]:
    """The signs of each structure that was found, by its name."""
    all_found = {name: found for name, found in evidence.items() if isinstance(found, Found)}
    if not all_found:
        return {}
    scan_doubt = fmean(map(_doubt, all_found.values()))
    signs = {}
    for name, found in all_found.items():
        signs[name] = Signs(
            doubt=_doubt(found),
            scan_doubt=scan_doubt,
            locator=0 if found.locator_dice is None else 1 - found.locator_dice,
            pieces=math.sqrt(found.strays),
            **(_unlike_cohort(found, cohort.norms[name]) if name in cohort.norms else {}),
        )
    return signs
