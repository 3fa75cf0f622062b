"""Segmentations whose structures have names, as 3D Slicer and DICOM store them.

In memory, both are an image with the fields of Slicer's header. Values follow the order of drawing, so it is the names
that count.
"""

import colorsys
import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk

from octnnunet.errors import InputError
from octnnunet.imaging.files import SLICER, header_text, is_dicom_segmentation, split_ending
from octnnunet.imaging.geometry import Geometry

VALUE_TAG = "octnnunet.LabelValue"  # Slicer keeps a segment's tags when it gives the segment another value
_GOLDEN_TURN = 0.381966  # hues this far apart stay distinct however many there are


class Segment(NamedTuple):
    """One structure in a segmentation: the voxels of a layer that have a value.

    Attributes:
        predicted_as: The label value that it had when we wrote it, if we did.
    """

    name: str
    layer: int
    value: int
    predicted_as: int | None = None

    @property
    def label(self) -> str:
        """The name or, for a segment that nobody named (such as "Segment_2"), its number."""
        return re.sub(r"^(?:Segment|Label)[_ ](\d+)$", r"\1", self.name, flags=re.IGNORECASE)

    def fields(self, index: int) -> dict[str, str]:
        """Return the fields that `segments_of` reads, for the segment at this place in a header."""
        tags = "" if self.predicted_as is None else f"{VALUE_TAG}:{self.predicted_as}|"
        fields = {"Name": self.name, "Layer": self.layer, "LabelValue": self.value, "Tags": tags}
        return {f"Segment{index}_{key}": str(value) for key, value in fields.items()}


def segment_colour(index: int) -> tuple[float, float, float]:
    """Return the red, green and blue, from 0 to 1, of a model's structure. The first is red."""
    return colorsys.hsv_to_rgb(index * _GOLDEN_TURN % 1, 0.7, 0.9)


def has_segments(path: Path) -> bool:
    """Tell whether a file is a DICOM segmentation or one of Slicer's, which may have been renamed or converted."""
    _, ending = split_ending(path)
    if ending == SLICER or is_dicom_segmentation(path):
        return True
    if ending not in (".nrrd", ".nhdr", ".mha", ".mhd") or not path.is_file():
        return False
    return re.search(r"^Segment0_Name *:?=", header_text(path), re.MULTILINE) is not None


def segments_of(image: sitk.Image, path: Path) -> list[Segment]:
    """List the segments in an image's header. `path` is its file, for messages."""
    fields = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()}
    segments = []
    for index in itertools.count():
        name = fields.get(f"Segment{index}_Name")
        if name is None:
            break
        # Before Slicer 4.11, each segment had a layer of its own.
        layer = fields.get(f"Segment{index}_Layer", str(index))
        value = fields.get(f"Segment{index}_LabelValue", "1")
        if not (layer.isdecimal() and value.isdecimal() and int(layer) < image.GetNumberOfComponentsPerPixel()):
            raise InputError(f"{path} is damaged: its segment '{name}' has no valid layer or value. Save it again.")
        tag = re.search(rf"{VALUE_TAG}:(\d{{1,5}})\|", fields.get(f"Segment{index}_Tags", ""))
        segments.append(Segment(name.strip(), int(layer), int(value), int(tag[1]) if tag else None))
    return segments


def as_label_map(
    image: sitk.Image, path: Path, labels: Mapping[str, int | list[int]], stored_values: Sequence[int]
) -> sitk.Image:
    """Merge a segmentation's layers into one image with the dataset's label values.

    Args:
        image: The segmentation. One layer without any segments is returned as it is.
        path: Its file, for messages.
        labels: The dataset's labels, which segments match by name, in any case.
        stored_values: The dataset's label values, which segments without a name match by number.

    Raises:
        InputError: A segment matches no label or overlaps another, or a marked voxel is in no segment.
    """
    voxels = sitk.GetArrayViewFromImage(image)
    layers = voxels.reshape(*voxels.shape[:3], -1)
    segments = segments_of(image, path)
    if not segments and layers.shape[3] == 1:
        return image
    value_by_name = {str(value): value for value in stored_values}
    value_by_name |= {name.strip().casefold(): value for name, value in labels.items() if isinstance(value, int)}

    label_map = np.zeros(layers.shape[:3], np.uint16)
    unclaimed = layers != 0
    for segment in segments:
        mask = layers[..., segment.layer] == segment.value
        if not mask.any():
            continue
        value = value_by_name.get(segment.name.casefold(), value_by_name.get(segment.label))
        if value is None:
            raise InputError(
                f"{path} has a segment '{segment.name}', but the labels are {', '.join(labels)}. Rename or remove it."
            )
        if not np.isin(label_map[mask], (0, value)).all():
            raise InputError(f"In {path}, '{segment.name}' overlaps another segment. Subtract one from the other.")
        label_map[mask] = value
        unclaimed[..., segment.layer][mask] = False
    if unclaimed.any():
        raise InputError(f"{path} is damaged: it marks voxels that belong to none of its segments. Save it again.")
    return Geometry.of(image).apply_to(sitk.GetImageFromArray(label_map))
