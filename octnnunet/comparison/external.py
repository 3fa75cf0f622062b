"""Find an external test set: labelled scans that no fold has trained or validated on."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from octnnunet.data.dataset import Case, Dataset
from octnnunet.data.description import read_description
from octnnunet.data.folders import Folders
from octnnunet.data.grouping import group_cases
from octnnunet.data.identity import CaseDigests
from octnnunet.data.pairing import pair_files
from octnnunet.data.patients import read_patients, table_in
from octnnunet.errors import InputError, raise_all
from octnnunet.imaging.files import list_images

CACHE = ".test_set"
"""The folder, within the report's, with the test set's digests, masks and scores."""
LAYOUTS = (("imagesTs", "labelsTs"), ("imagesTr", "labelsTr"), ("images", "labels"), ("scans", "labels"))

type Source = bool | str | Path | Sequence[str | Path]
"""True for the dataset's own test set, a folder with one of the `LAYOUTS`, or the folders of scans and of labels."""


@dataclass(frozen=True)
class Request:
    """What the user has said about the test set. The attributes are the arguments of `compare`."""

    source: Source
    patients: str | Path | None = None
    added: Mapping[str, str | Path] = field(default_factory=dict)
    device: str | None = None


@dataclass(frozen=True)
class ExternalSet:
    """A test set whose files have all been read and checked."""

    dataset: Dataset
    """Its cases and patients, with the labels of the dataset that the models have learnt."""
    digests: CaseDigests
    table: Path | None
    """The table that lists its patients."""
    doubts: list[str]
    """Cases that count as different patients, but may not be."""


def has_own_test_set(raw: Dataset) -> bool:
    """Tell whether the dataset has test labels in nnU-Net's place for them."""
    return raw.root is not None and any((raw.root / LAYOUTS[0][1]).glob("[!.]*"))


def _find_folders(source: Source, root: Path) -> tuple[Path, Path]:
    """Return the folder of scans and that of labels. `root` is the dataset's folder."""
    if isinstance(source, bool):
        return root / LAYOUTS[0][0], root / LAYOUTS[0][1]
    given = [source] if isinstance(source, str | Path) else source
    paths = [Path(path).absolute() for path in given]
    if len(paths) == 2:
        return paths[0], paths[1]
    if len(paths) != 1:
        raise InputError(f"A test set is one folder, or a folder of scans and one of labels, got {len(paths)} paths.")
    [folder] = paths
    for scans, labels in LAYOUTS:
        if (folder / scans).is_dir() and (folder / labels).is_dir():
            return folder / scans, folder / labels
    raise InputError(
        f"{folder} is no folder with imagesTs and labelsTs, or images and labels. Give both: --test SCANS LABELS."
    )


def _find_cases(scans: Path, labels: Path, raw: Dataset) -> dict[str, Case]:
    problems: list[str] = []
    images = list_images(scans, problems, dicom=True)
    channels = len(raw.description.channel_names)
    pairs = pair_files(images, list_images(labels, problems), channels, problems, ignore_roles=True)
    raise_all(problems)
    return {name: Case(name, *files) for name, files in pairs.items()}


def _find_table(places: Sequence[Path], cases: Collection[str]) -> Path | None:
    """Find the first table of patients that knows any of the cases."""
    for table in map(table_in, places):
        if read_patients(table, cases, [], complete=False).table:
            return table
    return None


def load_external_set(request: Request, raw: Dataset, folders: Folders, output: Path) -> ExternalSet:
    """Find and check a test set's cases, and group them into patients as those of training are.

    Args:
        request: Where it is.
        raw: The dataset that the models have learnt.
        folders: Those of that dataset.
        output: The report's folder.

    Raises:
        InputError: If a file is missing or bad, or the labels mean something else than the dataset's.
    """
    root = folders.raw / raw.name
    scans, labels = _find_folders(request.source, root)
    cases = _find_cases(scans, labels, raw)
    description = raw.description
    dataset_json = labels.parent / "dataset.json"
    if dataset_json.is_file():
        description = read_description(dataset_json)
        if description.labels != raw.description.labels:
            raise InputError(f"{dataset_json} names other labels than {raw.name}: {description.labels}.")

    table = Path(request.patients) if request.patients else _find_table([labels.parent, root], cases)
    problems: list[str] = []
    patients = read_patients(table, cases, problems)
    raise_all(problems)
    dataset = Dataset("cases", description, cases, patients, labels.parent)
    digests = CaseDigests(dataset, replace(folders, preprocessed=output / CACHE))
    grouping = group_cases(digests)
    return ExternalSet(replace(dataset, patients=grouping.patients), digests, table, sorted(grouping.doubts))
