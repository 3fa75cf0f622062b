"""Cardiac results of masks that have no reference: function, myocardial mass, and both for the size of the body."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from octnnunet.evaluation.function import (
    AMBIGUOUS,
    NOT_FOUND,
    QUANTITIES,
    UNMEASURED,
    both_phases,
    chamber_function,
    is_atrium,
    is_myocardium,
    no_function,
)
from octnnunet.textfiles.tables import Row

MYOCARDIUM_G_PER_ML = 1.05
DOUBTFUL = "a mask needs a look"
FUNCTION_COLUMNS = (
    "patient",
    "label",
    *QUANTITIES,
    "ed_frame",
    "es_frame",
    "problem",
    "needs_look",
    "doubtful_ef",
    "mass_g",
    "ed_rr_percent",
    "es_rr_percent",
    "bsa_m2",
    "edv_ml_m2",
    "esv_ml_m2",
    "sv_ml_m2",
    "mass_g_m2",
)

_RIGHT = re.compile(r"(?<![a-z])rv|right", re.IGNORECASE)


def mass_g(label: str, volume_ml: float) -> float:
    """Return the mass of a label that is myocardium, and NaN for any other."""
    return volume_ml * MYOCARDIUM_G_PER_ML if is_myocardium(label) else math.nan


def indexed(row: Row, names: Sequence[str], bsa_m2: float | None) -> Row:
    """Return the body surface area, and the named values of a row divided by it, as `<name>_m2`."""
    return {"bsa_m2": bsa_m2} | {f"{name}_m2": row[name] / (bsa_m2 or math.nan) for name in names}


def _wall_volumes(diastole_ml: float, systole_ml: float) -> Row:
    """A wall ejects nothing, so only what spoils its mass is a problem."""
    problem = None
    if math.isnan(diastole_ml):
        problem = UNMEASURED
    elif not diastole_ml:
        problem = NOT_FOUND
    return {"edv_ml": diastole_ml, "esv_ml": systole_ml, "sv_ml": math.nan, "ef": math.nan, "problem": problem}


def _results(diastole: Row, systole: Row, is_chamber: bool) -> Row:
    """Compute one label's results from its two rows of volumes."""
    label = diastole["label"]
    if is_chamber:
        row = chamber_function(diastole["volume_ml"], systole["volume_ml"], is_atrium(label))
    else:
        row = _wall_volumes(diastole["volume_ml"], systole["volume_ml"])
    row["mass_g"] = mass_g(label, diastole["volume_ml"] or math.nan)
    row |= indexed(row, ["edv_ml", "esv_ml", "sv_ml", "mass_g"], diastole["bsa_m2"] or systole["bsa_m2"])
    for prefix, phase in {"ed": diastole, "es": systole}.items():
        row |= {f"{prefix}_frame": phase["frame"], f"{prefix}_rr_percent": phase["rr_percent"]}

    verdicts = [diastole["needs_look"], systole["needs_look"]]
    if any(verdicts):
        row |= {"needs_look": True, "doubtful_ef": row["ef"], "ef": math.nan, "problem": row["problem"] or DOUBTFUL}
    elif None not in verdicts:
        row["needs_look"] = False
    return row


def _cine_phases(frames: Sequence[Row]) -> tuple[int, int]:
    """Find a chamber's end-diastole and end-systole: a ventricle's fullest and emptiest frame, an atrium's reverse."""
    volumes = [frame["volume_ml"] for frame in frames]
    fullest = volumes.index(max(volumes))
    emptiest = volumes.index(min(volumes))
    return (emptiest, fullest) if is_atrium(frames[0]["label"]) else (fullest, emptiest)


def _cine_results(curves: dict[str, list[Row]], chambers: Sequence[str]) -> Iterator[Row]:
    """Yield the results of one cine, given each label's frames. The left ventricle tells a wall's phases."""
    present = [label for label in chambers if label in curves]
    clocks = sorted(present, key=lambda label: (is_atrium(label), bool(_RIGHT.search(label))))
    for label, frames in curves.items():
        keys = {"patient": frames[0]["case"], "label": label}
        if not clocks:
            yield keys | no_function("no chamber tells which frame is end-diastole")
            continue
        is_chamber = label in chambers
        diastole, systole = _cine_phases(curves[label if is_chamber else clocks[0]])
        yield keys | _results(frames[diastole], frames[systole], is_chamber)


def _paired_results(volumes: Sequence[Row], labels: Sequence[str], chambers: Sequence[str]) -> Iterator[Row]:
    for keys, diastoles, systoles in both_phases(volumes, labels):
        models = {row["model"] for row in diastoles + systoles} - {None}
        if len(diastoles) > 1 or len(systoles) > 1:
            yield keys | no_function(AMBIGUOUS)
        elif len(models) > 1:
            yield keys | no_function("the phases were segmented by different models")
        else:
            yield keys | _results(diastoles[0], systoles[0], keys["label"] in chambers)


def measured_function(volumes: Sequence[Row], chambers: Sequence[str]) -> list[Row]:
    """Compute the results of each cine, and of each patient with both phases.

    Args:
        volumes: A row for each label of each mask and frame, with its `mask`, `case`, `patient`, `label` and
            `volume_ml`. Its `phase`, `frame`, `rr_percent`, `model`, `needs_look` and `bsa_m2` may be None.
        chambers: The labels that get an ejection or emptying fraction.

    Returns:
        A row with the `FUNCTION_COLUMNS` for each of these, and for each label that is myocardium. If a phase needs a
        look, the fraction is moved from `ef` to `doubtful_ef`.
    """
    labels = [*chambers, *filter(is_myocardium, {row["label"] for row in volumes})]
    cines: dict[object, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in volumes:
        if row["frame"] is not None and row["label"] in labels:
            cines[row["mask"]][row["label"]].append(row)
    rows = [row for curves in cines.values() for row in _cine_results(curves, chambers)]
    rows += _paired_results(volumes, labels, chambers)
    return [dict.fromkeys(FUNCTION_COLUMNS) | row for row in rows]
