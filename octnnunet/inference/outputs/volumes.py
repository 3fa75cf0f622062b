"""The volumes of the masks that lie in a folder, whoever made or changed them."""

import logging
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk

from octnnunet.data.description import Description
from octnnunet.data.labels import read_placed
from octnnunet.errors import InputError
from octnnunet.evaluation.metrics import millilitres
from octnnunet.imaging.contents import content_digest
from octnnunet.imaging.formats import read_image
from octnnunet.imaging.geometry import Geometry, as_oriented, frames_of
from octnnunet.imaging.masks import count_classes
from octnnunet.inference.outputs.receipts import Frames, Receipt, receipts_in
from octnnunet.inference.quality import Assessment
from octnnunet.runtime.digests import digest, file_digest

log = logging.getLogger(__name__)


class Measured(NamedTuple):
    """What one mask holds now."""

    mask: Path
    frames: Frames
    model: str | None
    """The model that made it, if that is known."""
    edited: bool | None
    """Whether it has been changed since, if that is known."""
    assessments: list[list[Assessment]] | None = None
    """For each frame, that of each structure. A changed mask has none."""
    percentages: list[float] | None = None
    """Each frame's place in the R-R interval, if that is known."""
    picture: str | None = None
    """The key of its picture, which may not have been drawn."""


def _as_predicted(mask: Path, receipt: Receipt) -> Measured:
    return Measured(
        mask,
        receipt.volumes,
        receipt.model,
        edited=False,
        assessments=receipt.assessments,
        percentages=receipt.rr_percentages,
        picture=receipt.picture_key(receipt.mask),
    )


def measure_volumes(classes: np.ndarray, grid: Geometry, description: Description) -> dict[str, float]:
    """Measure each structure of the (D, H, W) `classes` on `grid` in millilitres, by its name."""
    counts = count_classes(classes)
    volumes = {}
    for structure in description.structures:
        voxels = int(counts[list(structure.classes)].sum())
        volumes[structure.name] = millilitres(voxels, grid.spacing[::-1])
    return volumes


def read_frames(mask: Path, description: Description) -> Iterator[tuple[np.ndarray, Geometry]]:
    """Yield the oriented (D, H, W) classes and the grid of each frame of a 3D or 4D mask.

    Raises:
        InputError: It is unreadable, or holds a value that the description lacks.
    """
    image = read_image(mask, cine=True)
    if image.GetDimension() == 3:  # it may be a segmentation of Slicer's
        classes, place = read_placed(mask, description)
        yield classes, place.oriented
        return
    for stored in frames_of(image):
        frame = as_oriented(stored, is_mask=True)
        labels = sitk.GetArrayViewFromImage(frame)
        if not np.isin(labels, description.label_values).all():
            raise InputError(f"{mask} holds other values than the labels {description.label_values}.")
        yield np.searchsorted(description.label_values, labels), Geometry.of(frame)


def description_of(mask: Path, receipt: Receipt, description: Description) -> Description:
    """Return the labels that a mask was predicted with. `description` stands in where the receipt names only theirs.

    Raises:
        InputError: They are not known.
    """
    if receipt.labels:
        return description.model_copy(update={"labels": receipt.labels})
    if not has_same_structures(receipt, description):
        raise InputError(f"{mask} has been changed, and only the model that made it knows its labels.")
    return description


def has_same_structures(receipt: Receipt, description: Description) -> bool:
    """Tell whether a mask was predicted with structures of these names."""
    return all(list(volumes) == list(description.foreground.values()) for volumes in receipt.volumes)


class Survey:
    """Measures a folder's masks. It decodes only those that neither a receipt nor an earlier survey describes.

    Args:
        description: The labels of masks that have no receipt.
        earlier: The `decoded` of the folder's last survey.

    Attributes:
        decoded: The volumes that had to be read from masks, by a digest of their content and labels.
    """

    def __init__(self, description: Description, earlier: Mapping[str, Frames]) -> None:
        self._description = description
        self._earlier = earlier
        self.decoded: dict[str, Frames] = {}

    def measure(self, folder: Path, others: Collection[Path]) -> list[Measured]:
        """Measure the masks that were predicted into a folder, and those of the `others` that are masks."""
        receipts = receipts_in(folder)
        masks = [self._predicted(mask, receipt) for mask, receipt in receipts.items() if mask.is_file()]
        by_content = {receipt.mask: receipt for receipt in receipts.values()}
        # Empty masks are all alike, and the one that has gone is the one that was renamed.
        by_content |= {receipt.mask: receipt for mask, receipt in receipts.items() if not mask.exists()}
        for path in set(others) - receipts.keys():
            try:
                renamed = by_content.get(file_digest(path))
                if renamed:
                    masks.append(_as_predicted(path, renamed))
                else:
                    masks.append(Measured(path, self._decode(path, self._description), model=None, edited=None))
            except InputError, OSError:  # such as a scan
                continue
        return sorted(masks, key=lambda measured: measured.mask)

    def _predicted(self, mask: Path, receipt: Receipt) -> Measured:
        content = file_digest(mask)
        if content == receipt.mask:
            return _as_predicted(mask, receipt)
        try:
            frames = self._decode(mask, description_of(mask, receipt, self._description))
        except InputError as error:
            log.warning("%s Its volumes are left empty.", error)
            frames = [dict.fromkeys(volumes, np.nan) for volumes in receipt.volumes]
        percentages = receipt.percentages_for(frames)
        picture = receipt.picture_key(content)
        return Measured(mask, frames, receipt.model, edited=True, percentages=percentages, picture=picture)

    def _decode(self, mask: Path, description: Description) -> Frames:
        key = digest(content_digest([mask]), description.labels)
        frames = self._earlier.get(key)
        if frames is None:
            frames = [measure_volumes(classes, grid, description) for classes, grid in read_frames(mask, description)]
        self.decoded[key] = frames
        return frames
