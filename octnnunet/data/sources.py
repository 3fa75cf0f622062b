"""Finding the cases to import in a user's folders of scans and masks."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from octnnunet.data.dataset import Case
from octnnunet.data.description import Description
from octnnunet.data.pairing import pair_files, without_role
from octnnunet.data.structure_masks import StructureMasks, find_structure_masks
from octnnunet.errors import InputError, raise_all
from octnnunet.imaging.files import ImageListing, group_channels, list_images
from octnnunet.imaging.finding import multiframe_files
from octnnunet.textfiles.documents import read_json

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    """What to import. `stacked` channels are the frames of one 4D file, as in the Decathlon."""

    images: Path | None
    labels: Path
    channels: Sequence[str]
    label_names: Mapping[str, int] | None = None
    stacked: bool = False


@dataclass(frozen=True)
class SourceCase(Case):
    """A case to import. If it has `masks` for single structures, `label` is the first of them."""

    masks: StructureMasks


def _with_structure_masks(labels: ImageListing, masks_by_case: Mapping[str, StructureMasks]) -> ImageListing:
    """Let the first of each case's masks stand for them all."""
    used = {path for masks in masks_by_case.values() for path in masks.values()}
    files = {name: path for name, path in labels.files.items() if path not in used}
    files |= {case: masks.get("") or min(masks.values()) for case, masks in masks_by_case.items()}
    return labels._replace(files=files)


def _list_scans(source: Source, problems: list[str]) -> ImageListing:
    if source.images is None:
        return ImageListing(Path(), files={}, ambiguous=set())
    images = list_images(source.images, problems, dicom=True)
    if source.images.resolve() == source.labels.resolve():
        raise InputError(f"{source.images} is given for both images and labels. Keep them in two folders.")
    return images._replace(files=multiframe_files(source.images) | images.files)


def _with_masks_only(
    images: ImageListing, scans: Mapping[str, tuple[Path, ...]], labels: ImageListing, known: Mapping[str, Case]
) -> ImageListing:
    """Leave out the scans that have no mask, and add the dataset's own for the masks that have no scan."""
    labelled = {*labels.files, *map(without_role, labels.files)}
    skipped = [name for name in scans if labelled.isdisjoint([name, without_role(name)])]
    if skipped:
        log.info("%d of the %d scans in %s have no mask, and are skipped.", len(skipped), len(scans), images.folder)
    unused = {path for name in skipped for path in scans[name]}
    files = {name: path for name, path in images.files.items() if path not in unused}
    for name in labelled & known.keys() - {*scans, *map(without_role, scans)}:
        files |= {f"{name}_{index:04}": path for index, path in enumerate(known[name].images)}
    return images._replace(files=files)


def find_cases(source: Source, problems: list[str], known: Mapping[str, Case] | None = None) -> dict[str, SourceCase]:
    """Pair the scans with their masks.

    Args:
        source: Where they are.
        problems: Receives a message for each file that has no partner.
        known: The cases of the dataset that they are added to. The masks then say which cases are meant.

    Raises:
        InputError: There is no pair.
    """
    labels = list_images(source.labels, problems)
    images = _list_scans(source, problems)
    files_per_case = 1 if source.stacked else len(source.channels)
    scans = group_channels(images.files, files_per_case, problems=[], known=labels.files)  # pairing tells the problems
    names = {*scans, *map(without_role, scans), *(known or ())}
    masks_by_case = find_structure_masks(source.labels, names, problems)
    labels = _with_structure_masks(labels, masks_by_case)
    if known is not None:
        if not labels.files:
            raise_all(problems or [f"{source.labels} holds no masks that are named like a scan."])
        new = [str(path) for name, path in labels.files.items() if known.keys().isdisjoint([name, without_role(name)])]
        if new and source.images is None:
            raise InputError(f"The dataset has no case for {', '.join(new)}. Give the folder of scans with --images.")
        images = _with_masks_only(images, scans, labels, known)
    pairs = pair_files(images, labels, files_per_case, problems, ignore_roles=True)
    if not pairs:
        raise_all(problems)
    masks_by_first = {labels.files[case]: masks for case, masks in masks_by_case.items() if "" not in masks}
    return {name: SourceCase(name, scan, label, masks_by_first.get(label, {})) for name, (scan, label) in pairs.items()}


def is_synthetic(images: Path | None) -> bool:
    """Tell whether a folder belongs to a synthetic dataset. Scans that are taken from one are still synthetic."""
    try:
        return images is not None and read_json(images.absolute().parent / "dataset.json", Description).synthetic
    except InputError:
        return False
