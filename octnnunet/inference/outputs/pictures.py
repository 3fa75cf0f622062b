"""A small picture of each mask on its scan. It is kept beside the receipts, so the page of a folder needs no scan."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
lazy from PIL import Image

from octnnunet.data.description import Structure
from octnnunet.errors import InputError
from octnnunet.imaging.masks import with_neighbours
from octnnunet.imaging.segments import segment_colour
from octnnunet.inference.outputs.planes import Plane
from octnnunet.inference.outputs.receipts import RECEIPTS
from octnnunet.textfiles.documents import Document, read_json, write_json

TILE = 200  # pixels along each side of a plane
JPEG_QUALITY = 60
WINDOW_PERCENTILES = (1, 99.5)


class Picture(Document):
    """Three planes side by side, in two layers. JPEG would smear thin coloured lines, and PNG is large for a scan."""

    format_version: Literal[1] = 1
    planes: list[str]
    """Their names."""
    frame: int | None
    """The frame that is shown, if the scan is a cine."""
    scan: str
    """A grey JPEG, in base64."""
    outlines: str
    """A transparent PNG, in base64."""


def outline_colour(index: int) -> tuple[int, ...]:
    """Return the red, green and blue of a model's structure, by its place among them."""
    return tuple(round(255 * share) for share in segment_colour(index))


def _tile(pixels: np.ndarray, plane: Plane, resampling: Image.Resampling) -> np.ndarray:
    return np.asarray(Image.fromarray(pixels).transform((TILE, TILE), Image.Transform.EXTENT, plane.view, resampling))


def _in_view(plane: Plane) -> np.ndarray:
    left, top, right, bottom = (max(int(edge), 0) for edge in plane.view)
    return plane.intensities[top : bottom + 1, left : right + 1].ravel()


def _grey_strip(planes: Sequence[Plane]) -> np.ndarray:
    low, high = np.percentile(np.concatenate([_in_view(plane) for plane in planes]), WINDOW_PERCENTILES)
    tiles = []
    for plane in planes:
        shares = np.clip((plane.intensities - low) / (high - low or 1), 0, 1)
        tiles.append(_tile((255 * shares).astype(np.uint8), plane, Image.Resampling.BILINEAR))
    return np.hstack(tiles)


def _outlines(plane: Plane, structures: Sequence[Structure]) -> np.ndarray:
    """Mark each structure's outermost pixels with its place among them, from 1."""
    classes = _tile(plane.classes, plane, Image.Resampling.NEAREST)
    outlines = np.zeros_like(classes)
    for number, structure in enumerate(structures, start=1):
        mask = structure.mask(classes)
        outlines[mask & ~with_neighbours(mask, np.logical_and, axes=[0, 1])] = number
    return outlines


def _encoded(image: Image.Image, file_format: str, **options: Any) -> str:
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return base64.b64encode(file.getvalue()).decode()


def draw_picture(planes: Sequence[Plane], structures: Sequence[Structure], frame: int | None) -> Picture:
    """Draw the planes of a scan, with the outlines of all its model's structures."""
    grey = Image.fromarray(_grey_strip(planes))
    outlines = Image.fromarray(np.hstack([_outlines(plane, structures) for plane in planes]))
    colours = [(0, 0, 0), *map(outline_colour, range(len(structures)))]
    outlines.putpalette([value for colour in colours for value in colour])
    return Picture(
        planes=[plane.name for plane in planes],
        frame=frame,
        scan=_encoded(grey, "JPEG", quality=JPEG_QUALITY, optimize=True),
        outlines=_encoded(outlines, "PNG", transparency=0),
    )


def picture_path(folder: Path, key: str) -> Path:
    """Return the file of the picture with this `Receipt.picture_key`, in a folder of masks."""
    return folder / RECEIPTS / "pictures" / f"{Path(key).name}.json"


def write_picture(folder: Path, key: str, picture: Picture) -> None:
    """Keep a picture for a folder's page."""
    write_json(picture_path(folder, key), picture)


def read_picture(folder: Path, key: str | None) -> Picture | None:
    """Read a picture, if there is a usable one."""
    if key is None:
        return None
    try:
        return read_json(picture_path(folder, key), Picture)
    except InputError:
        return None
