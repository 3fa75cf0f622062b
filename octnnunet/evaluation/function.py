"""Which labels are parts of the heart, and a chamber's function from its volumes at end-diastole and end-systole."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from octnnunet.data.description import Description
from octnnunet.textfiles.tables import Row

log = logging.getLogger(__name__)

QUANTITIES = ("edv_ml", "esv_ml", "sv_ml", "ef")
"""End-diastolic, end-systolic and stroke volume, and the ejection fraction, which is between 0 and 1."""
SCORED_COLUMNS = (
    "patient",
    "label",
    *QUANTITIES,
    *(f"{name}_ref" for name in QUANTITIES),
    "missed",
    "problem",
    "problem_ref",
)
NOT_FOUND = "it is absent from a phase"
UNMEASURED = "a mask cannot be measured"
AMBIGUOUS = "a phase has several masks"

_VENTRICLE = re.compile(r"(?<![a-z])[lr]v(c|bp)?(?![a-z])|ventric", re.IGNORECASE)
_ATRIUM = re.compile(r"(?<![a-z])[lr]a(a|c|bp)?(?![a-z])|atri(um|a)|auric", re.IGNORECASE)
_NOT_ITS_BLOOD = re.compile(r"myo|wall|epi|muscle|sept|scar|infarct|outflow", re.IGNORECASE)
_MYOCARDIUM = re.compile(r"myo(card|c?(?![a-z]))|(?<![a-z])[lr]vm(?![a-z])", re.IGNORECASE)
_WALL = re.compile(r"wall|muscle", re.IGNORECASE)
_NOT_ONLY_MUSCLE = re.compile(r"scar|infarct|edema|fibros|fat|blood|cavity", re.IGNORECASE)


def find_ventricles(description: Description, wanted: Sequence[str] | None) -> list[str]:
    """Name the labels that get an ejection fraction: those `wanted`, or else those named like a ventricle's blood.

    A wall has none, and an atrium fills while the ventricle empties.
    """
    if wanted:
        return list(dict.fromkeys(description.find(name).name for name in wanted))
    names = description.foreground.values()
    return [name for name in names if _VENTRICLE.search(name) and not _NOT_ITS_BLOOD.search(name)]


def find_chambers(description: Description, wanted: Sequence[str] | None) -> list[str]:
    """Name the labels that get an ejection or emptying fraction: those `wanted`, or else the ventricles and atria."""
    ventricles = find_ventricles(description, wanted)
    if wanted:
        return ventricles
    names = description.foreground.values()
    return ventricles + [name for name in names if is_atrium(name) and not _NOT_ITS_BLOOD.search(name)]


def is_atrium(label: str) -> bool:
    """Tell whether a label is named like an atrium, which fills in systole."""
    return bool(_ATRIUM.search(label)) and not _VENTRICLE.search(label)


def is_myocardium(label: str) -> bool:
    """Tell whether a label is named like the heart's muscle, which has a mass."""
    is_named_so = _MYOCARDIUM.search(label) or (_VENTRICLE.search(label) and _WALL.search(label))
    return bool(is_named_so) and not _NOT_ONLY_MUSCLE.search(label)


def both_phases(rows: Iterable[Row], ventricles: Sequence[str]) -> Iterator[tuple[Row, list[Row], list[Row]]]:
    """Yield the patient and label, the end-diastolic rows and the end-systolic rows of each ventricle that has both."""
    by_ventricle: dict[tuple[str, str], dict[str | None, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if row["label"] in ventricles and not row.get("partly_ignored"):
            by_ventricle[row["patient"], row["label"]][row["phase"]].append(row)
    for (patient, label), phases in by_ventricle.items():
        if "ED" in phases and "ES" in phases:
            yield {"patient": patient, "label": label}, phases["ED"], phases["ES"]


def chamber_function(diastole_ml: float, systole_ml: float, fills_in_systole: bool) -> Row:
    """Compute the `QUANTITIES`. Where there can be no ejection fraction, it is NaN and `problem` says why."""
    full, emptied = (systole_ml, diastole_ml) if fills_in_systole else (diastole_ml, systole_ml)
    problem = None
    if math.isnan(full + emptied):
        problem = UNMEASURED
    elif not full or not emptied:
        problem = NOT_FOUND
    elif emptied >= full:
        problem = "it does not empty between the phases"
    fraction = math.nan if problem else 1 - emptied / full
    return {"edv_ml": diastole_ml, "esv_ml": systole_ml, "sv_ml": full - emptied, "ef": fraction, "problem": problem}


def no_function(problem: str) -> Row:
    """Return empty `QUANTITIES`, with the reason."""
    return dict.fromkeys(QUANTITIES, math.nan) | {"problem": problem}


def scored_function(scores: Iterable[Row], ventricles: Sequence[str]) -> list[Row]:
    """Compute the `QUANTITIES` of the prediction and the reference, for each ventricle with both phases.

    Args:
        scores: Rows with a `patient`, `phase`, `label`, `ml_pred` and `ml_ref`.
        ventricles: The labels to use.

    Returns:
        Rows with the `SCORED_COLUMNS`. There is none for a ventricle that neither phase's reference marks.
    """
    rows = []
    for keys, [diastole, *other_diastoles], [systole, *other_systoles] in both_phases(scores, ventricles):
        if not diastole["ml_ref"] and not systole["ml_ref"]:
            continue
        if other_diastoles or other_systoles:
            truth = predicted = no_function(AMBIGUOUS)
        else:
            fills_in_systole = is_atrium(keys["label"])
            truth = chamber_function(diastole["ml_ref"], systole["ml_ref"], fills_in_systole)
            predicted = chamber_function(diastole["ml_pred"], systole["ml_pred"], fills_in_systole)
        reference = {f"{name}_ref": value for name, value in truth.items()}
        rows.append(keys | predicted | reference | {"missed": predicted["problem"] == NOT_FOUND})
    return rows


def warn_of_problems(rows: Iterable[Row]) -> None:
    """Name each ventricle of a `function.csv` that has no ejection fraction."""
    for row in rows:
        if row.get("problem_ref"):
            log.warning("The reference's %(label)s of %(patient)s has no ejection fraction: %(problem_ref)s.", row)
        elif row["problem"]:
            log.warning("The %(label)s of %(patient)s has no ejection fraction: %(problem)s.", row)
