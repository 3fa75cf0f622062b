"""Scans as arrays in one anatomical orientation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from octnnunet.errors import InputError
from octnnunet.imaging.files import is_dicom_segmentation
from octnnunet.imaging.formats import read_image
from octnnunet.imaging.geometry import Geometry, Placement, as_oriented, frames_of
from octnnunet.imaging.matching import on_grid


@dataclass(frozen=True)
class Scan(Placement):
    """A 3D scan's voxels, and where they lie.

    Attributes:
        channels: (channels, D, H, W) as float32, on the oriented grid.
    """

    channels: np.ndarray


def _as_scan(images: Iterator[sitk.Image], paths: Sequence[Path]) -> Scan:
    """Stack 3D channels on the first one's grid. They are taken one at a time, to save memory."""
    first = next(images)
    if first.GetNumberOfComponentsPerPixel() > 1 or is_dicom_segmentation(paths[0]):
        raise InputError(f"{paths[0]} is a segmentation, not a scan.")
    original = Geometry.of(first)
    first = as_oriented(first, is_mask=False)
    oriented = Geometry.of(first)
    channels = np.empty((len(paths), *oriented.size[::-1]), np.float32)
    scan = Scan(paths[0], original, oriented, channels)
    channels[0] = sitk.GetArrayViewFromImage(first)
    for channel, image, path in zip(channels[1:], images, paths[1:], strict=True):
        channel[:] = on_grid(image, path, scan, is_mask=False)
    return scan


def read_scan(paths: Sequence[Path]) -> Scan:
    """Read a scan from one file or DICOM folder for each channel.

    Raises:
        InputError: One is not a usable 3D image, or they are not on the same grid.
    """
    return _as_scan(map(read_image, paths), paths)


def scans_in(images: Sequence[sitk.Image], paths: Sequence[Path]) -> Iterator[Scan]:
    """Return a scan for each frame of 4D channels, or the one scan of 3D channels.

    Args:
        images: One for each channel.
        paths: Their files, for messages.
    """
    if len({image.GetSize()[3:] for image in images}) > 1:
        raise InputError(
            f"{', '.join(map(str, paths))} are channels of one case, but differ in their number of frames."
        )
    if images[0].GetDimension() == 3:
        return iter([_as_scan(iter(images), paths)])
    frames = zip(*map(frames_of, images), strict=True)
    return (_as_scan(iter(channels), paths) for channels in frames)
