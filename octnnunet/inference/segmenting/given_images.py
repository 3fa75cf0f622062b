"""The forms in which a program may hand over a scan, and get its mask back."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import SimpleITK as sitk
lazy from nibabel import Nifti1Image
lazy from nibabel.spatialimages import SpatialImage

from octnnunet.errors import InputError
from octnnunet.imaging.formats import checked_image, read_image
from octnnunet.imaging.nifti_forms import grid_of

type Given = sitk.Image | SpatialImage | str | PathLike[str]
"""One channel of a scan: an image of SimpleITK or nibabel, or the path of a file or a DICOM folder."""


def as_channels(scan: Given | Sequence[Given]) -> list[Given]:
    """A list of the channels of a scan that may be given as its only one."""
    if isinstance(scan, Sequence) and not isinstance(scan, str):
        return list(scan)
    return [scan]


def _from_nibabel(given: SpatialImage, name: Path) -> sitk.Image:
    """Place the voxels as they would be placed if the image were saved and read."""
    nifti = Nifti1Image.from_image(given)
    voxels = np.asarray(nifti.dataobj)
    if voxels.ndim not in (3, 4) or voxels.dtype.kind not in "iuf":
        raise InputError(f"{name} must hold real numbers on 3 or 4 axes, and has {voxels.dtype} {voxels.shape}.")
    try:
        grid = grid_of(nifti.header, voxels.shape)
    except ValueError as error:
        raise InputError(f"{name} cannot be used: {error}.") from None
    native = voxels.T.astype(voxels.dtype.newbyteorder("="), copy=False)
    return grid.apply_to(sitk.GetImageFromArray(native, isVector=False))


def load_channel(given: Given, channel: str) -> tuple[sitk.Image, Path]:
    """Return the channel of this name as a checked 3D or 4D image, and what messages should call it."""
    if isinstance(given, str | PathLike):
        return read_image(Path(given), cine=True), Path(given)
    name = Path(f"The {channel} image")
    if isinstance(given, sitk.Image):
        return checked_image(given, name), name
    if isinstance(given, SpatialImage):
        return checked_image(_from_nibabel(given, name), name), name
    raise InputError(
        f"Expected a path, or a nibabel or SimpleITK image for each channel, got {type(given).__name__}. "
        "An array goes to segment_array."
    )


def mask_like(given: Given, mask: sitk.Image) -> sitk.Image | Nifti1Image:
    """Return a mask as a nibabel image with its scan's header, if that scan is one, and else as it is."""
    if isinstance(given, sitk.Image | str | PathLike):
        return mask
    labels = sitk.GetArrayFromImage(mask).T.reshape(given.shape)
    image = Nifti1Image(labels, given.affine, given.header, dtype=labels.dtype)
    image.header["cal_min"] = image.header["cal_max"] = 0  # a viewer would show the labels in the scan's window
    image.header.extensions.clear()  # they describe the scan, and may name its patient
    return image
