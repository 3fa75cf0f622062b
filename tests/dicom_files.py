"""DICOM files written with pydicom, field by field."""

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

ROW_MM, COLUMN_MM, SLICE_MM = 0.8, 0.5, 2.0
AXIAL = [1, 0, 0, 0, 1, 0]


def fields(**values):
    dataset = Dataset()
    for keyword, value in values.items():
        if value is not None:
            setattr(dataset, keyword, value)
    return dataset


def save(path, stored=None, compress=False, **values):
    usual = {"SOPInstanceUID": uid.generate_uid(), "StudyInstanceUID": "1.2", "SeriesInstanceUID": "1.2.1"}
    dataset = fields(**usual | values)
    dataset.file_meta = FileMetaDataset()
    if stored is None:
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    else:
        dataset.set_pixel_data(stored.astype(np.int16), "MONOCHROME2", 16)
    if compress:
        dataset.compress(uid.RLELossless)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def position(index, shift=0.0):
    return [-5, round(7 + shift * index, 4), 100 + SLICE_MM * index]


def save_slice(path, hu, index=0, shift=0.0, **values):
    usual = {
        "SOPClassUID": uid.CTImageStorage,
        "ImagePositionPatient": position(index, shift),
        "ImageOrientationPatient": AXIAL,
        "PixelSpacing": [ROW_MM, COLUMN_MM],
        "RescaleSlope": 0.5,
        "RescaleIntercept": -1000,
    }
    return save(path, (hu + 1000) * 2, **usual | values)


def save_slices(folder, hu, prefix="", shift=0.0, **values):
    """`shift` is the millimetres by which each slice lies behind the one before."""
    return [save_slice(folder / f"{prefix}{-index}", plane, index, shift, **values) for index, plane in enumerate(hu)]


def save_enhanced(path, phases, stored_order, shift=0.0, **values):
    """`stored_order` lists (phase, slice). Each frame has an intercept of its own."""
    groups = []
    planes = []
    for number, (phase, index) in enumerate(stored_order):
        planes.append(phases[phase][index] + 10 * number)
        group = fields(
            PlanePositionSequence=[fields(ImagePositionPatient=position(index, shift))],
            PixelValueTransformationSequence=[fields(RescaleSlope=1, RescaleIntercept=-10 * number)],
            CardiacSynchronizationSequence=[fields(NominalCardiacTriggerDelayTime=300.0 * phase)],
        )
        groups.append(group)
    shared = fields(
        PlaneOrientationSequence=[fields(ImageOrientationPatient=AXIAL)],
        PixelMeasuresSequence=[fields(PixelSpacing=[ROW_MM, COLUMN_MM])],
    )
    values |= {"SharedFunctionalGroupsSequence": [shared], "PerFrameFunctionalGroupsSequence": groups}
    return save(path, np.stack(planes), SOPClassUID=uid.EnhancedCTImageStorage, **values)
