"""Paired tests as a table, and as sentences."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import pandas as pd

from octnnunet.evaluation.metrics import Metric
from octnnunet.reporting.page import Columns
from octnnunet.reporting.wording import counted, listed, p_clause, p_value, signed_estimate
from octnnunet.statistics.correction import patients_needed
from octnnunet.statistics.paired import PairedTest


def tests_frame(tests: Iterable[PairedTest]) -> pd.DataFrame:
    """Make a table with a row for each test. It has all its columns even without rows."""
    return pd.DataFrame(map(dict, tests), columns=list(PairedTest.model_fields))


def tests_columns(tests: pd.DataFrame, metrics: Mapping[str, Metric]) -> Columns:
    """Format a table from `tests_frame` for the page, with each metric's title and digits."""
    digits = [metrics[name].digits for name in tests["metric"]]
    estimates = list(
        map(signed_estimate, tests["difference"], tests["ci95_low"], tests["ci95_high"], digits, strict=True)
    )
    columns: Columns = {
        "Metric": [metrics[name].title for name in tests["metric"]],
        "First": tests["first"],
        "Second": tests["second"],
        "Difference": [difference for difference, _ in estimates],
        "Corrected 95% interval": [span for _, span in estimates],
        "p (Wilcoxon, Holm)": map(p_value, tests["p_holm"]),
    }
    if tests["p_tukey"].notna().any():
        columns["p (Tukey on ranks)"] = map(p_value, tests["p_tukey"])
    return columns


def too_few_patients(tests: Sequence[PairedTest], patients: int) -> str | None:
    """Say that none of a family's tests could have been significant with so few patients. None if one could."""
    needed = patients_needed(len(tests))
    if patients >= needed or any(test.significant for test in tests):
        return None
    return (
        f"No difference can be shown with {counted(patients, 'patient')}: "
        f"a correction for {counted(len(tests), 'test')} takes at least {needed}."
    )


def _outcome(test: PairedTest) -> str:
    """Word a test's outcome, up to the name of the second model."""
    if not test.significant:
        return f"there is no detectable difference between {test.first} and"
    if test.first_ranks_higher:
        return f"{test.first} is better than"
    return f"{test.first} is worse than"


def _evidence(test: PairedTest) -> str:
    difference, span = signed_estimate(test.difference, test.ci95_low, test.ci95_high, 3)
    return f"difference {difference}, corrected 95% interval {span}, corrected {p_clause(test.p_holm)}"


def findings(leader: str, tests: Sequence[PairedTest]) -> Iterator[str]:
    """Yield a clause for each outcome that the leader has against the other models.

    Args:
        leader: A model that is `first` in all its pairs.
        tests: Of one metric, in which higher is better.
    """
    by_outcome = defaultdict(list)
    for test in tests:
        if test.first == leader:
            by_outcome[_outcome(test)].append(test)
    for outcome, group in by_outcome.items():
        others = listed([test.second for test in group])
        if len(group) == 1:
            yield f"{outcome} {others} ({_evidence(group[0])})"
        elif group[0].significant:
            yield f"{outcome} {others}"
        else:
            yield f"{outcome} each of {others}"
