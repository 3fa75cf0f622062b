"""Printing a table."""

from collections.abc import Sequence

lazy from rich.box import SIMPLE_HEAD
lazy from rich.console import Console
lazy from rich.table import Table

WIDTH = 160  # wide enough never to cut a figure short


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print rows in aligned columns. Cells are shown as they are, and never read as markup."""
    table = Table(*header, title=title, title_justify="left", box=SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    Console(markup=False, highlight=False, emoji=False, width=WIDTH).print(table)
