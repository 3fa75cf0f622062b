"""Which mask each scan of a batch becomes, and which of those masks are still to be made."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path

from octnnunet.errors import InputError, raise_all
from octnnunet.imaging.files import (
    ENDINGS,
    WRITTEN_AS,
    group_channels,
    is_dicom_segmentation,
    mask_name,
    mask_stem,
    visible,
)
from octnnunet.imaging.finding import scans_at
from octnnunet.inference.outputs.mask_files import DICOM_SEG, MASK_ENDINGS, check_source, ending_for, mask_ending
from octnnunet.inference.outputs.masks import MaskWriter
from octnnunet.inference.outputs.receipts import read_receipt, receipts_in
from octnnunet.inference.outputs.volumes import has_same_structures
from octnnunet.inference.segmenting.predictor import Predictor

log = logging.getLogger(__name__)
Targets = dict[Path, tuple[Path, ...]]
"""Each mask's file, with its scan's file or DICOM folder for each channel."""


def _masks_in(folder: Path, cases: Mapping[str, tuple[Path, ...]], ending: str | None) -> Targets:
    """Name each case's mask in a folder. A case that has one there keeps its format, so that it never gets two."""
    earlier = {mask_stem(mask): mask for mask in receipts_in(folder) if mask.exists()}
    targets = {}
    for case, images in cases.items():
        mask = folder / (case + ending if ending else mask_name(case, images[0]))
        if case in earlier and not mask.exists():
            if ending:
                raise InputError(f"{earlier[case]} is the mask of {case} already. Choose another folder for {ending}.")
            mask = earlier[case]
        targets[mask] = images
    return targets


def _name_masks(cases: Mapping[str, tuple[Path, ...]], source: Path, output: Path, wanted: str | None) -> Targets:
    ending = mask_ending(output)
    if not ending:
        if output.is_file():
            raise InputError(f"The output {output} must be a folder.")
        return _masks_in(output, cases, wanted)
    if len(cases) > 1:
        raise InputError(
            f"The output {output} must be a folder, because {source} holds {len(cases)} scans. --format sets the "
            "format of its masks."
        )
    if ending not in MASK_ENDINGS:
        raise InputError(f"{output}: a mask cannot be written as {ending}. Use {WRITTEN_AS[ending]}.")
    if wanted not in (None, ending):
        raise InputError(f"{output} does not end in {wanted}. A file's name sets its format, so leave out --format.")
    [images] = cases.values()
    return {output: images}


def find_targets(source: Path, output: Path, channels: int, mask_format: str | None, problems: list[str]) -> Targets:
    """Pair the scans at `source` with masks at `output`. Scans that cannot be paired are added to `problems`."""
    wanted = ending_for(mask_format) if mask_format else None
    cases = group_channels(scans_at(source, problems), channels, problems)
    if not cases:
        raise_all(problems or [f"Found no image ({', '.join(ENDINGS)}) or folder of DICOM files at {source}."])
    targets = _name_masks(cases, source, output, wanted)
    for mask, images in targets.items():
        check_source(mask, images[0])
    return targets


def _scans_of(targets: Targets) -> set[Path]:
    return {path.resolve() for images in targets.values() for path in images}


def other_images(folder: Path, targets: Targets) -> list[Path]:
    """List the images in a folder that may be masks: all but the targets' scans, and others named like a channel."""
    scans = _scans_of(targets)
    files = [path for path in visible(folder) if mask_ending(path) and path.is_file()]
    images = [path for path in files if mask_ending(path) != DICOM_SEG or is_dicom_segmentation(path)]
    return [path for path in images if path.resolve() not in scans and not mask_stem(path).endswith("_0000")]


def check_one_model(folder: Path, replaced: Collection[Path], predictor: Predictor) -> None:
    """Refuse a folder that would keep masks of another model, once the `replaced` ones are made anew."""
    for mask, receipt in receipts_in(folder).items():
        if mask in replaced or not mask.exists():
            continue
        if receipt.model not in (None, predictor.name) or not has_same_structures(receipt, predictor.description):
            raise InputError(
                f"{mask} was made by {receipt.model or 'another model'}, and this is {predictor.name}. A folder holds "
                "one model's masks. Choose another, or predict all its scans again with --overwrite."
            )


def _is_dicom_image(path: Path) -> bool:
    """Tell whether a `.dcm` may be a slice of some scan. One with a receipt is at worst a damaged mask."""
    return read_receipt(path) is None and not is_dicom_segmentation(path)


def pending_masks(targets: Targets, writer: MaskWriter, skip_existing: bool) -> list[Path]:
    """List the masks that are still to be made.

    Raises:
        InputError: If a scan would be replaced, or a mask of other origin that the writer may not overwrite.
    """
    scans = _scans_of(targets)
    pending = []
    for mask, images in targets.items():
        if mask.resolve() in scans:
            raise InputError(f"The result would replace the scan {mask}. Choose another output.")
        if mask_ending(mask) == DICOM_SEG and mask.exists() and _is_dicom_image(mask):
            raise InputError(f"The result would replace {mask}, which is no segmentation. Choose another output.")
        if writer.overwrite or not mask.exists():
            pending.append(mask)
        elif not (skip_existing or writer.has_written(images, mask)):
            raise InputError(f"{mask} exists. Keep it with --continue_prediction, or replace it with --overwrite.")
    if len(pending) < len(targets):
        log.info("%d of %d scans are already done.", len(targets) - len(pending), len(targets))
    return pending
