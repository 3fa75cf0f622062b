"""`quality.html`: every scan of a folder with its outlines, worst first, on one page that needs no other file."""

from collections import defaultdict
from collections.abc import Sequence
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template

from octnnunet.inference.outputs.pictures import Picture, outline_colour, read_picture
from octnnunet.inference.outputs.verdicts import summarise
from octnnunet.inference.outputs.volumes import Measured
from octnnunet.textfiles.tables import Row

MAX_STRUCTURES = 12  # on one card


def _figure(picture: Picture | None) -> str:
    if picture is None:
        return '<p class="note">There is no picture of the mask as it is now.</p>'
    frame = "" if picture.frame is None else f", frame {picture.frame}"
    names = "".join(f"<span>{escape(name)}{frame}</span>" for name in picture.planes)
    return (
        f'<figure><img loading="lazy" alt="The scan" src="data:image/jpeg;base64,{escape(picture.scan)}">'
        f'<img loading="lazy" alt="" class="outlines" src="data:image/png;base64,{escape(picture.outlines)}">'
        f"<figcaption>{names}</figcaption></figure>"
    )


def _table_row(row: Row, structures: Sequence[str]) -> str:
    colour = outline_colour(structures.index(row["structure"]))
    dice = "–" if row["expected_dice"] is None else f"{row['expected_dice']:.2f}"
    frame = f"frame {row['frame']}: " if row["frame"] is not None and row["doubt"] is not None else ""
    kind = "look" if row["needs_look"] else ""
    return (
        f'<tr class="{kind}"><td><i style="color:rgb{colour}"></i>{escape(row["structure"])}'
        f"<td>{dice}<td>{frame}{escape(row['reason'])}"
    )


def _table(rows: Sequence[Row], structures: Sequence[str]) -> str:
    """List each structure once: in a cine, at its worst frame."""
    worst: dict[str, Row] = {}
    for row in rows:
        worst.setdefault(row["structure"], row)
    lines = [_table_row(row, structures) for row in list(worst.values())[:MAX_STRUCTURES]]
    if len(worst) > MAX_STRUCTURES:
        lines.append(f'<tr class="note"><td colspan="3">and {len(worst) - MAX_STRUCTURES} more in the table')
    return f"<table><tr><th>Structure<th>Expected Dice<th>Reason{''.join(lines)}</table>"


def _card(rank: int, measured: Measured, rows: Sequence[Row]) -> str:
    kind, mark = ("look", "<mark>needs a look</mark>") if rows[0]["needs_look"] else ("", "")
    title = f'<h2><span class="rank">{rank}</span>{escape(measured.mask.name)}{mark}</h2>'
    figure = _figure(read_picture(measured.mask.parent, measured.picture))
    return f'<article class="{kind}">{title}{figure}{_table(rows, list(measured.frames[0]))}</article>'


def quality_page(masks: Sequence[Measured], rows: Sequence[Row]) -> str:
    """Return the page of these masks, given their `quality_rows`."""
    by_path = {measured.mask: measured for measured in masks}
    rows_by_mask: dict[Path, list[Row]] = defaultdict(list)
    for row in rows:
        rows_by_mask[row["mask"]].append(row)
    cards = [_card(rank, by_path[mask], its_rows) for rank, (mask, its_rows) in enumerate(rows_by_mask.items(), 1)]
    template = Template(files(__package__).joinpath("quality.html").read_text(encoding="utf-8"))
    return template.substitute(summary=escape(summarise(rows)), cards="\n".join(cards))
