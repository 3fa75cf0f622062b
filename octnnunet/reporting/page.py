"""Build a report block by block, and write it with its tables and figures."""

import base64
import io
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import pandas as pd
from matplotlib.figure import Figure
from pylatexenc.latexencode import unicode_to_latex

from octnnunet.reporting.manifest import REPORT, report_files
from octnnunet.runtime.atomic import write_text
from octnnunet.textfiles.documents import write_json
from octnnunet.textfiles.tables import write_csv

STYLE: Any = {
    "text.parse_math": False,  # names are users' text
    "svg.fonttype": "none",
    "svg.hashsalt": "octnnunet",
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.alpha": 0.3,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}

type Columns = dict[str, Iterable[object]]
"""A table as it is shown: each column's cells, by its title."""


def _one_line(text: str) -> str:
    return " ".join(text.split())


@cache
def _latex_cell(text: str) -> str:
    escaped = unicode_to_latex(_one_line(text), unknown_char_warning=False)
    if escaped.startswith(("[", "*")):  # the `\\` that ends the row above would take these for its options
        return "{" + escaped + "}"
    return escaped


def _as_latex(shown: pd.DataFrame, caption: str) -> str:
    escaped = shown.rename(columns=_latex_cell).map(_latex_cell)
    table = escaped.style.hide(axis="index").to_latex(column_format="l" * len(shown.columns), hrules=True)
    return f"% {_one_line(caption)}\n{table}"


def _as_svg(draw: Callable[[], Figure]) -> str:
    svg = io.StringIO()
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        # Text stays text, so the reader's own fonts supply any script.
        warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout not applied")
        draw().savefig(svg, format="svg", dpi=180, bbox_inches="tight", metadata={"Date": None})
    return svg.getvalue()


class Page:
    """One self-contained HTML page, whose blocks appear in the order in which they are added.

    All text is escaped. Nothing reaches the disk before `write`, so a report that fails leaves the previous one whole.

    Attributes:
        title: The page's title.
        verdict: The sentences that it opens with.
        tables: What is written as `NAME.csv`, by name. An entry that is made here, and not by `table`, is not shown.
        documents: What is written as JSON beside the page, by its file's name.
    """

    def __init__(self, title: str, verdict: Sequence[str]) -> None:
        self.title = title
        self.verdict = verdict
        self.tables: dict[str, pd.DataFrame] = {}
        self.documents: dict[str, object] = {}
        self._blocks: list[dict[str, object]] = []
        self._text_files: dict[str, str] = {}
        self._part = ""
        self._prefix = ""

    def _add(self, kind: str, text: str, **content: object) -> None:
        self._blocks.append({"kind": kind, "text": text, **content})

    def _captioned(self, caption: str) -> str:
        return f"{self._part}. {caption}" if self._part else caption

    def part(self, title: str, prefix: str = "") -> None:
        """Start a part, whose captions begin with `title` and whose files' names with `prefix`. No title ends one."""
        self._part = title
        self._prefix = prefix
        self._add("part", title)

    def highlight(self, sentences: Sequence[str]) -> None:
        """Add another box like the verdict's."""
        self._add("verdict", "", sentences=sentences)

    def csv(self, name: str, data: pd.DataFrame) -> None:
        """Add a table that is only written as `NAME.csv`."""
        self.tables[self._prefix + name] = data

    def heading(self, text: str) -> None:
        """Start a section."""
        self._add("heading", text)

    def paragraph(self, *sentences: str) -> None:
        """Add the sentences as one paragraph."""
        self._add("paragraph", " ".join(sentences))

    def note(self, text: str) -> None:
        """Add a highlighted warning."""
        self._add("note", text)

    def table(
        self, name: str, data: pd.DataFrame, columns: Mapping[str, Iterable[object]], caption: str, folded: str = ""
    ) -> None:
        """Add a table, which is also written as `NAME.csv` and `NAME.tex`.

        Args:
            name: The files' name, unique in the report.
            data: What goes into the CSV file, unrounded and without its index.
            columns: What goes onto the page and into LaTeX: each column's formatted cells, by its title.
            caption: Shown above the table.
            folded: If given, the table is hidden until the reader clicks on this text.
        """
        shown = pd.DataFrame({title: list(map(str, cells)) for title, cells in columns.items()}, dtype=object)
        self.csv(name, data)
        name = self._prefix + name
        caption = self._captioned(caption)
        self._text_files[f"{name}.tex"] = _as_latex(shown, caption)
        self._add("table", caption, name=name, shown=shown, folded=folded)

    def figure(self, name: str, draw: Callable[[], Figure], caption: str) -> None:
        """Add a figure, which is also written as `NAME.svg`.

        Args:
            name: The file's name, unique in the report.
            draw: Makes the figure. It is called at once, with the report's `STYLE` in force.
            caption: Shown below the figure.
        """
        svg = _as_svg(draw)
        name = self._prefix + name
        caption = self._captioned(caption)
        self._text_files[f"{name}.svg"] = svg
        self._add("figure", caption, name=name, svg=base64.b64encode(svg.encode()).decode())

    def _html(self) -> str:
        templates = jinja2.Environment(
            loader=jinja2.PackageLoader("octnnunet.reporting", "."), autoescape=True, undefined=jinja2.StrictUndefined
        )
        return templates.get_template("page.html").render(title=self.title, verdict=self.verdict, blocks=self._blocks)

    def write(self, folder: Path, overwrite: bool = False) -> Path:
        """Write the page and its files in place of the folder's previous report, and return the page's path.

        Raises:
            InputError: If that would replace a user's file, and `overwrite` is not set. Nothing is changed then.
        """
        csv_files = {f"{name}.csv": table for name, table in self.tables.items()}
        text_files = self._text_files | {REPORT: self._html()}
        names = {*csv_files, *text_files, *self.documents}
        own = report_files(folder)
        own.check(names, overwrite)
        for name, table in csv_files.items():
            with own.writing(name) as staged:
                write_csv(staged, list(table.columns), table.to_dict("records"))
        for name, text in text_files.items():
            with own.writing(name) as staged:
                write_text(staged, text)
        for name, content in self.documents.items():
            with own.writing(name) as staged:
                write_json(staged, content)
        own.keep_only(names)
        return folder / REPORT
