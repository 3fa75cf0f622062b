"""Files as scanners and 3D Slicer write them."""

import locale

import numpy as np
import SimpleITK as sitk


def write_series(image, folder, uid="1.2.826.0.1.3680043.2.1", position=None):
    """Unsigned voxels with an intercept, in files with no ending whose names are out of order."""
    folder.mkdir(parents=True, exist_ok=True)
    writer = sitk.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    writer.SetImageIO("GDCMImageIO")
    language = locale.setlocale(locale.LC_ALL)  # which GDCM's writer changes
    paths, axes = [], np.reshape(image.GetDirection(), (3, 3))
    for index, name in enumerate(np.random.default_rng(0).permutation(image.GetDepth())):
        origin = np.array(image.TransformIndexToPhysicalPoint((0, 0, index)))
        tags = {
            "0008|0060": "CT",
            "0008|0016": "1.2.840.10008.5.1.4.1.1.2",
            "0020|000e": uid,
            "0020|000d": "1.2.3",
            "0008|0018": f"{uid}.{index + 1}",
            "0028|1052": "-1024",
            "0028|1053": "1",
            "0028|0100": "16",
            "0028|0101": "16",
            "0028|0102": "15",
            "0028|0103": "0",
            "0020|0032": "\\".join(f"{mm:.4f}" for mm in (position(index, origin) if position else origin)),
            "0020|0037": "\\".join(f"{cosine:.6f}" for cosine in axes[:, :2].T.flat),
        }
        plane = sitk.Cast(image[:, :, index], sitk.sitkFloat64)
        for key, value in tags.items():
            plane.SetMetaData(key, value)
        paths.append(folder / f"IM{uid[-1]}{name:03}")
        writer.SetFileName(str(paths[-1]))
        writer.Execute(plane)
    locale.setlocale(locale.LC_ALL, language)
    return paths


def write_segments(path, like, segments, layered=False, crop=False):
    """`segments` maps names to masks, in the order of drawing."""
    masks = np.stack(list(segments.values()), -1).astype(np.uint8)
    image = sitk.GetImageFromArray(
        masks if layered else (masks * np.arange(1, len(segments) + 1)).max(-1).astype(np.uint8)
    )
    image.CopyInformation(like)
    if crop:
        marked = np.argwhere(masks.any(-1))[:, ::-1]
        image = image[tuple(map(slice, marked.min(0).tolist(), (marked.max(0) + 1).tolist(), strict=True))]
    for index, name in enumerate(segments):
        layer, label_value = (index, 1) if layered else (0, index + 1)
        for key, value in {"Name": name, "Layer": layer, "LabelValue": label_value}.items():
            image.SetMetaData(f"Segment{index}_{key}", str(value))
    sitk.WriteImage(image, path, True)
    return path
