"""Group a dataset's cases into patients, by their names as a whole and by their scans."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from statistics import median

lazy from scipy.cluster.hierarchy import DisjointSet  # slow to import, and planning needs no patients

from octnnunet.data.dicom_patients import dicom_patients
from octnnunet.data.identity import CaseDigests
from octnnunet.data.likeness import Pair, alike_pairs
from octnnunet.data.names import Groups, Name, Pattern, examinations, groups_by, is_regular, parse_name, patterns
from octnnunet.data.patients import PatientPhase, Patients

log = logging.getLogger(__name__)

FEW_SCANS = 6  # so many of one patient are no surprise in any cohort
MAX_COHORT_SHARE = 0.2  # a larger group may be a site or a scanner
CONFIRMING_SHARE = 0.75  # of a pattern's groups, which the scans must bear out
COPY_DISTANCE = 0.005  # nearer scans are one acquisition, converted or resampled

BY_NAMES = "their names"
BY_COPIES = "copies of one scan"
BY_ID = "their DICOM patient IDs"
BY_LOOKS = "scans that look alike"
BY_GRIDS = "scans on the same grid"


@dataclass(frozen=True)
class Grouping:
    """Who a dataset's cases are of, as far as that is clear, and what is in doubt.

    Attributes:
        patients: Each case's patient and phase.
        together: For each case, a name that it shares with those that must be in its fold: its patient's cases, and
            copies of their scans that a table gives to someone else.
        proposal: The patients if every doubtful link is real.
        evidence: What showed the clear groups, beyond a table and the endings `_ED`, `_ES` and `_frameNN`.
        doubts: For each case with a doubtful link, what suggests it.
    """

    patients: Patients
    together: dict[str, str]
    proposal: Patients
    evidence: list[str] = field(default_factory=list)
    doubts: dict[str, str] = field(default_factory=dict)

    def announce(self) -> None:
        """Say how the cases were grouped, unless the user has spelt it out."""
        if not self.evidence:
            return
        groups = groups_by(self.together)
        example = next(group for group in groups if len({Patients()[case].patient for case in group}) > 1)
        log.info(
            "The %d cases are of %d patients, going by %s: %s and %s are one, for example. "
            "A patients.csv in the dataset's folder can say otherwise.",
            len(self.together),
            len(groups),
            " and ".join(self.evidence),
            example[0],
            example[-1],
        )


class _Links:
    """Cases that are joined into groups step by step."""

    def __init__(self, cases: Iterable[str], groups: Iterable[list[str]] = ()) -> None:
        self.sets = DisjointSet(cases)
        self.reasons: dict[str, str] = {}
        self.join(groups)

    def join(self, groups: Iterable[list[str]], reason: str = "") -> None:
        """Join each group's cases, and note the reason for those that were apart."""
        for group in groups:
            were_apart = [self.sets.merge(group[0], case) for case in group[1:]]
            if reason and any(were_apart):
                for case in group:
                    self.reasons.setdefault(case, reason)

    def count_in(self, group: Iterable[str]) -> int:
        """Count the groups that these cases belong to."""
        return len({self.sets[case] for case in group})

    @property
    def groups(self) -> Groups:
        return sorted(map(sorted, self.sets.subsets()))


def _most_scans(cases: Collection[str]) -> float:
    """The size up to which a group is taken for a patient without a second opinion."""
    return max(FEW_SCANS, MAX_COHORT_SHARE * len(cases))


def _by_spelling(names: Mapping[str, Name]) -> tuple[_Links, Groups]:
    """Join the cases whose names say that they are one patient's. Also return the groups that seem too large."""
    links = _Links(names, groups_by({case: Patients()[case].patient for case in names}))
    named = groups_by({case: name.patient for case, name in names.items()})
    if len(named) == 1:  # what was taken for a visit or a date numbers the cases
        return links, []
    most = _most_scans(names)
    links.join([group for group in named if len(group) <= most], BY_NAMES)
    return links, [group for group in named if len(group) > most]


def _clear_by_looks(pairs: Iterable[Pair], grids: Mapping[str, str]) -> Groups:
    """Group the scans that are nearly the same on one grid. A cluster unlike the others may be a registered subset."""
    clear = [pair.cases for pair in pairs if pair.stands_out and grids[pair.cases[0]] == grids[pair.cases[1]]]
    groups = _Links(grids, clear).groups
    most = min(_most_scans(grids), max(FEW_SCANS, 2 * median(map(len, groups))))
    return [group for group in groups if len(group) <= most]


def _is_confirmed(groups: Groups, named: _Links, alike: _Links) -> bool:
    """Tell whether the scans bear out most of the groups that add to what the names say outright."""
    borne_out = [alike.count_in(group) == 1 for group in groups if named.count_in(group) > 1]
    return bool(borne_out) and sum(borne_out) >= CONFIRMING_SHARE * len(borne_out)


def _likeliest(candidates: Iterable[Pattern], clear: _Links) -> Groups:
    """Choose the pattern that joins the most cases, of those that leave more patients than any has examinations."""
    best: Groups = []
    best_score = (0, 0)
    known = clear.groups
    for groups, is_likely in candidates:
        if not is_likely:
            continue
        joined = _Links(clear.sets, known + groups).groups
        if max(map(clear.count_in, joined)) > len(joined):
            continue
        score = (sum(len(group) for group in joined if clear.count_in(group) > 1), len(joined))
        if score[0] and score > best_score:
            best = groups
            best_score = score
    return best


def _phases(group: list[str], names: Mapping[str, Name]) -> dict[str, str | None]:
    """Give one examination of a patient its phases. An ejection fraction must not mix two."""
    for cases in examinations({case: names[case] for case in group}):
        if len(cases) == 2:
            return {case: names[case].phase for case in cases}
    phases = {case: Patients()[case].phase for case in group if Patients()[case].phase}
    return dict(list(phases.items())[:1])


def _as_patients(groups: Groups, names: Mapping[str, Name]) -> Patients:
    """Name each group, as its cases do where that gives a name of its own."""
    titles = []
    for group in groups:
        by_ending = {Patients()[case].patient for case in group}
        titles.append(by_ending.pop() if len(by_ending) == 1 else min(names[case].spelling for case in group))
    uses = Counter(titles)
    table = {}
    for group, title in zip(groups, titles, strict=True):
        phases = _phases(group, names)
        for case in group:
            table[case] = PatientPhase(title if uses[title] == 1 else group[0], phases.get(case))
    return Patients(table)


def _grouping(names: Mapping[str, Name], clear: _Links, doubtful: Iterable[tuple[Groups, str]]) -> Grouping:
    proposed = _Links(names, clear.groups)
    for groups, reason in doubtful:
        proposed.join(groups, reason)
    patients = _as_patients(clear.groups, names)
    together = {case: patients[case].patient for case in names}
    evidence = sorted(set(clear.reasons.values()))
    return Grouping(patients, together, _as_patients(proposed.groups, names), evidence, proposed.reasons)


def group_by_names(cases: Iterable[str], known: Groups) -> Grouping:
    """Group cases whose scans are not at hand: as their names say outright, and as `known` does."""
    names = {case: parse_name(case) for case in sorted(cases)}
    clear, _ = _by_spelling(names)
    clear.join(known)
    return _grouping(names, clear, [])


def _by_table(patients: Patients, copies: Groups) -> Grouping:
    links = _Links(patients.table, groups_by({case: row.patient for case, row in patients.table.items()}))
    links.join(copies, BY_COPIES)
    if links.reasons:
        log.warning("%s hold the same scans, so their patients share folds.", ", ".join(sorted(links.reasons)))
    together: dict[str, str] = {}
    for group in links.groups:
        together |= dict.fromkeys(group, min(patients[case].patient for case in group))
    return Grouping(patients, together, patients)


def group_cases(digests: CaseDigests) -> Grouping:
    """Find the patients of the dataset that `digests` keeps. Its table of patients, if it has one, settles all doubt.

    Raises:
        InputError: A case that has not been read before is bad.
    """
    dataset = digests.dataset
    looks = digests.appearances()
    pairs = alike_pairs({case: look.thumbnail for case, look in looks.items()})
    copies = groups_by({case: identity.voxels for case, identity in digests.identities().items()})
    copies += [pair.cases for pair in pairs if pair.stands_out and pair.distance < COPY_DISTANCE]
    if dataset.patients.table:
        return _by_table(dataset.patients, copies)

    names = {case: parse_name(case) for case in sorted(dataset.cases)}
    grids = {case: look.grid for case, look in looks.items()}
    clear, too_large = _by_spelling(names)
    named = _Links(names, clear.groups)
    clear.join(copies, BY_COPIES)
    clear.join(dicom_patients({name: case.images[0] for name, case in dataset.cases.items()}, dataset.root), BY_ID)

    similar = [pair.cases for pair in pairs]
    alike = _Links(names, clear.groups + similar)
    candidates = list(patterns(names))
    for groups in (too_large, *(pattern.groups for pattern in candidates)):
        if _is_confirmed(groups, named, alike):
            clear.join(groups, f"{BY_NAMES} with {BY_LOOKS}")
    clear.join(_clear_by_looks(pairs, grids), f"{BY_LOOKS} on one grid")

    same_grid = groups_by(grids)
    doubtful = [
        (too_large, BY_NAMES),
        (_likeliest(candidates, clear), BY_NAMES),
        (similar, BY_LOOKS),
        (_likeliest([Pattern(same_grid, is_regular(same_grid))], clear), BY_GRIDS),
    ]
    return _grouping(names, clear, doubtful)
