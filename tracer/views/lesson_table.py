"""The one form of the tables that a run adds to its trace: plain data in every language, and how it is drawn."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.table import Table

from ..text import both
from .output import text

Cell = str | dict[str, str]  # a text, or a text for each language
LessonTable = dict[str, Any]  # an entry of `meta["tables"]`


def words(key: str, /, **fields: Any) -> Cell:
    """Return a text of the `training` catalogue in every language."""
    return both(f"training.{key}", **fields)


def in_language(cell: Any, lang: str) -> str:
    """Return a text as it is or, of a text for each language, the one for `lang`."""
    return str(cell.get(lang) or cell.get("en") or cell.get("zh") or "") if isinstance(cell, dict) else str(cell)


def lesson_table(title: Cell, rows: Iterable[Sequence[Cell]]) -> LessonTable:
    """Return the table of these rows, the first of which holds the headings."""
    columns, *body = map(list, rows)
    return {"title": title, "columns": columns, "rows": body}


def draw(table: LessonTable, lang: str) -> Table:
    """Return the headings and the rows in a frame, for a terminal."""
    drawn = Table(box=box.ROUNDED)
    for column in table["columns"]:
        drawn.add_column(text(in_language(column, lang)), overflow="fold")
    for row in table["rows"]:
        drawn.add_row(*(text(in_language(cell, lang)) for cell in row))
    return drawn
