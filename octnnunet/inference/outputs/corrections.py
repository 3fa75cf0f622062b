"""Keeping what is drawn from a mask true after a user has corrected it."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from octnnunet.data.description import Description
from octnnunet.data.labels import read_classes
from octnnunet.errors import InputError
from octnnunet.imaging.formats import read_image
from octnnunet.imaging.scans import scans_in
from octnnunet.inference.outputs.companions import Companions
from octnnunet.inference.outputs.pictures import draw_picture, picture_path, write_picture
from octnnunet.inference.outputs.planes import cut_planes
from octnnunet.inference.outputs.receipts import Receipt, read_receipt
from octnnunet.inference.outputs.volumes import description_of, measure_volumes, read_frames
from octnnunet.runtime.digests import file_digest


def _redraw_companions(mask: Path, receipt: Receipt, description: Description) -> None:
    companions = Companions(mask, len(receipt.volumes), description)
    meshes = companions.has_meshes()
    if not meshes and len(receipt.volumes) == 1:
        return
    companions.check(meshes=meshes, probabilities=False, overwrite=False)
    volumes = []
    frames = islice(read_frames(mask, description), len(receipt.volumes))
    for frame, (classes, grid) in enumerate(frames):
        volumes.append(measure_volumes(classes, grid, description))
        if meshes:
            companions.write_meshes(frame, classes, grid)
    companions.write_curve(volumes, receipt.percentages_for(volumes))


def _redraw_picture(mask: Path, key: str, paths: Sequence[Path], description: Description) -> None:
    """Of a cine, the first frame is shown."""
    image = read_image(paths[0], cine=True)
    is_cine = image.GetDimension() == 4
    scan = next(scans_in([image], paths[:1]))
    classes = next(read_frames(mask, description))[0] if is_cine else read_classes(mask, scan, description)
    if classes.shape == scan.channels.shape[1:]:
        planes = cut_planes(scan, classes, description.structures)
        write_picture(mask.parent, key, draw_picture(planes, description.structures, 0 if is_cine else None))


def follow_correction(mask: Path, paths: Sequence[Path], description: Description) -> None:
    """If a user has corrected a mask, draw its meshes, its volume curve and its picture again.

    Args:
        mask: An existing mask.
        paths: Its scan's file or DICOM folder for each channel.
        description: The labels of the model that is predicting.
    """
    receipt = read_receipt(mask)
    if receipt is None or not mask.is_file():
        return
    if receipt.format_version == 1:  # its meshes cannot be told for sure from ones that the user has edited
        return
    content = file_digest(mask)
    # The tables report a mask that cannot be read, and files that the user has edited as well stay as they are.
    if content != receipt.mask:
        with suppress(InputError):
            _redraw_companions(mask, receipt, description_of(mask, receipt, description))
    key = receipt.picture_key(content)
    if not picture_path(mask.parent, key).exists():
        with suppress(InputError):
            _redraw_picture(mask, key, paths, description_of(mask, receipt, description))
