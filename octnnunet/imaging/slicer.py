"""3D Slicer's segmentations. Their values follow the order of drawing, so it is the names that count."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk

from octnnunet.errors import InputError


class Segment(NamedTuple):
    name: str
    layer: int
    value: int

    @property
    def label(self) -> str:
        """Segments that nobody named carry a number."""
        return re.sub(r"^(?:Segment|Label)[_ ](\d+)$", r"\1", self.name, flags=re.IGNORECASE)


def segments_of(image: sitk.Image, path: Path) -> list[Segment]:
    fields, found = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()}, list[Segment]()
    while (name := fields.get(f"Segment{len(found)}_Name")) is not None:
        # Before version 4.11, each segment had a layer of its own.
        layer, value = (
            fields.get(f"Segment{len(found)}_{key}", old)
            for key, old in (("Layer", str(len(found))), ("LabelValue", "1"))
        )
        if not (layer.isdecimal() and value.isdecimal() and int(layer) < image.GetNumberOfComponentsPerPixel()):
            raise InputError(f"{path} is damaged: its segment '{name}' has no valid layer or value. Save it again.")
        found.append(Segment(name.strip(), int(layer), int(value)))
    return found


def as_label_map(
    image: sitk.Image, path: Path, labels: Mapping[str, int | list[int]], stored_values: Sequence[int]
) -> sitk.Image:
    """One layer with the dataset's label values."""
    voxels = sitk.GetArrayViewFromImage(image)
    layers = voxels.reshape(*voxels.shape[:3], -1)
    if not (segments := segments_of(image, path)) and layers.shape[3] == 1:
        return image
    values = {str(v): v for v in stored_values}
    values |= {name.strip().casefold(): v for name, v in labels.items() if isinstance(v, int)}
    label_map, unclaimed = np.zeros(layers.shape[:3], np.uint16), layers != 0
    for segment in segments:
        if not (mask := layers[..., segment.layer] == segment.value).any():
            continue
        if (value := values.get(segment.name.casefold(), values.get(segment.label))) is None:
            raise InputError(
                f"{path} has a segment '{segment.name}', but the labels are {', '.join(labels)}. Rename or remove it."
            )
        if not np.isin(label_map[mask], (0, value)).all():
            raise InputError(f"In {path}, '{segment.name}' overlaps another segment. Subtract one from the other.")
        label_map[mask] = value
        unclaimed[..., segment.layer][mask] = False
    if unclaimed.any():
        raise InputError(f"{path} is damaged: it marks voxels that belong to none of its segments. Save it again.")
    result = sitk.GetImageFromArray(label_map)
    result.CopyInformation(image)
    return result
