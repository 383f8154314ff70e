"""Steps as sheets (a row per step, or per element), and sheets as CSV that a spreadsheet reads as written."""

import csv
import io
from collections.abc import Sequence
from dataclasses import fields
from itertools import zip_longest
from typing import Any

import numpy as np

from ..core.paths import short_line
from ..core.step import Step
from ..core.trace import Trace
from ..core.values import Array, Summary, summarise
from ..read.slicing import Choice, positions
from ..read.tokens import tokens_along
from ..text import printable
from .labels import label
from .summary import why_missing

Sheet = dict[str, list[Any]]  # by column; None is an empty cell

_STATISTICS = [field.name for field in fields(Summary)]
_FIELDS = ("name", "op", "shape", "dtype", "axes", "module", "role", "phase")
_COLUMNS = [*_FIELDS, "call", "label", *_STATISTICS, "grad_mean", "grad_std", "file", "line", "marks", "missing"]


def step_fields(step: Step) -> dict[str, Any]:
    """Return the fields with which a step's row starts, in a sheet and in JSON."""
    return {name: getattr(step, name) for name in _FIELDS} | {"call": step.top_call}


def _row(trace: Trace, step: Step, lang: str, full_paths: bool) -> dict[str, Any]:
    summary = step.origin.summary
    gradient = None if (grad := step.grad) is None else summarise(grad)
    return step_fields(step) | {
        "label": label(trace, step, lang),
        **(vars(summary) if summary else {}),
        "grad_mean": gradient and gradient.mean,
        "grad_std": gradient and gradient.std,
        "file": step.source and (step.source if full_paths else short_line(step.source)).file,
        "line": step.source and step.source.line,
        "marks": " ".join(step.marks),
        "missing": why_missing(step, lang) if step.missing else None,
    }


def step_sheet(trace: Trace, steps: Sequence[Step], lang: str = "en", full_paths: bool = False) -> Sheet:
    rows = [_row(trace, step, lang, full_paths) for step in steps]
    return {column: [row.get(column) for row in rows] for column in _COLUMNS}


def _cells(array: Array) -> list[Any]:
    """Return each number in its own type, with the fewest digits that give it back."""
    exact = array.astype(np.float32) if array.dtype.isbuiltin != 1 else array
    return list((exact.astype(str).astype(np.float64) if exact.dtype.kind == "f" else exact).tolist())


def _elements(trace: Trace, step: Step, ranges: list[range], lang: str) -> Sheet:
    about: Sheet = {"name": [step.name], "shape": [str(list(step.shape))], "dtype": [step.dtype]}
    if (value := step.value) is None:
        return about | {"missing": [why_missing(step, lang)]}
    where = tuple(grid.ravel() for grid in np.meshgrid(*map(np.array, ranges), indexing="ij"))
    cells = list(zip(*(along.tolist() for along in where), strict=True)) or [()]
    columns = {column: once * len(cells) for column, once in about.items()}
    columns |= {"index": [str(list(cell)) for cell in cells], "value": _cells(np.ravel(value[where]))}
    if (grad := step.grad) is not None:
        columns["grad"] = _cells(np.ravel(grad[where]))
    for axis, name in enumerate(step.axes):
        column = name if name and name not in columns else f"axis{axis}"
        columns[column] = where[axis].tolist()
        if step.labels and step.labels[axis]:
            tokens = (tokens_along(trace, step, axis, cell) for cell in cells)
            columns[f"{column}_token"] = [row and row[at] for row, at in zip(tokens, where[axis], strict=True)]
    return columns


def element_sheets(trace: Trace, steps: Sequence[Step], choice: Choice, lang: str = "en") -> list[Sheet]:
    sheets = [_elements(trace, step, positions(step, choice), lang) for step in steps if step.size]
    return sheets or [{column: [] for column in ("name", "shape", "dtype", "index", "value")}]


def _inert(cell: Any) -> Any:
    """Return a cell that a spreadsheet leaves as it is. It would read (2) as -2, and run -inf as a formula."""
    if isinstance(cell, tuple):
        return f"[{', '.join('?' if part is None else printable(str(part)) for part in cell)}]"
    if isinstance(cell, str):
        cell = printable(cell)
        return f"'{cell}" if cell.lstrip().startswith(tuple("=+-@＝＋－＠")) or cell[:1] == "\t" else cell
    return " -inf" if isinstance(cell, float) and cell == -np.inf else cell


def csv_text(sheets: Sequence[Sheet]) -> str:
    """Return the sheets one below the other. Write it as `utf-8-sig`, or Excel misreads everything but ASCII."""
    columns = list(dict.fromkeys(column for sheet in sheets for column in sheet))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_inert, columns))
    for sheet in sheets:
        writer.writerows(zip_longest(*(map(_inert, sheet.get(column, ())) for column in columns)))
    return text.getvalue()
