"""Digests of what each case holds. Caches are named after them, and duplicates are found by them."""

from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel

from octnnunet.data.dataset import Case, Dataset
from octnnunet.data.folders import Folders
from octnnunet.data.labels import read_classes
from octnnunet.data.likeness import thumbnail
from octnnunet.errors import InputError
from octnnunet.imaging.files import stamp
from octnnunet.imaging.scans import Scan, read_scan
from octnnunet.runtime.digests import digest
from octnnunet.runtime.progress import default_workers, map_with_progress
from octnnunet.textfiles.documents import read_json, write_json

DIGESTS_FILE = ".octnnunetCases.json"


class Identity(BaseModel, frozen=True):
    """The digests of one case. They do not depend on its files' format, voxel type or orientation.

    Attributes:
        voxels: Of the scan's intensities.
        spacing: Of its spacing, to five digits.
        classes: Of its labels.
    """

    voxels: str
    spacing: str
    classes: str


class Appearance(BaseModel, frozen=True):
    """What tells whether two scans that are not the same are one patient's.

    Attributes:
        grid: A digest of the scan's size, spacing, position and direction.
        thumbnail: Of its first channel.
    """

    grid: str
    thumbnail: str

    @classmethod
    def of(cls, scan: Scan) -> Appearance:
        """Describe a scan."""
        grid = scan.oriented
        hundredths = [round(100 * value) for value in (*grid.spacing, *grid.origin, *grid.direction)]
        return cls(grid=digest(grid.size, hundredths), thumbnail=thumbnail(scan.channels[0]))


class _DigestsFile(BaseModel):
    format_version: Literal[1, 2] = 2
    by_stamp: dict[str, Identity] = {}
    appearances: dict[str, Appearance] = {}
    """By stamp too. Version 1 has none."""


class CaseDigests:
    """Computes the digests of a dataset's cases, and remembers them until a case's files change.

    Args:
        dataset: The dataset.
        folders: If given, the digests are also kept for later runs, in the dataset's preprocessed folder.
    """

    def __init__(self, dataset: Dataset, folders: Folders | None = None) -> None:
        self.dataset = dataset
        self._path: Path | None = None
        self._saved = _DigestsFile()
        if folders is not None:
            self._path = folders.preprocessed / dataset.name / DIGESTS_FILE
            with suppress(InputError):  # a missing or damaged file only means that every case is read
                self._saved = read_json(self._path, _DigestsFile)
        self._known_by_stamp = dict(self._saved.by_stamp)
        self._appearances = dict(self._saved.appearances)

    def read(self, case: Case) -> tuple[Scan, np.ndarray, Identity]:
        """Read a case, and remember its digests.

        Returns:
            Its scan, its classes as (D, H, W), and its digests.
        """
        return self._read(case, self._stamp(case))

    def _read(self, case: Case, case_stamp: str) -> tuple[Scan, np.ndarray, Identity]:
        """The stamp is taken first, so that a change during the reading is noticed next time."""
        scan = read_scan(case.images)
        classes = read_classes(case.label, scan, self.dataset.description)
        spacing = [f"{mm:.5g}" for mm in scan.spacing]
        identity = Identity(voxels=digest(scan.channels), spacing=digest(spacing), classes=digest(classes))
        self._known_by_stamp[case_stamp] = identity
        if case_stamp not in self._appearances:
            self._appearances[case_stamp] = Appearance.of(scan)
        return scan, classes, identity

    def identities(self) -> dict[str, Identity]:
        """Return the digests of every case, by name. This reads, and so checks, the cases that are new or changed.

        Raises:
            InputError: With a line for each of those that is bad.
        """
        stamps = self._read_all_but(self._known_by_stamp)
        return {name: self._known_by_stamp[case_stamp] for name, case_stamp in stamps.items()}

    def appearances(self) -> dict[str, Appearance]:
        """Return the appearance of every case, by name. It reads and raises as `identities` does."""
        stamps = self._read_all_but(self._appearances)
        return {name: self._appearances[case_stamp] for name, case_stamp in stamps.items()}

    def _read_all_but(self, known: Container[str]) -> dict[str, str]:
        """Read the cases whose stamps are not `known`, save what is known then, and return each case's stamp."""
        stamps = {name: self._stamp(case) for name, case in self.dataset.cases.items()}

        def read_case(name: str) -> None:
            self._read(self.dataset.cases[name], stamps[name])

        unread = [name for name, case_stamp in stamps.items() if case_stamp not in known]
        if unread:
            map_with_progress(read_case, unread, "Checking cases", default_workers(None))
        self._save(list(stamps.values()))
        return stamps

    def _stamp(self, case: Case) -> str:
        """Return a key that changes with the case's files and the dataset's labels, and needs no reading."""
        return digest(stamp([*case.images, case.label]), self.dataset.description.labels)

    def _save(self, stamps: list[str]) -> None:
        current = _DigestsFile(
            by_stamp={key: self._known_by_stamp[key] for key in stamps},
            appearances={key: self._appearances[key] for key in stamps if key in self._appearances},
        )
        if self._path is None or current == self._saved:
            return
        with suppress(OSError):  # it only saves time, and finished caches may lie in a read-only folder
            write_json(self._path, current)
        self._saved = current
