"""`volumes.csv`, `function.csv`, `quality.csv` and `quality.html`, which describe the masks that lie in a folder."""

import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from octnnunet.data.description import Description
from octnnunet.data.names import pair_phases
from octnnunet.data.patients import Patients
from octnnunet.evaluation.cardiac import DOUBTFUL, FUNCTION_COLUMNS, indexed, mass_g, measured_function
from octnnunet.evaluation.function import find_chambers, warn_of_problems
from octnnunet.imaging.files import mask_stem
from octnnunet.inference.outputs.memory import MEMORY, Memory, read_memory
from octnnunet.inference.outputs.pictures import picture_path
from octnnunet.inference.outputs.quality_page import quality_page
from octnnunet.inference.outputs.receipts import RECEIPTS
from octnnunet.inference.outputs.table_files import (
    FUNCTION,
    PAGE,
    QUALITY,
    RELEASED_COLUMNS,
    VOLUMES,
    choose_names,
    lock_tables,
    own_tables,
)
from octnnunet.inference.outputs.verdicts import QUALITY_COLUMNS, quality_rows
from octnnunet.inference.outputs.volumes import Measured, Survey
from octnnunet.runtime.atomic import write_text
from octnnunet.textfiles.documents import write_json
from octnnunet.textfiles.tables import Row, write_csv

log = logging.getLogger(__name__)

VOLUME_COLUMNS = (
    *RELEASED_COLUMNS[VOLUMES],
    "model",
    "edited",
    "needs_look",
    "mass_g",
    "rr_percent",
    "bsa_m2",
    "volume_ml_m2",
    "mass_g_m2",
)


@dataclass(frozen=True)
class Batch:
    """What one call of `predict` adds to the tables.

    Attributes:
        description: Its model's labels.
        masks: Its masks.
        others: Further files of the folder that may be masks.
        patients: The table of patients that it was given.
        ventricles: The labels that it was told to give an ejection fraction.
    """

    description: Description
    masks: Collection[Path] = ()
    others: Collection[Path] = ()
    patients: Path | None = None
    ventricles: Sequence[str] = ()


class Review(NamedTuple):
    """A folder's `quality_rows`, and the page that shows them."""

    rows: list[Row]
    page: Path


def _chambers(earlier: Sequence[str], batch: Batch, masks: Sequence[Measured]) -> list[str]:
    """Choose the labels that get an ejection fraction. A batch takes none away from the masks of another."""
    is_whole_folder = all(measured.mask in batch.masks for measured in masks)
    if batch.ventricles and is_whole_folder:
        return list(batch.ventricles)
    if not batch.ventricles and set(earlier) & set(batch.description.foreground.values()):
        return list(earlier)
    return list(dict.fromkeys([*earlier, *find_chambers(batch.description, batch.ventricles)]))


def _survey(folder: Path, batch: Batch, problems: list[str]) -> tuple[list[Measured], Memory]:
    """Measure a folder's masks, and bring its memory up to date."""
    earlier = read_memory(folder)
    described = [folder / Path(name).name for name in earlier.masks]
    survey = Survey(batch.description, earlier.decoded)
    masks = survey.measure(folder, [*batch.masks, *batch.others, *described])
    news = {
        "ventricles": _chambers(earlier.ventricles, batch, masks),
        "masks": [measured.mask.name for measured in masks],
        "pictures": [measured.picture for measured in masks if measured.picture],
        "decoded": survey.decoded,
    }
    cases = {mask_stem(measured.mask) for measured in masks}
    memory = earlier.about(cases, batch.patients, problems).model_copy(update=news)
    for key in set(earlier.pictures) - set(memory.pictures):  # any others may be for masks that are being written
        picture_path(folder, key).unlink(missing_ok=True)
    write_json(folder / MEMORY, memory)
    return masks, memory


def _volume_rows(masks: Sequence[Measured], quality: Sequence[Row], memory: Memory) -> Iterator[Row]:
    patients = pair_phases({mask_stem(measured.mask) for measured in masks}, Patients(memory.patients))
    needs_look = {(row["mask"], row["frame"] or 0, row["structure"]): row["needs_look"] for row in quality}
    for measured in masks:
        case = mask_stem(measured.mask)
        is_cine = len(measured.frames) > 1
        patient, phase = patients[case]
        for index, volumes in enumerate(measured.frames):
            for label, volume in volumes.items():
                row = {
                    "mask": measured.mask,
                    "patient": patient,
                    "phase": None if is_cine else phase,
                    "case": case,
                    "frame": index if is_cine else None,
                    "label": label,
                    "volume_ml": volume,
                    "model": measured.model,
                    "edited": measured.edited,
                    "needs_look": needs_look[measured.mask, index, label],
                    "mass_g": mass_g(label, volume),
                    "rr_percent": measured.percentages[index] if measured.percentages else None,
                }
                yield row | indexed(row, ["volume_ml", "mass_g"], memory.body_surfaces.get(case))


def _warn_of_missing_fractions(rows: Sequence[Row], chambers: Sequence[str]) -> None:
    """Masks that need a look are only counted, since the page names them."""
    warn_of_problems(row for row in rows if row["label"] in chambers and not row["needs_look"])
    withheld = sum(row["problem"] == DOUBTFUL and row["label"] in chambers for row in rows)
    if withheld:
        log.warning("In %s, %d ejection or emptying fraction(s) are left out because %s.", FUNCTION, withheld, DOUBTFUL)


def write_tables(folder: Path, batch: Batch, overwrite: bool, problems: list[str]) -> Review:
    """Write the tables and the page for the masks that lie in a folder, if anything has been predicted into it.

    Args:
        folder: Where the masks lie.
        batch: What this call adds.
        overwrite: Whether a table of ours that a user has edited may be replaced.
        problems: Receives a message for each bad row of the batch's table of patients.

    Raises:
        InputError: As `check_tables` does. A user may have saved a table while the scans were segmented.
    """
    if not (folder / RECEIPTS).exists():
        return Review([], folder / PAGE)
    with lock_tables(folder):
        own = own_tables(folder)
        names = choose_names(folder, own.is_users, overwrite)
        masks, memory = _survey(folder, batch, problems)
        quality = quality_rows(masks)
        volumes = list(_volume_rows(masks, quality, memory))
        function = measured_function(volumes, memory.ventricles)
        tables = [(VOLUMES, VOLUME_COLUMNS, volumes), (FUNCTION, FUNCTION_COLUMNS, function)]
        for table, columns, rows in [*tables, (QUALITY, QUALITY_COLUMNS, quality)]:
            if rows or (folder / names[table]).exists():
                with own.writing(names[table]) as staged:
                    write_csv(staged, columns, rows)
        if masks or (folder / names[PAGE]).exists():
            with own.writing(names[PAGE]) as staged:
                write_text(staged, quality_page(masks, quality))
        own.keep_only(names.values())
    for usual, name in names.items():
        if name != usual:
            log.warning("%s is a file of your own, so this prediction's is %s.", folder / usual, name)
    _warn_of_missing_fractions(function, memory.ventricles)
    return Review(quality, folder / names[PAGE])
