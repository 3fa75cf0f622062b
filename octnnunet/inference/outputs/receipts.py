"""A hidden record of how each mask in a folder was made. With it, a rerun tells its own work from a user's."""

from pathlib import Path
from typing import Literal

from octnnunet.errors import InputError
from octnnunet.inference.quality import Assessment
from octnnunet.runtime.digests import digest, file_digest
from octnnunet.textfiles.documents import Document, read_json, write_json

RECEIPTS = ".octnnunet"
type Frames = list[dict[str, float]]
"""A mask's volumes in millilitres, for each frame and by structure. A 3D mask has one frame."""


class Receipt(Document):
    """How one mask was made, and what it held then. Version 1 ends with `volumes`."""

    format_version: Literal[1, 2] = 2
    job: str
    """A digest of the scan, the models and the options."""
    mask: str
    """A digest of the mask's file."""
    volumes: Frames
    model: str | None = None
    """The name of its `Predictor`."""
    labels: dict[str, int | list[int]] | None = None
    """What the mask's values stand for, as in `dataset.json`."""
    assessments: list[list[Assessment]] | None = None
    """For each frame, that of each structure."""
    rr_percentages: list[float] | None = None
    """Each frame's place in the R-R interval, if the scan gave it."""

    def percentages_for(self, frames: Frames) -> list[float] | None:
        """Return the `rr_percentages`, unless a correction has changed the number of frames."""
        return self.rr_percentages if len(frames) == len(self.volumes) else None

    def picture_key(self, content: str) -> str:
        """Name the picture of its scan under a mask whose file has this digest. So no picture outlives its outlines."""
        return digest(self.job, content)

    def describes(self, mask: Path) -> bool:
        """Tell whether nobody has changed the mask since it was written."""
        return mask.is_file() and self.mask == file_digest(mask)


def _receipt_path(mask: Path) -> Path:
    return mask.parent / RECEIPTS / f"{mask.name}.json"


def write_receipt(mask: Path, receipt: Receipt) -> None:
    """Write a mask's receipt. Do so before the mask gets its name, so that none is ever without one."""
    write_json(_receipt_path(mask), receipt)


def read_receipt(mask: Path) -> Receipt | None:
    """Read the receipt of the last mask that was written under this name, if there is a usable one."""
    try:
        return read_json(_receipt_path(mask), Receipt)
    except InputError:
        return None


def receipts_in(folder: Path) -> dict[Path, Receipt]:
    """Read the receipts of a folder, by their masks, which may have been deleted or renamed since."""
    masks = [folder / path.stem for path in sorted((folder / RECEIPTS).glob("[!.]*.json"))]
    receipts = {mask: read_receipt(mask) for mask in masks}
    return {mask: receipt for mask, receipt in receipts.items() if receipt}
