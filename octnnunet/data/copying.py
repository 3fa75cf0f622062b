"""Checking one case, and writing it as a dataset keeps it."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk

from octnnunet.data.description import Description
from octnnunet.data.labels import label_image, read_classes
from octnnunet.data.model_labels import model_that_made
from octnnunet.data.selection import Selection, select_classes
from octnnunet.data.sources import SourceCase
from octnnunet.data.structure_masks import merge_masks
from octnnunet.errors import InputError
from octnnunet.imaging.files import ENDINGS, WRITTEN_AS, split_ending
from octnnunet.imaging.formats import read_image, write_image
from octnnunet.imaging.geometry import Geometry, frames_of
from octnnunet.imaging.hounsfield import check_ct
from octnnunet.imaging.intensities import scheme_for
from octnnunet.imaging.nifti import opens_in_itk
from octnnunet.imaging.scans import Scan, read_scan


def _narrowed(image: sitk.Image) -> sitk.Image:
    """Return the image as int16 if that loses nothing. DICOM slices are read as floats, but most hold whole numbers."""
    narrow = sitk.Cast(image, sitk.sitkInt16)
    is_lossless = (sitk.GetArrayViewFromImage(narrow) == sitk.GetArrayViewFromImage(image)).all()
    return Geometry.of(image).apply_to(narrow) if is_lossless else image


def _copy_image(source: Path, target: Path) -> None:
    if split_ending(source)[1] == split_ending(target)[1] == ENDINGS[0] and opens_in_itk(source):
        target.parent.mkdir(exist_ok=True)
        shutil.copyfile(source, target)
    else:
        write_image(target, _narrowed(read_image(source)))


def _unstack_channels(source: Path, targets: Sequence[Path]) -> None:
    frames = list(frames_of(read_image(source, cine=True)))
    if len(frames) != len(targets):
        raise InputError(f"{source} holds {len(frames)} channel(s), but its task lists {len(targets)}.")
    for target, frame in zip(targets, frames, strict=True):
        write_image(target, frame)


class Copied(NamedTuple):
    """A case that has been written.

    Attributes:
        name: Its name.
        label: Its new label file.
        model: The model that labelled it, if one did.
        classes: Those that it holds.
    """

    name: str
    label: Path
    model: str | None
    classes: set[int]


@dataclass(frozen=True)
class Copier:
    """Writes cases into `imagesTr` and `labelsTr`.

    Attributes:
        root: The folder of those two.
        description: The dataset's channels, labels and file ending.
        selection: The parts of each label in the masks. If it is empty, they hold the labels themselves.
        model: The model that made the masks, if the user has named one.
        stacked: Whether a case's channels are the frames of one 4D file.
    """

    root: Path
    description: Description
    selection: Selection
    model: str | None = None
    stacked: bool = False

    @property
    def _ending(self) -> str:
        ending = self.description.file_ending.lower()
        return WRITTEN_AS.get(ending, ending) if ending in ENDINGS else ENDINGS[0]

    def classes_of(self, case: SourceCase, scan: Scan) -> np.ndarray:
        """Read and check a case's labels, as oriented (D, H, W) classes."""
        if self.selection:
            return select_classes(case.label, case.masks, self.selection, scan, self.description)
        if case.masks:
            return merge_masks(case.masks, scan, self.description)
        return read_classes(case.label, scan, self.description)

    def write_labels(self, case: SourceCase, classes: np.ndarray, scan: Scan) -> Copied:
        """Write a case's labels on its first image's grid."""
        target = self.root / "labelsTr" / f"{case.name}{self._ending}"
        write_image(target, label_image(classes, scan, self.description.stored_values))
        present = set(np.unique(classes[classes != 0]).tolist())
        return Copied(case.name, target, self.model or model_that_made(case.label), present)

    def _copy_labels(self, case: SourceCase, images: Sequence[Path]) -> Copied:
        scan = read_scan(images)
        for channel, (number, name) in zip(scan.channels, sorted(self.description.channel_names.items()), strict=True):
            if scheme_for(name) == "ct":
                check_ct(channel, scan.spacing, case.images[min(number, len(case.images) - 1)])
        return self.write_labels(case, self.classes_of(case, scan), scan)

    def copy(self, case: SourceCase) -> Copied:
        """Check a case's images and labels, and write them."""
        channels = range(len(self.description.channel_names))
        targets = [self.root / "imagesTr" / f"{case.name}_{index:04}{self._ending}" for index in channels]
        if self.stacked:
            _unstack_channels(case.images[0], targets)
            return self._copy_labels(case, targets)
        copied = self._copy_labels(case, case.images)
        for source, target in zip(case.images, targets, strict=True):
            _copy_image(source, target)
        return copied
