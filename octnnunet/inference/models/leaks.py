"""Check that trained folds were scored on patients that they had not seen."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from octnnunet.data.dataset import Dataset, load_dataset
from octnnunet.data.folders import Folders
from octnnunet.data.grouping import Grouping, group_by_names, group_cases
from octnnunet.data.identity import CaseDigests
from octnnunet.data.names import groups_by
from octnnunet.data.patients import read_patients, table_in
from octnnunet.data.splits import Split, check_no_doubt, parted, stored_splits
from octnnunet.errors import InputError
from octnnunet.evaluation.summary import SUMMARY
from octnnunet.imaging.files import image_files
from octnnunet.inference.models.pooling import check_one_experiment, validated_cases
from octnnunet.inference.models.seen import seen_cases
from octnnunet.schema.run import Run, Seen


class Audit:
    """What is known of a dataset's patients and splits today, to hold its trained folds against.

    Without the scans, the cases' names, any table and the patients that the folds recorded have to do.

    Args:
        dataset: The dataset's full name.
        folders: Where it and its splits are.
    """

    def __init__(self, dataset: str, folders: Folders) -> None:
        self._dataset = dataset
        self._folders = folders
        self._splits = stored_splits(dataset, folders)
        self._digests: CaseDigests | None = None
        with suppress(InputError):  # results can be compared and exported without their scans
            self._digests = CaseDigests(load_dataset(dataset, folders), folders)

    @cached_property
    def _grouping(self) -> Grouping | None:
        if self._digests is None:
            return None
        grouping = group_cases(self._digests)
        grouping.announce()
        return grouping

    @property
    def raw(self) -> Dataset | None:
        """The dataset with all that is clear about its patients, if it is at hand."""
        if self._digests is None or self._grouping is None:
            return None
        return replace(self._digests.dataset, patients=self._grouping.patients)

    def check_ours(self, runs: Mapping[Path, Run], advice: str) -> None:
        """Check the folds of one model of ours.

        Args:
            runs: The folds, by their folders.
            advice: What the user can do besides training again, as the end of a sentence.

        Raises:
            InputError: If they differ in plan or split, or one has or may have seen a patient that it is scored on.
        """
        check_one_experiment(runs, self._splits, advice=advice)
        scored = {fold: validated_cases(fold) for fold in runs}
        patients = {case.name: case.patient or case.name for cases in scored.values() for case in cases}
        for fold, run in runs.items():
            val = [case.name for case in scored[fold]]
            if not val:
                continue
            if Seen(dataset=self._dataset) in run.lineage[1:]:
                raise InputError(
                    f"{fold} started from a model of another fold of {self._dataset}, which may have seen the patients "
                    f"that it is scored on. Train it again with --overwrite, {advice}."
                )
            leak = self._leak(fold, self._training_cases(run, val, patients), val, patients)
            if leak:
                raise InputError(
                    f"{leak}, so its scores are too high. Delete {self._folders.splits_file(self._dataset)} if it "
                    f"parts them and train again with --overwrite, {advice}."
                )

    def leak_in_theirs(self, folds: Iterable[Path]) -> str | None:
        """Say which of the folds of another program's model has seen patients that it is scored on, if any has.

        Raises:
            InputError: If it is in doubt whether one has.
        """
        predicted = {fold: list(image_files(fold / SUMMARY.parent)) for fold in folds}
        patients = {case: case for cases in predicted.values() for case in cases}
        for fold, val in predicted.items():
            if fold.name == "fold_all":
                return f"{fold} has trained on every case"
            fitting = [split.train for split in self._splits if set(split.val) >= set(val)]  # some may be missing
            train = fitting[0] if fitting else self._all_but(val, patients)
            leak = self._leak(fold, train, val, patients)
            if leak:
                return leak
        return None

    def _all_but(self, val: Collection[str], validated: Iterable[str]) -> list[str]:
        """What a fold whose split is lost must be taken to have trained on."""
        return sorted({*validated, *(self._digests.dataset.cases if self._digests else ())} - set(val))

    def _training_cases(self, run: Run, val: Collection[str], validated: Iterable[str]) -> list[str]:
        train = next((split.train for split in self._splits if split.digest == run.split_digest), [])
        if run.seen and self._digests:
            return sorted({*train, *seen_cases(run.seen, self._digests)})
        return train or self._all_but(val, validated)

    def _group_without_scans(self, cases: set[str], recorded: Mapping[str, str]) -> Grouping:
        root = self._folders.raw / self._dataset
        table = read_patients(table_in(root) if root.is_dir() else None, cases, [], complete=False).table
        listed = {case: row.patient for case, row in table.items()}
        return group_by_names(cases, groups_by(recorded) + groups_by(listed))

    def _leak(self, fold: Path, train: list[str], val: list[str], recorded: Mapping[str, str]) -> str | None:
        """Describe the patients on both sides of a fold. `recorded` has each validated case's patient at the time."""
        if not train:
            return None
        grouping = self._grouping
        if grouping is None or grouping.together.keys().isdisjoint(val):  # the scans are gone, or renamed
            grouping = self._group_without_scans({*train, *val, *recorded}, recorded)
        pairs = parted(train, val, grouping.together)
        if pairs:
            return f"{fold} has trained on patients that it is scored on ({pairs})"
        check_no_doubt(Split(train=train, val=val), grouping, self._dataset, self._folders)
        return None
