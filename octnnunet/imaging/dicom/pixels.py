"""The values that a DICOM file stores, before any rescaling."""

import tempfile
from pathlib import Path

import numpy as np
import SimpleITK as sitk
lazy import pydicom
lazy from pydicom import Dataset

from octnnunet.imaging.dicom.frames import frame_count

_PIXEL_MODULE = (
    "Rows", "Columns", "SamplesPerPixel", "BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation", "PixelData",
)  # fmt: skip


def _decompress(header: Dataset) -> np.ndarray:
    """Decode with ITK, whose codecs pydicom lacks. It gets the pixels alone, or it would rescale all frames alike."""
    bare = pydicom.Dataset()
    for keyword in _PIXEL_MODULE:
        bare[keyword] = header[keyword]
    bare.NumberOfFrames = frame_count(header)
    bare.PhotometricInterpretation = "MONOCHROME2"
    bare.SOPClassUID = pydicom.uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage
    bare.SOPInstanceUID = pydicom.uid.generate_uid()
    bare.file_meta = pydicom.FileMetaDataset()
    bare.file_meta.TransferSyntaxUID = header.file_meta.TransferSyntaxUID
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "pixels.dcm")
        bare.save_as(path, enforce_file_format=True)
        return sitk.GetArrayFromImage(sitk.ReadImage(path, imageIO="GDCMImageIO"))


def stored_pixels(header: Dataset) -> np.ndarray:
    """Return the pictures of a greyscale file, as (frames, rows, columns). Call it while `parsing`."""
    is_compressed = header.file_meta.TransferSyntaxUID.is_compressed
    pixels = _decompress(header) if is_compressed else pydicom.pixels.pixel_array(header)
    if header.get("ModalityLUTSequence"):  # a table in place of a slope and an intercept
        pixels = pydicom.pixels.apply_modality_lut(pixels, header)
    return pixels.reshape(frame_count(header), header.Rows, header.Columns)
