"""NIfTI files, through nibabel. ITK refuses NIfTI-2 and rounded sforms, and cannot copy both forms to a mask.

Failures are a `ValueError` with a clause, to which `read_image` adds the file's name.
"""

import io
import math
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from isal import igzip
lazy import nibabel
lazy from nibabel import Nifti1Header

from octnnunet.imaging.geometry import Geometry
from octnnunet.imaging.integrity import CHUNK, UNRECOGNISED, SizeCheck
from octnnunet.imaging.nifti_forms import finite_or_zero, grid_of, needs_qform, place

ENDINGS = (".nii", ".nii.gz")

_MAX_DIMENSIONS = 7
_UNSUPPORTED_TYPE = "its type of voxel is not supported. Save it with integers or floats"


def _open(path: Path) -> io.BufferedIOBase:
    """Open a file by its content, since browsers unpack files without renaming them."""
    with path.open("rb") as file:
        is_compressed = file.read(2) == b"\x1f\x8b"
    return igzip.open(path, "rb") if is_compressed else path.open("rb")


def _read_header(file: io.BufferedIOBase) -> Nifti1Header:
    """Read it without its extensions, and without nibabel's repairs, which take a missing spacing for 1 mm."""
    beginning = file.read(nibabel.Nifti2Header.sizeof_hdr)
    for version in (nibabel.Nifti1Header, nibabel.Nifti2Header):
        if version.may_contain_header(beginning):
            header = version(beginning[: version.sizeof_hdr], check=False)
            is_whole = header["sizeof_hdr"] == version.sizeof_hdr and header["magic"] == version.single_magic
            if is_whole and 0 < header["dim"][0] <= _MAX_DIMENSIONS:
                return header
    raise ValueError(UNRECOGNISED)


def _voxel_type(header: Nifti1Header) -> np.dtype:
    try:
        voxel_type = header.get_data_dtype()
    except KeyError:
        raise ValueError(_UNSUPPORTED_TYPE) from None
    if not voxel_type.itemsize or voxel_type.type in (np.longdouble, np.clongdouble):
        raise ValueError(_UNSUPPORTED_TYPE)
    return voxel_type


def _size_and_components(header: Nifti1Header) -> tuple[tuple[int, ...], int]:
    dimensions, *lengths = header["dim"].tolist()
    size = lengths[:dimensions]
    colours = len(_voxel_type(header).names or ())
    components = math.prod(max(length, 1) for length in (*size[4:], colours))
    is_cine = dimensions > 3 and size[3] > 1
    return tuple(size[: 4 if is_cine else 3]), components


def _read_voxels(file: io.BufferedIOBase, header: Nifti1Header, size: tuple[int, ...]) -> np.ndarray:
    """nibabel would first fill as much memory as the header asks for, however short the file is."""
    voxels = np.empty(size[::-1], _voxel_type(header))
    file.seek(max(header.get_data_offset(), header.single_vox_offset))  # some writers leave it at 0
    if file.readinto(voxels.reshape(-1).view(np.uint8).data) < voxels.nbytes:
        raise EOFError("it ends before its last voxel. Copy it again")
    while file.read(CHUNK):  # to the end, where the checksum is
        pass
    return voxels.astype(voxels.dtype.newbyteorder("="), copy=False)


def _rescaled(voxels: np.ndarray, header: Nifti1Header) -> np.ndarray:
    """Scale to ITK's types, and plane by plane, since nibabel works in float64."""
    slope = finite_or_zero(header["scl_slope"])
    intercept = finite_or_zero(header["scl_inter"])
    if slope == 0 or (slope, intercept) == (1, 0) or voxels.dtype.kind == "c":
        return voxels
    real = voxels.astype(np.float64 if voxels.dtype == np.float64 else np.float32, copy=False)
    for plane in real.reshape(-1, *real.shape[-2:]):
        plane[:] = nibabel.volumeutils.apply_read_scaling(plane, slope, intercept)
    return real


@np.errstate(all="ignore")  # whatever is not finite in the end is refused
def read_nifti(path: Path, check_size: SizeCheck) -> sitk.Image:
    """Read a file in real values and millimetres.

    Raises:
        EOFError: It ends early.
        ValueError: Its header is damaged, or contradicts itself.
        OSError, isal_zlib.error: Its compressed stream is damaged.
    """
    with _open(path) as file:
        header = _read_header(file)
        size, components = _size_and_components(header)
        check_size(size, components)
        grid = grid_of(header, size)
        voxels = _rescaled(_read_voxels(file, header, size), header)
    return grid.apply_to(sitk.GetImageFromArray(voxels, isVector=False))


def opens_in_itk(path: Path) -> bool:
    """Tell whether programs built on ITK, such as nnU-Net, can open a file that `read_nifti` has read."""
    with _open(path) as file:
        header = _read_header(file)
    return not isinstance(header, nibabel.Nifti2Header) and not needs_qform(header)


def write_nifti(path: Path, image: sitk.Image) -> None:
    """Write a scalar image as NIfTI-1, which is compressed if the name ends in `.gz`."""
    voxels = sitk.GetArrayViewFromImage(image).T
    header = nibabel.Nifti1Header()
    header.set_data_dtype(voxels.dtype)
    try:
        header.set_data_shape(voxels.shape)
    except nibabel.spatialimages.HeaderDataError:
        raise ValueError(f"its size {voxels.shape} is too large for NIfTI. Use .nrrd") from None
    header = place(header, Geometry.of(image))
    with path.open("wb") as raw:
        # No name or time, so that the same image gives the same bytes.
        file = igzip.IGzipFile("", "wb", fileobj=raw, mtime=0) if path.suffix == ".gz" else raw
        with file:
            header.write_to(file)
            header.data_to_fileobj(voxels, file, rescale=False)
