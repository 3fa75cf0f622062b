"""Which of the references that models are scored against were made by a model."""

from collections import Counter
from collections.abc import Iterable, Mapping

from octnnunet.data.dataset import Dataset
from octnnunet.data.model_labels import model_labelled, model_that_made
from octnnunet.reporting.wording import listed


def count_labellers(dataset: Dataset, cases: Iterable[str]) -> dict[str, int]:
    """Count the cases that each model labelled, as the dataset records it or the label files themselves show."""
    recorded = model_labelled(dataset)
    present = [case for case in cases if case in dataset.cases]
    models = [recorded.get(case) or model_that_made(dataset.cases[case].label) for case in present]
    return dict(Counter(filter(None, models)))


def model_labelled_notes(labellers: Mapping[str, int], cases: int) -> list[str]:
    """Say what model-labelled references mean for the scores, if there are any."""
    if not labellers:
        return []
    return [
        f"{sum(labellers.values())} of {cases} references are model-labelled, by {listed(sorted(labellers))}. "
        "Scores on them are agreement with that model, and not accuracy."
    ]
