"""A raw dataset: its description, its cases and their patients."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel

from octnnunet.data.description import Description, read_description
from octnnunet.data.folders import DATASET_NAME, Folders, datasets_in, find_dataset, split_dataset_name
from octnnunet.data.pairing import pair_files
from octnnunet.data.patients import Patients, read_patients, table_in
from octnnunet.errors import InputError, raise_all
from octnnunet.imaging.files import composed, list_images
from octnnunet.textfiles.documents import read_json


@dataclass(frozen=True)
class Case:
    """A labelled scan's files.

    Attributes:
        name: The files' name, without the channel's number and the ending.
        images: A file or DICOM folder for each channel.
        label: The label file.
    """

    name: str
    images: tuple[Path, ...]
    label: Path


@dataclass(frozen=True)
class Dataset:
    """A dataset in `nnUNet_raw`.

    Attributes:
        name: Its folder's name, such as Dataset001_Cardiac.
        description: Its `dataset.json`.
        cases: Its training cases, by name.
        patients: The patient and the cardiac phase of each case, by its table or the endings of the names.
            `group_cases` finds the rest.
        root: Its folder.
    """

    name: str
    description: Description
    cases: dict[str, Case]
    patients: Patients = field(default_factory=Patients)
    root: Path | None = None


class _ListedFiles(BaseModel):
    images: list[str]
    label: str


class _Listing(BaseModel):
    """The key of `dataset.json` under which nnU-Net lets it name each case's files, wherever they lie."""

    dataset: dict[str, _ListedFiles] | str = {}


def _listed_cases(
    listed: Mapping[str, _ListedFiles], root: Path, channels: int, problems: list[str]
) -> dict[str, Case]:
    cases = {}
    for name, files in sorted(listed.items()):
        images = tuple(root / os.path.expandvars(image) for image in files.images)
        label = root / os.path.expandvars(files.label)
        paths = [*images, label]
        if not name or name.startswith(".") or re.search(r"[/\\\0]", name):
            problems.append(f"{root / 'dataset.json'} has a case '{name}', which cannot be a file's name. Rename it.")
        elif len(images) != channels or not all(path.exists() for path in paths):
            problems.append(
                f"{name} needs {channels} image(s) and a label that exist; it has {', '.join(map(str, paths))}."
            )
        else:
            cases[composed(name)] = Case(composed(name), images, label)
    return cases


def lists_its_files(root: Path) -> bool:
    """Tell whether a dataset's cases are those that its `dataset.json` lists, and not those in its folders."""
    listed = read_json(root / "dataset.json", _Listing).dataset
    return bool(listed) and isinstance(listed, dict)


def _find_cases(root: Path, channels: int, problems: list[str]) -> dict[str, Case]:
    listed = read_json(root / "dataset.json", _Listing).dataset
    if listed and isinstance(listed, dict):
        return _listed_cases(listed, root, channels, problems)
    images = list_images(root / "imagesTr", problems, dicom=True)
    labels = list_images(root / "labelsTr", problems)
    return {name: Case(name, *files) for name, files in pair_files(images, labels, channels, problems).items()}


def survey_dataset(wanted: str | int, folders: Folders) -> tuple[Dataset, list[str]]:
    """Find a dataset's cases, without opening any image.

    Args:
        wanted: Such as `Cardiac`, `1` or `Dataset001_Cardiac`.
        folders: The dataset is in `folders.raw`.

    Returns:
        The dataset with the cases that have all their files, and a message for each thing that is wrong with the rest.
    """
    root = folders.raw / find_dataset(folders.raw, wanted)
    problems: list[str] = []
    description = read_description(root / "dataset.json")
    cases = _find_cases(root, len(description.channel_names), problems)
    patients = read_patients(table_in(root), cases, problems)
    return Dataset(root.name, description, cases, patients, root), problems


def load_dataset(wanted: str | int, folders: Folders) -> Dataset:
    """Return the dataset of `survey_dataset`, or raise an `InputError` with all of its problems."""
    dataset, problems = survey_dataset(wanted, folders)
    raise_all(problems)
    return dataset


def changing_datasets(raw: Path) -> FileLock:
    """Return the lock that is held while a dataset is made or added to."""
    return FileLock(raw / ".new_dataset.lock")


@contextmanager
def new_dataset(name: str, raw: Path) -> Iterator[Path]:
    """Yield the path of a hidden folder to create and fill, which becomes `raw / name` if the block succeeds.

    Raises:
        InputError: The name is not like Dataset001_Cardiac, or another dataset has its number or its short name.
    """
    if not DATASET_NAME.fullmatch(name) or Path(name).name != name:
        raise InputError(f"A dataset's name looks like Dataset001_Cardiac, got '{name}'.")
    number, short = split_dataset_name(name)
    with changing_datasets(raw):
        for existing in datasets_in(raw):
            existing_number, existing_short = split_dataset_name(existing)
            if existing_number == number or existing_short == short:
                raise InputError(
                    f"{raw / existing} exists. Give the new dataset a number and a name of its own, or import with "
                    "--add."
                )
        scratch = raw / ".new_dataset"
        shutil.rmtree(scratch, ignore_errors=True)  # a killed run may have left it
        try:
            yield scratch
            scratch.rename(raw / name)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
