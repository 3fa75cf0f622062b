"""Preprocessed cases as lossless octrees. Their names follow their content, so a stale one is never read."""

import hashlib
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import override

import numpy as np
from filelock import FileLock

from octnnunet.data.dataset import Case, Dataset
from octnnunet.data.folders import Folders
from octnnunet.data.identity import CaseDigests, Identity
from octnnunet.errors import InputError
from octnnunet.octree import Octree, storage
from octnnunet.octree.cells import Shape
from octnnunet.runtime.digests import digest
from octnnunet.runtime.output_folders import remove_partials
from octnnunet.runtime.progress import map_with_progress
from octnnunet.schema.plan import Plan
from octnnunet.transform.modality import check_modality
from octnnunet.transform.scans import preprocess_classes, preprocess_scan

CACHE_PREFIX = "octnnunetCache_"
KERNELS = threading.Lock()
"""Held while a threaded kernel runs. It uses every core, and not all of Numba's thread pools can be shared."""


def settings_name(content: object) -> str:
    """Name something by twelve hex digits of its `repr`. Released caches are found by this, so it must not change."""
    return hashlib.sha256(repr(content).encode()).hexdigest()[:12]


def sources_name(files: Iterable[Path]) -> str:
    """Name what is made from a case's cached `files`, such as its augmented copies."""
    return settings_name([path.name for path in files])


def _dated_files(folder: Path, case: Case) -> tuple[Path, Path] | None:
    """Find the files of releases up to 0.2, which named both after their sources' sizes and times."""
    stats = [path.stat() for path in (*case.images, case.label)]
    dated = settings_name([(stat.st_size, stat.st_mtime_ns) for stat in stats])
    image = folder / f"{case.name}.{dated}.image.npz"
    label = folder / f"{case.name}.{dated}.label.npz"
    if not (image.exists() and label.exists()):
        return None
    # Other content can be given the same size and time, but no program can set back the time of a file's last change.
    is_touched = max(stat.st_ctime_ns for stat in stats) > label.stat().st_ctime_ns
    return None if is_touched else (image, label)


def case_files(folder: Path, case: Case, identity: Identity) -> tuple[Path, Path]:
    """Return the paths of a case's image and label in a cache's folder, whether or not they exist yet."""
    image = folder / f"{case.name}.{digest(identity.voxels, identity.spacing)}.image.npz"
    label = folder / f"{case.name}.{digest(identity.classes, identity.spacing)}.label.npz"
    return _dated_files(folder, case) or (image, label)


class Cache(ABC):
    """A directory of entries that are each made once. A subclass says what they are called and how to write them.

    Attributes:
        activity: The title of the progress bar while the cache is filled.
    """

    activity: str

    def __init__(self, plan: Plan, folder: Path) -> None:
        self.plan = plan
        self.folder = folder

    @abstractmethod
    def files(self, name: str) -> tuple[Path, ...]:
        """Return the paths of an entry's files, whether or not they exist yet."""

    @abstractmethod
    def _write(self, name: str) -> None:
        """Write those of an entry's files that are missing."""

    def fill(self, names: Iterable[str], workers: int) -> None:
        """Make those of the entries that are not stored yet. Folds that start together wait for the first."""
        missing = self.missing(names)
        if not missing:
            return
        with FileLock(self.folder / ".lock"):
            remove_partials(self.folder)
            still_missing = self.missing(missing)
            map_with_progress(self._write, still_missing, self.activity, workers)

    def missing(self, names: Iterable[str]) -> list[str]:
        """Return those of the entries that are not stored yet."""
        return [name for name in names if not all(path.exists() for path in self.files(name))]


class OctreeCache(Cache):
    """A cache of images and their labels, each as a lossless octree.

    Attributes:
        label_scale: The labels' voxels in one voxel of the image, along each axis.
    """

    label_scale: Shape = (1, 1, 1)

    @override
    @abstractmethod
    def files(self, name: str) -> tuple[Path, Path]:
        """Return the paths of an entry's image and label, whether or not they exist yet."""

    @abstractmethod
    def _make(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Compute an entry's image (C, D, H, W) and classes (D, H, W)."""

    def labels(self, name: str) -> tuple[np.ndarray, Octree]:
        """Read an entry's classes, as a uint8 array (D, H, W) and as their tree."""
        _, path = self.files(name)
        tree = Octree.load(path)
        classes = len(self.plan.description.stored_values)
        if tree.values.shape[1] != 1 or not 0 <= tree.values.min() <= tree.values.max() < classes:
            raise InputError(f"{path} does not hold the plan's classes. Delete it, and training makes it again.")
        return tree.grid.expand(tree.values.astype(np.uint8))[0, 0], tree

    def read(self, name: str) -> tuple[np.ndarray, np.ndarray, Octree]:
        """Read an entry's image as a float32 array (C, D, H, W), followed by what `labels` returns."""
        path, _ = self.files(name)
        classes, tree = self.labels(name)
        image = storage.read_dense(path)
        label_shape = np.multiply(image.shape[1:], self.label_scale).tolist()
        if (len(image), *label_shape) != (len(self.plan.window), *classes.shape):  # the kernels check no bounds
            raise InputError(f"{path} does not fit its labels. Delete both, and training makes them again.")
        return image.astype(np.float32, copy=False), classes, tree

    @override
    def _write(self, name: str) -> None:
        for volume, path in zip(self._make(name), self.files(name), strict=True):
            if not path.exists():
                with KERNELS:
                    Octree.from_dense(volume, tau=0).save(path)


class CaseCache(OctreeCache):
    """A dataset's cases, preprocessed as a plan says. It keeps to the cases as they were when it was made.

    Args:
        dataset: The raw cases.
        plan: Says how they are preprocessed.
        folders: The cache lies in the dataset's preprocessed folder.
        digests: The cases' digests, if the caller has them already.

    Attributes:
        identities: Each case's digests, by its name.

    Raises:
        InputError: If the dataset's labels or channels are not those that were planned for.
    """

    activity = "Preprocessing"

    def __init__(self, dataset: Dataset, plan: Plan, folders: Folders, digests: CaseDigests | None = None) -> None:
        current = dataset.description
        planned = plan.description
        if current.labels != planned.labels or current.channel_names != planned.channel_names:
            raise InputError(
                f"The labels or channels in {folders.raw / dataset.name / 'dataset.json'} "
                "changed after planning. Plan again."
            )
        settings = settings_name((plan.preprocessing.cache_key(), planned.stored_values))
        super().__init__(plan, folders.preprocessed / dataset.name / f"{CACHE_PREFIX}{settings}")
        self.dataset = dataset
        self._digests = digests or CaseDigests(dataset, folders)
        self.identities = self._digests.identities()
        self._files = {
            name: case_files(self.folder, case, self.identities[name]) for name, case in dataset.cases.items()
        }

    @override
    def files(self, name: str) -> tuple[Path, Path]:
        return self._files[name]

    @override
    def _make(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        scan, classes, identity = self._digests.read(self.dataset.cases[name])
        if identity != self.identities[name]:
            raise InputError(f"The files of {name} changed while they were being read. Run the command again.")
        check_modality(scan, self.plan)
        settings = self.plan.preprocessing
        return preprocess_scan(scan, settings), preprocess_classes(classes, scan, settings.sampling)
