"""Refuse a test set that shares a scan or a patient with what the models have learnt from."""

from collections.abc import Collection, Iterator, Sequence

from octnnunet.comparison.external import ExternalSet
from octnnunet.data.dataset import Dataset
from octnnunet.data.dicom_patients import dicom_patients
from octnnunet.data.folders import Folders
from octnnunet.data.grouping import group_by_names
from octnnunet.data.identity import CaseDigests
from octnnunet.data.likeness import alike_pairs
from octnnunet.data.splits import splits_ever
from octnnunet.errors import InputError
from octnnunet.inference.models.seen import seen_cases
from octnnunet.schema.run import Run

MAX_SHOWN = 10
TEST = "test/"  # sets the test cases apart from training cases of the same name. No case's name has a slash.
TABLE_ADVICE = (
    " If only names or looks coincide and these are other people, say so in a table that gives them IDs of their own: "
    "--test_patients."
)

type Findings = Iterator[tuple[str, str]]
"""Test cases, each with what ties it to training."""


def _across(groups: Sequence[list[str]], relation: str) -> Findings:
    """Find the test cases in groups that also hold a training case."""
    for group in groups:
        training = [case for case in group if not case.startswith(TEST)]
        for case in group:
            if training and case.startswith(TEST):
                yield case.removeprefix(TEST), f"{relation} the training case {training[0]}"


def _same_scans(test: ExternalSet, training: CaseDigests, runs: Sequence[Run]) -> Findings:
    by_voxels = {identity.voxels: case for case, identity in training.identities().items()}
    for case, identity in test.digests.identities().items():
        if identity.voxels in by_voxels:
            yield case, f"is the same scan as the training case {by_voxels[identity.voxels]}"
    records = [record for run in runs for record in run.seen]
    for case in seen_cases(records, test.digests):
        yield case, "is a scan that a model was trained on"


def _same_dicom_id(test: ExternalSet, raw: Dataset) -> Findings:
    images = {name: case.images[0] for name, case in raw.cases.items()}
    images |= {TEST + name: case.images[0] for name, case in test.dataset.cases.items()}
    return _across(dicom_patients(images, None), "has the DICOM patient ID of")


def _alike(test: ExternalSet, training: CaseDigests, runs: Sequence[Run]) -> Findings:
    """A table settles a doubtful likeness, but not one that rules out chance."""
    thumbnails = {case: look.thumbnail for case, look in training.appearances().items()}
    thumbnails |= {TEST + case: look.thumbnail for case, look in test.digests.appearances().items()}
    pairs = [pair.cases for pair in alike_pairs(thumbnails) if pair.stands_out or test.table is None]
    yield from _across(pairs, "looks like the same patient as")
    records = [record for run in runs for record in run.seen]
    for case in seen_cases(records, test.digests, or_alike=True):
        yield case, "looks like a patient whom a model was trained on"


def _same_name(test: ExternalSet, raw: Dataset, trained_on: Collection[str]) -> Findings:
    by_patient = {raw.patients[case].patient.casefold(): case for case in trained_on}
    for case in test.dataset.cases:
        patient = test.dataset.patients[case].patient
        if case in trained_on and case not in raw.cases:
            yield case, "was in the dataset when the folds were made"
        elif patient.casefold() in by_patient:
            yield case, f"is of {patient}, as is the training case {by_patient[patient.casefold()]}"
    if test.table is None:
        together = group_by_names({*trained_on, *test.dataset.cases}, []).together
        by_group = {together[case]: case for case in trained_on}
        for case in test.dataset.cases:
            if together[case] in by_group:
                yield case, f"is named like the patient of the training case {by_group[together[case]]}"


def check_no_overlap(test: ExternalSet, raw: Dataset, runs: Sequence[Run], folders: Folders) -> None:
    """Hold a test set against the dataset as it is, the splits that the folds had, and the scans that they record.

    The whole dataset counts, even for a single fold: its other cases have shaped the plan and the choice of models.

    Raises:
        InputError: It names the test cases that are not new, and why.
    """
    training = CaseDigests(raw, folders)
    trained_on = set(raw.cases)
    for split in splits_ever(raw.name, folders):
        if any(run.split_digest == split.digest for run in runs):
            trained_on.update(split.train, split.val)

    reasons: dict[str, str] = {}
    for case, reason in _same_scans(test, training, runs):
        reasons.setdefault(case, reason)
    certain = len(reasons)
    for findings in _same_name(test, raw, trained_on), _alike(test, training, runs):
        for case, reason in findings:
            reasons.setdefault(case, reason)
    if test.table is None:  # anonymisers number each cohort's patients anew, so a table overrules the IDs
        reasons = dict(_same_dicom_id(test, raw)) | reasons
    if not reasons:
        return
    lines = [f"{case} {reason}." for case, reason in sorted(reasons.items())[:MAX_SHOWN]]
    advice = TABLE_ADVICE if len(reasons) > certain else ""
    raise InputError(
        f"{len(reasons)} of the {len(test.dataset.cases)} test cases are not new to the models, so their scores would "
        f"be too high. Take them out of the test set.{advice}\n" + "\n".join(lines)
    )
