"""What the names of a cohort's cases say about their patients.

Some names say it in known words, as `sub-01_ses-2` does. Others only hint at it by their pattern: `17a`, `17b`, `18a`.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from octnnunet.data.patients import PHASES, PatientPhase, Patients

type Words = tuple[str, ...]
type Groups = list[list[str]]
"""Lists of cases' names."""

# Words that tell one patient's scans apart: by themselves, with the word after them, and with the number before them.
_OCCASIONS = re.compile(r"pre|post|baseline|follow|up|followup|rest|stress|(re)?test|rescan|repeat|copy|left|right")
_COUNTERS = re.compile(r"frame|phase|ses|session|visit|tp|timepoint|run|acq|day|week|month|echo")
_PERCENT = re.compile(r"%|pct|percent")
_DATE = re.compile(r"(?<!\d)(19|20)\d\d([-_.]?)(0[1-9]|1[0-2])\2(0[1-9]|[12]\d|3[01])(?!\d)")
_PATIENT = re.compile(r"sub|subj|subject|patient|pat|pt|participant")
# Sources number their patients separately, so the same number at two of them means nothing.
_SOURCE = re.compile(r"(site|center|centre|hospital|vendor|batch|cohort)[\W_]?[^\W_]+|train|valid", re.IGNORECASE)
_WORD = re.compile(r"\d+|%|e[DS](?![^\W\d_])|[^\W\d_]+?(?:(?<=[a-z])(?=[A-Z])|(?![^\W\d_]))")
_SEPARATORS = " _-.,()[]"

MAX_WORDS = 12  # at either end of a name, that a pattern may keep or drop
MAX_TAG_DIGITS = 2
FEW_TAGS = 8  # in a larger cohort, up to one for every two patients
MIN_REGULAR_GROUPS = 4
REGULAR_SHARE = 0.75


class _Word(NamedTuple):
    text: str
    """In lower case, and without leading zeros."""
    start: int
    end: int


@dataclass(frozen=True)
class Name:
    """A case's name, taken apart.

    Attributes:
        patient: The words that are left without those for a phase or an occasion.
        spelling: Those words as the name has them.
        examination: The words that are left without those for a phase.
        title: The name without the words for a phase.
        phase: "ED", "ES" or None.
        source: The site or the like, if the name gives one.
    """

    patient: Words
    spelling: str
    examination: Words
    title: str
    phase: str | None
    source: Words


def _words(name: str) -> list[_Word]:
    matches = _WORD.finditer(name)
    return [_Word(match[0].casefold().lstrip("0") or "0", *match.span()) for match in matches]


def _texts(words: Iterable[_Word]) -> Words:
    return tuple(word.text for word in words)


def _without_phase(words: Sequence[_Word]) -> tuple[list[_Word], str | None]:
    """Split off the last word for a phase, unless it is all there is."""
    found = [index for index, word in enumerate(words) if word.text in PHASES]
    if not found:
        return list(words), None
    index = found[-1]
    first = index - 1 if index and words[index - 1].text == "end" else index
    rest = [*words[:first], *words[index + 1 :]]
    return (rest, PHASES[words[index].text]) if rest else (list(words), None)


def _without_occasion(words: Sequence[_Word], name: str) -> list[_Word]:
    """Drop visits, frames, dates and the like, if a number is left. In `visit_17`, the visit is the case."""
    dropped = set()
    dates = [date.span() for date in _DATE.finditer(name)]
    for index, word in enumerate(words):
        if _OCCASIONS.fullmatch(word.text) or any(start <= word.start < end for start, end in dates):
            dropped.add(index)
        elif _COUNTERS.fullmatch(word.text):
            dropped |= {index, index + 1}
        elif _PERCENT.fullmatch(word.text):
            dropped |= {index - 1, index}
    rest = [word for index, word in enumerate(words) if index not in dropped]
    return rest if any(word.text.isdecimal() for word in rest) else list(words)


def _up_to_patient_number(words: Sequence[_Word]) -> list[_Word]:
    """Whatever follows `patient017` is about one of that patient's scans."""
    is_announced = False
    for index, word in enumerate(words):
        if is_announced and word.text.isdecimal():
            return list(words[: index + 1])
        is_announced = is_announced or bool(_PATIENT.fullmatch(word.text))
    return list(words)


def _cut_out(name: str, words: Sequence[_Word]) -> str:
    """Remove some neighbouring words from a name."""
    if not words:
        return name
    before = name[: words[0].start].rstrip(_SEPARATORS)
    after = name[words[-1].end :].lstrip(_SEPARATORS)
    return "_".join(filter(None, (before, after)))


def parse_name(name: str) -> Name:
    """Take a case's name apart. Letter case, separators and leading zeros make no difference.

    >>> parsed = parse_name("Dia-P07_visit2")
    >>> parsed.patient, parsed.spelling, parsed.phase
    (('p', '7'), 'P07', 'ED')
    """
    words = _words(name)
    examination, phase = _without_phase(words)
    patient = _up_to_patient_number(_without_occasion(examination, name))
    if not patient:
        return Name((name,), name, (name,), name, None, ())
    source = tuple(match[0].casefold() for match in _SOURCE.finditer(name))
    spelling = name[patient[0].start : patient[-1].end]
    title = _cut_out(name, [word for word in words if word not in examination])
    return Name(_texts(patient), spelling, _texts(examination), title, phase, source)


def groups_by(keys: Mapping[str, Hashable]) -> Groups:
    """Gather the cases that have the same key."""
    groups = defaultdict(list)
    for case, key in keys.items():
        groups[key].append(case)
    return list(groups.values())


def examinations(names: Mapping[str, Name]) -> Groups:
    """Gather the cases whose names differ only in a phase, where both phases are there."""
    groups = groups_by({case: name.examination for case, name in names.items() if name.phase})
    return [group for group in groups if {names[case].phase for case in group} == {"ED", "ES"}]


def pair_phases(cases: Iterable[str], listed: Patients) -> Patients:
    """Add the examinations that the names show to a table. Each counts as a patient, so it gets an ejection fraction.

    >>> pair_phases(["Dia-P07", "sys p7"], Patients())["sys p7"]
    PatientPhase(patient='P07', phase='ES')
    """
    names = {case: parse_name(case) for case in sorted(cases) if case not in listed.table}
    table = dict(listed.table)
    for group in examinations(names):
        titles = {case: listed[case].patient if listed[case].phase else names[case].title for case in group}
        if len(group) == 2:  # in a larger group, spelling may be all that tells `p1` from `p01`
            titles = dict.fromkeys(group, min(titles.values()))
        table |= {case: PatientPhase(titles[case], names[case].phase) for case in group}
    return Patients(table)


def is_regular(groups: Groups) -> bool:
    """Tell whether there are several groups, and most have the same size above one. Chance does not give that."""
    [(size, count)] = Counter(map(len, groups)).most_common(1)
    return size > 1 and count >= max(MIN_REGULAR_GROUPS, REGULAR_SHARE * len(groups))


class Pattern(NamedTuple):
    """The groups that one part of the names gives, if it is taken for the patient."""

    groups: Groups
    is_likely: bool
    """Whether the names alone suggest it: the rest of them comes from a few recurring words, or it is regular."""


def _cuts(count: int) -> list[Callable[[Words], tuple[Words, Words]]]:
    """List the ways to cut a name into the patient and the rest, `count` words from one of its ends."""
    return [
        lambda words: (words[:count], words[count:]),
        lambda words: (words[:-count], words[-count:]),
        lambda words: (words[-count:], words[:-count]),
        lambda words: (words[count:], words[:count]),
        lambda words: (words[:count] + words[count + 1 :], words[count : count + 1]),
    ]


def _differ_by_tags(groups: Groups, rests: Mapping[str, Words]) -> bool:
    """Tell whether what tells a group's cases apart comes from a few tags, and is no identifier of its own."""
    uses = Counter(rests.values())
    telling = {rests[case] for group in groups if len(group) > 1 for case in group}
    unique_words = [word for rest in telling if uses[rest] == 1 for word in rest]
    has_identifier = any(word.isdecimal() and len(word) > MAX_TAG_DIGITS for word in unique_words)
    most_tags = min(len(groups), max(FEW_TAGS, len(groups) // 2))
    return len(uses) <= most_tags and not has_identifier


def patterns(names: Mapping[str, Name]) -> Iterator[Pattern]:
    """Yield each way in which the start or the end of the names, or all but one word, groups the cases."""
    longest = max(len(name.patient) for name in names.values())
    for count in range(1, min(longest, MAX_WORDS + 1)):
        for cut in _cuts(count):
            parts = {case: cut(name.patient) for case, name in names.items()}
            groups = groups_by({case: (kept or case, names[case].source) for case, (kept, _) in parts.items()})
            if 1 < len(groups) < len(names):
                rests = {case: rest for case, (_, rest) in parts.items()}
                yield Pattern(groups, is_regular(groups) or _differ_by_tags(groups, rests))
