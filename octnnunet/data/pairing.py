"""Pairing the images in one folder with the label files in another."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from octnnunet.imaging.files import ENDINGS, ImageListing, group_channels

_ROLE_WORDS = "image|img|scan|volume|vol|labels?|mask|seg|segmentation|gt"
_ROLE = re.compile(rf"^({_ROLE_WORDS})[-_. ]|[-_. ]({_ROLE_WORDS})$", re.IGNORECASE)


def is_role(name: str) -> bool:
    """Tell whether a name is only a word such as "image" or "mask"."""
    return re.fullmatch(_ROLE_WORDS, name, re.IGNORECASE) is not None


def without_role(name: str) -> str:
    """Drop a first or last word such as "image" or "mask"."""
    return _ROLE.sub("", name, count=1) or name


def _without_roles[Files](files: Mapping[str, Files], partners: Collection[str]) -> dict[str, Files]:
    """Drop a word such as "image" from each name that has no partner, unless two names would then clash."""
    renamed = {}
    for name, paths in files.items():
        renamed[name if name in partners else without_role(name)] = paths
    return renamed if len(renamed) == len(files) else dict(files)


def _any_belongs_to(case: str, file_names: Collection[str]) -> bool:
    """Tell whether a name is the case's, alone or with a suffix: `p1` and `p1_0001` belong to p1, and `p10` not."""
    return any(name.startswith(case) and not name.removeprefix(case)[:1].isalnum() for name in file_names)


def pair_files(
    images: ImageListing, labels: ImageListing, channels: int, problems: list[str], *, ignore_roles: bool = False
) -> dict[str, tuple[tuple[Path, ...], Path]]:
    """Pair images with the label files of the same name. No file is opened.

    Args:
        images: The images, with a file for each channel.
        labels: The label files.
        channels: How many images each case must have.
        problems: Receives a message for each case that lacks a file. Such a case is left out.
        ignore_roles: Also pair names that differ by a word such as "image" or "mask": `p1_image` with `p1_mask`.

    Returns:
        The images and the label file of each complete case, in the order of the cases' names.
    """
    scans = group_channels(images.files, channels, problems, known=labels.files)
    grouped = {path for paths in scans.values() for path in paths}
    refused_images = images.ambiguous | {name for name, path in images.files.items() if path not in grouped}
    label_files = labels.files
    if ignore_roles:
        label_files = _without_roles(labels.files, partners=scans)
        scans = _without_roles(scans, partners=labels.files)

    # A file that was refused has its own message, so it is not reported as missing too.
    for name in sorted(scans.keys() - label_files.keys()):
        if not _any_belongs_to(name, labels.ambiguous):
            problems.append(f"{scans[name][0]} has no label file, such as {labels.folder / name}{ENDINGS[0]}.")
    for name in sorted(label_files.keys() - scans.keys()):
        if not _any_belongs_to(name, refused_images):
            problems.append(f"{label_files[name]} has no image, such as {images.folder / name}_0000{ENDINGS[0]}.")
    if not scans and not problems:
        problems.append(f"{images.folder} holds no images ({', '.join(ENDINGS)} or DICOM folders).")
    return {name: (scans[name], label_files[name]) for name in sorted(scans.keys() & label_files.keys())}
