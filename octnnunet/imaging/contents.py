"""Telling whether image files still hold what they did."""

from collections.abc import Iterable
from pathlib import Path

from octnnunet.imaging.files import parts_of
from octnnunet.runtime.digests import digest, file_digest


def content_digest(images: Iterable[Path]) -> str:
    """Digest the bytes of some images, whatever their names and times. Nothing is decoded.

    It is empty if one cannot be opened. Reading that image tells the user why.
    """
    try:
        return digest([file_digest(part) for image in images for part in parts_of(image)])
    except OSError:
        return ""
