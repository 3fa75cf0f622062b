"""CSV files, and the sheets that users keep in their place."""

import csv
import io
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

lazy import openpyxl

from octnnunet.errors import InputError
from octnnunet.runtime.atomic import write_text
from octnnunet.textfiles.documents import read_text

Row = dict[str, Any]
type _Sheet = list[list[Any]]

DELIMITERS = (",", ";", "\t", "|")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def _workbook_sheets(path: Path) -> Iterator[_Sheet]:
    try:
        workbook = openpyxl.load_workbook(path, data_only=True, keep_links=False)
    except (BadZipFile, KeyError, ValueError, SyntaxError, zlib.error) as error:
        raise InputError(f"{path} is not a readable workbook: {error}") from None
    for sheet in workbook.worksheets:
        yield [["" if cell is None else cell for cell in row] for row in sheet.values]


def _text_sheets(path: Path) -> Iterator[_Sheet]:
    """Yield the text split at each delimiter in turn."""
    text = read_text(path)
    for delimiter in DELIMITERS:
        try:
            yield list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise InputError(f"{path} is not a readable table: {error}") from None


def _find_columns(titles: Sequence[str], columns: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """Return the index of each column that is among the titles, under the first of its spellings that is."""
    indices = {}
    for name, spellings in columns.items():
        present = [spelling for spelling in spellings if spelling in titles]
        if present:
            indices[name] = titles.index(present[0])
    return indices


def _cell_text(row: Sequence[object], index: int) -> str:
    """Return a cell as text, without the apostrophe that `as_cell` may have added."""
    if index >= len(row):
        return ""
    text = str(row[index]).strip()
    unquoted = text.removeprefix("'")
    return unquoted if unquoted.startswith(FORMULA_STARTS) else text


def letters_of(title: object) -> str:
    """Reduce a column's title to what titles are compared by: "Case ID" to "caseid"."""
    return re.sub(r"[^a-z]", "", str(title).casefold())


def _other_columns(header: Sequence[object], columns: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """Return the index of each titled column that is none of `columns`. A repeated title gets its column's number."""
    known = {spelling for spellings in columns.values() for spelling in spellings}
    indices: dict[str, int] = {}
    for index in range(len(header)):
        title = " ".join(_cell_text(header, index).split())
        if title and letters_of(title) not in known:
            indices[f"{title} ({index + 1})" if title in indices else title] = index
    return indices


def read_table(
    path: Path, columns: Mapping[str, Sequence[str]], required: Sequence[str], *, others: bool = False
) -> dict[int, dict[str, str]]:
    """Read some columns of a CSV file or an Excel workbook.

    The header is the first row, in any sheet and with any delimiter, that names all the required columns.

    Args:
        path: The file.
        columns: Each column's name, with the titles that it may have. Titles are compared by their letters alone, so
            give them in lower case: "caseid" matches "Case ID".
        required: The names of the columns that must be there.
        others: Also read every other column that has a title, under that title.

    Returns:
        The rows below the header, by the number that a spreadsheet shows. Each maps the columns found to their text.

    Raises:
        InputError: The file is unreadable, has no such header, or has one of the columns twice.
    """
    sheets = _workbook_sheets(path) if path.suffix.lower() == ".xlsx" else _text_sheets(path)
    for sheet in sheets:
        for header_number, header in enumerate(sheet, start=1):
            titles = [letters_of(cell) for cell in header]
            indices = _find_columns(titles, columns)
            if not all(name in indices for name in required):
                continue
            for index in indices.values():
                if titles.count(titles[index]) > 1:
                    raise InputError(f"{path} has two columns named {titles[index]}. Remove one.")
            if others:
                indices |= _other_columns(header, columns)
            return {
                number: {name: _cell_text(row, index) for name, index in indices.items()}
                for number, row in enumerate(sheet[header_number:], start=header_number + 1)
            }
    raise InputError(f"{path} needs a row that names the columns {' and '.join(required)}.")


def as_cell(value: object) -> object:
    """Prepare a value for a CSV file: NaN is left empty, and text that would run as a formula gets an apostrophe."""
    if isinstance(value, str) and value.startswith(FORMULA_STARTS):
        return f"'{value}"
    is_nan = value != value
    return None if is_nan else value


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Write the given columns of the rows atomically, under a header."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    for row in rows:
        writer.writerow([as_cell(row[column]) for column in columns])
    write_text(path, text.getvalue())
