"""What ITK ignores in a NRRD header: the units of length, and the frames of 3D Slicer's sequences.

A mask gets its scan's units and layout back, so that it lies on the scan in programs that ignore them too.
"""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from octnnunet.imaging.files import header_text
from octnnunet.imaging.geometry import NOTE, Geometry

ENDINGS = (".nrrd", ".nhdr")
SEQUENCE = ".seq.nrrd"

_UNIT_NOTE = f"{NOTE}nrrd_unit"
_INDEX_NOTE = f"{NOTE}nrrd_index_"
_INDEX_KEY = re.compile(r"axis \d index (type|values)")
_MILLIMETRES = {
    "mm|millimet(er|re)s?": 1,
    "cm|centimet(er|re)s?": 10,
    "dm|decimet(er|re)s?": 100,
    "m|met(er|re)s?": 1000,
    "[uµμ]m|microns?|micromet(er|re)s?": 1e-3,
    "nm|nanomet(er|re)s?": 1e-6,
    "in|inch(es)?": 25.4,
    r"|\?+|none|unknown|pixels?|voxels?": 1,
}


def _field(header: str, name: str) -> str:
    line = re.search(rf"^{name}: (.*)", header, re.MULTILINE | re.IGNORECASE)
    return line[1].strip() if line else ""


def _millimetres_in(unit: str) -> float:
    for spellings, millimetres in _MILLIMETRES.items():
        if re.fullmatch(spellings, unit.strip(), re.IGNORECASE):
            return millimetres
    raise ValueError(f"its unit of length, '{unit}', is not known. Save it in mm")


def _unit(header: str) -> str:
    """Return the one unit of the three axes of space. A list of frames or layers has none, and time comes last."""
    listed = re.findall(r'"([^"]*)"', _field(header, "space ?units") or _field(header, "units"))
    units = [unit for unit in listed if unit.strip() not in ("", "s", "sec", "ms", "msec", "%")][:3]
    if len(set(map(_millimetres_in, units))) > 1:
        raise ValueError(f"its axes have different units ({', '.join(units)}). Save it in mm")
    return units[0] if units else "mm"


def _scaled(grid: Geometry, factor: float) -> Geometry:
    factors = [factor] * 3 + [1] * (len(grid.size) - 3)
    spacing = np.multiply(grid.spacing, factors)
    origin = np.multiply(grid.origin, factors)
    return replace(grid, spacing=tuple(spacing.tolist()), origin=tuple(origin.tolist()))


def lists_frames(path: Path) -> bool:
    """Tell whether what ITK takes for a voxel's components is a list, and not a colour, a vector or a gradient."""
    header = header_text(path)
    return "list" in _field(header, "kinds").lower().split() and "DWMRI" not in header


def as_meant(image: sitk.Image, path: Path, *, is_sequence: bool) -> sitk.Image:
    """Convert an image that ITK has read from `path` to millimetres and, if it `is_sequence`, to 4D."""
    unit = _unit(header_text(path))
    if _millimetres_in(unit) == 1 and not is_sequence:
        return image
    grid = Geometry.of(image)
    if _millimetres_in(unit) != 1:
        grid = _scaled(grid, _millimetres_in(unit)).noting({_UNIT_NOTE: unit}, other_readings=[grid.affine])
    if is_sequence:
        keys = filter(None, map(_INDEX_KEY.fullmatch, image.GetMetaDataKeys()))
        grid = grid.noting({_INDEX_NOTE + key[1]: image.GetMetaData(key[0]) for key in keys})
        grid = grid.with_frames(image.GetNumberOfComponentsPerPixel())
        image = sitk.GetImageFromArray(np.moveaxis(sitk.GetArrayViewFromImage(image), -1, 0), isVector=False)
    return grid.apply_to(image)


def write_nrrd(path: Path, image: sitk.Image, *, as_sequence: bool) -> None:
    """Write a compressed file in the units that the image was read in. A 4D image can be written `as_sequence`."""
    grid = Geometry.of(image)
    unit = grid.notes.get(_UNIT_NOTE)
    stored_grid = replace(_scaled(grid, 1 / _millimetres_in(unit or "mm")), notes={})
    voxels = sitk.GetArrayViewFromImage(image)
    lines = []
    if as_sequence:
        voxels = np.moveaxis(voxels, 0, -1)
        stored_grid = Geometry.from_steps(grid.size[:3], stored_grid.affine[:, :3], stored_grid.affine[:, 3])
        index = {"type": "numeric", "values": " ".join(map(str, range(grid.size[3])))}
        lines += [f"axis 0 index {key}:={grid.notes.get(_INDEX_NOTE + key, value)}" for key, value in index.items()]
    if unit:
        units = [f'"{unit}"'] * 3 + ['""'] * (len(stored_grid.size) - 3)
        lines.append(f"space units: {' '.join(units)}")
    stored = stored_grid.apply_to(sitk.GetImageFromArray(voxels, isVector=as_sequence))
    for key in image.GetMetaDataKeys():
        if key.startswith("Segment"):
            stored.SetMetaData(key, image.GetMetaData(key))
    sitk.WriteImage(stored, str(path), useCompression=True)
    if lines:  # ITK cannot be told to write them
        header, _, data = path.read_bytes().partition(b"\n\n")
        header = header.replace(b"kinds: vector", b"kinds: list")
        path.write_bytes(b"\n".join([header, *map(str.encode, lines), b"", data]))
