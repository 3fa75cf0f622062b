"""Dealing patients into folds, and further ones into folds that exist."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, BaseModel, Field

from octnnunet.imaging.files import composed

CaseName = Annotated[str, AfterValidator(composed)]

FOLDS = 5
SEED = 12345
MAX_NAMES_SHOWN = 5


class Split(BaseModel):
    """The names of one fold's training and validation cases."""

    train: list[CaseName] = Field(min_length=1)
    val: list[CaseName]

    @property
    def digest(self) -> str:
        """A digest of the names. Checkpoints hold it, so it must not change."""
        cases = (sorted(self.train), sorted(self.val))
        return hashlib.sha256(repr(cases).encode()).hexdigest()


def make_splits(groups: Mapping[str, str]) -> list[Split]:
    """Deal the patients into folds, the same way every time.

    Args:
        groups: Each case's patient.

    Returns:
        Five folds, or one for each patient if there are fewer, or none for a single patient.
    """
    cases = sorted(groups)
    patients = sorted(set(groups.values()))
    if len(patients) < 2:
        return []
    folds = np.random.RandomState(SEED).permutation(len(patients)) % FOLDS
    fold_of = dict(zip(patients, folds, strict=True))
    return [
        Split(
            train=[case for case in cases if fold_of[groups[case]] != fold],
            val=[case for case in cases if fold_of[groups[case]] == fold],
        )
        for fold in range(min(FOLDS, len(patients)))
    ]


def extend_splits(splits: Sequence[Split], new_cases: Iterable[str], groups: Mapping[str, str]) -> list[Split]:
    """Add cases to folds, and move none that is there.

    A known patient's case goes wherever the patient's others are, which is nowhere if they were left out. A new patient
    is validated in the fold that has the fewest, or only trained on if the folds are no cross-validation.

    Args:
        splits: The folds so far.
        new_cases: The cases to add.
        groups: The patient of each case, old or new.
    """
    new_cases = sorted(new_cases)
    known = {groups[case] for case in groups.keys() - new_cases}
    trained = [{groups[case] for case in split.train} for split in splits]
    validated = [{groups[case] for case in split.val} for split in splits]
    is_cross_validation = set().union(*trained) <= set().union(*validated)
    for patient in sorted({groups[case] for case in new_cases} - known):
        smallest = min(validated, key=len) if is_cross_validation else None
        for training, validation in zip(trained, validated, strict=True):
            side = validation if validation is smallest else training
            side.add(patient)
    return [
        Split(
            train=split.train + [case for case in new_cases if groups[case] in training],
            val=split.val + [case for case in new_cases if groups[case] in validation],
        )
        for split, training, validation in zip(splits, trained, validated, strict=True)
    ]


def parted(train: Iterable[str], val: Iterable[str], groups: Mapping[str, str]) -> str:
    """Name the first few pairs of a training and a validation case that share a group, or return "" if none do.

    >>> parted(["a1", "b1"], ["a2"], {"a1": "a", "a2": "a", "b1": "b"})
    'a1 and a2'
    """
    trained_on = {groups[case]: case for case in train if case in groups}
    pairs = [f"{trained_on[groups[case]]} and {case}" for case in val if groups.get(case) in trained_on]
    return "; ".join(pairs[:MAX_NAMES_SHOWN])
