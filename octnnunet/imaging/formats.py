"""Image files of every format. Whatever is read here is whole, finite, in millimetres and within the limits."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from isal import isal_zlib

from octnnunet.errors import InputError, is_out_of_memory
from octnnunet.imaging import nifti, nrrd
from octnnunet.imaging.dicom.reading import read_dicom
from octnnunet.imaging.dicom.segmentation_reading import read_segmentation
from octnnunet.imaging.files import is_dicom_file, is_dicom_segmentation, parts_of, split_ending
from octnnunet.imaging.geometry import Geometry
from octnnunet.imaging.integrity import CHUNK, UNRECOGNISED, SizeCheck, check_metaimage
from octnnunet.imaging.segments import has_segments
from octnnunet.imaging.shear import check_axes
from octnnunet.runtime.atomic import atomic_path

MAX_VOXELS = 1 << 30  # of one frame
MAX_FRAMES = 1000
MAX_CINE_VOXELS = 1 << 32  # of all frames together
MAX_LAYERS = 256  # of a Slicer segmentation: one for each label

# What ITK, the system, gzip and our own checks raise for a bad file. The checks' messages are clauses, which the
# public functions put after the file's name.
_FAILURES = (RuntimeError, OSError, EOFError, ValueError, OverflowError, isal_zlib.error)


def _check_size(size: Sequence[int], components: int, *, cine: bool, layered: bool = False) -> None:
    frames = math.prod(size[3:])
    if len(size) < 3 or min(size) < 1 or (min(size[:3]) < 2 and not layered):  # segments may be cropped to a slice
        raise ValueError(f"it is a 2D image of size {size}. A 3D scan is needed")
    if components > (MAX_LAYERS if layered else 1):
        raise ValueError(f"it has {components} components a voxel. Save each channel as a scalar image")
    if len(size) > 4 or (frames > 1 and not cine):
        raise ValueError(
            f"it has size {size}, and only prediction takes 4D scans. Save each phase that has labels as a 3D file or "
            "DICOM folder of its own, named like p1_ED and p1_ES. Channels are named like p1_0000 and p1_0001"
        )
    if math.prod(size[:3]) > MAX_VOXELS or frames > MAX_FRAMES or math.prod(size) * components > MAX_CINE_VOXELS:
        raise ValueError(
            f"its size {size} is above the limit of {MAX_VOXELS:,} voxels a frame, {MAX_FRAMES:,} frames, or "
            f"{MAX_CINE_VOXELS:,} voxels in all. Crop it"
        )


def _check_content(image: sitk.Image) -> None:
    spacing = image.GetSpacing()
    origin = image.GetOrigin()
    if not np.isfinite([*spacing, *origin]).all() or min(spacing) <= 0:
        raise ValueError(f"its spacing {spacing} or its origin {origin} is not valid")
    check_axes(Geometry.of(image).axes)
    voxels = sitk.GetArrayViewFromImage(image)
    if voxels.dtype.kind == "c":
        raise ValueError("its voxels are complex numbers. Save their magnitude")
    if voxels.dtype.kind == "f":
        largest = np.abs([voxels.min(), voxels.max()]).max()
        if np.isnan(largest) or largest > np.finfo(np.float32).max:
            raise ValueError("it holds NaN or infinite voxels. Replace them with the background's value")


def _check_path(path: Path) -> None:
    has_undecodable_bytes = any("\ud800" <= letter <= "\udfff" for letter in str(path))
    if has_undecodable_bytes:  # SimpleITK would abort the process
        raise ValueError("its path is not valid UTF-8. Rename it")
    if not path.is_dir():
        path.open("rb").close()  # ITK gives no true reason for a missing or forbidden file


@contextmanager
def _plainly_named(path: Path) -> Iterator[Path]:
    """Yield the path or, if its ending is not in lower case as ITK needs, a temporary link to it."""
    _, ending = split_ending(path)
    if path.name.endswith(ending):
        yield path
        return
    with tempfile.TemporaryDirectory() as scratch:
        _header, *data_files = parts_of(path)
        for data_file in data_files:
            Path(scratch, data_file.name).symlink_to(data_file.absolute())
        link = Path(scratch, f"image{ending}")
        link.symlink_to(path.absolute())
        yield link


def _read_header(path: Path) -> sitk.ImageFileReader:
    """Return a reader that has read the file's header. Its `Execute` reads the voxels."""
    image_io = sitk.ImageFileReader.GetImageIOFromFileName(str(path))
    if not image_io:
        raise ValueError(UNRECOGNISED)
    header = sitk.ImageFileReader()
    header.SetImageIO(image_io)
    header.SetFileName(str(path))
    try:
        header.ReadImageInformation()
    except RuntimeError:
        if image_io == "MetaImageIO":  # its reason is the system's last error, which may be "Success"
            raise ValueError(UNRECOGNISED) from None
        raise
    return header


def _without_notes(image: sitk.Image) -> sitk.Image:
    for key in Geometry.of(image).notes:
        image.EraseMetaData(key)
    return image


def _read_with_itk(path: Path, check_size: SizeCheck, *, layered: bool) -> sitk.Image:
    """Read a NRRD or MetaImage file. Its components are `layered` segments, or else may be a sequence's frames."""
    header = _read_header(path)
    size = header.GetSize()
    components = header.GetNumberOfComponents()
    is_nrrd = header.GetImageIO() == "NrrdImageIO"
    is_sequence = is_nrrd and len(size) == 3 and components > 1 and not layered and nrrd.lists_frames(path)
    if is_sequence:
        check_size((*size, components), 1)
    else:
        check_size(size, components)
    if header.GetImageIO() == "MetaImageIO":
        check_metaimage(path, header)
    image = _without_notes(header.Execute())  # another program may have copied them from an image that it then changed
    return nrrd.as_meant(image, path, is_sequence=is_sequence) if is_nrrd else image


def _cause(error: Exception) -> str:
    """Return one of `_FAILURES` as a clause. A lack of memory is not the file's fault, so it raises `MemoryError`."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.rstrip(".")
    last_line = str(error).strip().splitlines()[-1]  # ITK's first lines say where in its source the error arose
    if is_out_of_memory(error):
        raise MemoryError(last_line) from None
    return last_line.rstrip(".")


def _single_frame_as_3d(image: sitk.Image) -> sitk.Image:
    return image[:, :, :, 0] if image.GetSize()[3:] == (1,) else image


def read_image(path: Path, *, cine: bool = False, drawn_on: Geometry | None = None) -> sitk.Image:
    """Read and check a 3D image. A segmentation with named segments may have several layers, as components.

    Args:
        path: A NIfTI, NRRD or MetaImage file, a multi-frame DICOM file or DICOM-SEG, or a folder with one DICOM scan.
        cine: Accept a 4D image too, such as a scan of several cardiac phases.
        drawn_on: The grid of a mask's scan. It tells the distance between slices, which a DICOM-SEG may not.

    Raises:
        InputError: It is missing, damaged, too large, or not a usable scan.
    """
    _, ending = split_ending(path)
    try:
        _check_path(path)
        layered = has_segments(path)
        check_size = partial(_check_size, cine=cine, layered=layered)
        if is_dicom_segmentation(path):
            image = read_segmentation(path, check_size, drawn_on)
        elif path.is_dir() or is_dicom_file(path):
            image = read_dicom(parts_of(path), check_size)
        elif ending in nifti.ENDINGS:
            image = nifti.read_nifti(path, check_size)
        else:
            with _plainly_named(path) as plain_path:
                image = _read_with_itk(plain_path, check_size, layered=layered)
        _check_content(image)
    except _FAILURES as error:
        raise InputError(f"{path} cannot be read: {_cause(error)}.") from None
    return _single_frame_as_3d(image)


def checked_image(image: sitk.Image, name: Path) -> sitk.Image:
    """Check a 3D or 4D image in memory as `read_image` checks a file, and return it. Messages call it `name`."""
    try:
        _check_size(image.GetSize(), image.GetNumberOfComponentsPerPixel(), cine=True)
        _check_content(image)
    except ValueError as error:
        raise InputError(f"{name} cannot be used: {error}.") from None
    return _single_frame_as_3d(image)


def _write(path: Path, image: sitk.Image, *, as_sequence: bool) -> None:
    _, ending = split_ending(path)
    if ending in nifti.ENDINGS:
        nifti.write_nifti(path, image)
    elif ending in nrrd.ENDINGS:
        nrrd.write_nrrd(path, image, as_sequence=as_sequence)
    else:
        sitk.WriteImage(_without_notes(sitk.Image(image)), str(path), useCompression=True)
        check_metaimage(path, _read_header(path))  # on a full disk, ITK may leave half a file and no error


@contextmanager
def staged_image(path: Path, image: sitk.Image) -> Iterator[Path]:
    """Write an image under a hidden name, and yield that file. It becomes `path` if the block succeeds."""
    _, ending = split_ending(path)
    as_sequence = image.GetDimension() == 4 and path.name.lower().endswith(nrrd.SEQUENCE)
    with atomic_path(path, ending) as hidden:
        try:
            hidden.touch()
            _write(hidden, image, as_sequence=as_sequence)
        except _FAILURES as error:
            with hidden.open("ab") as file:  # fail once more, so that the system tells the cause
                file.write(bytes(CHUNK))
            raise OSError(f"{path} cannot be written: {_cause(error)}.") from None
        yield hidden


def write_image(path: Path, image: sitk.Image) -> None:
    """Write an image atomically and compressed, in the format that its ending names."""
    with staged_image(path, image):
        pass
