"""Steps as pandas frames (a row per step, or per element), and frames as CSV that a spreadsheet reads as written."""

from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import Any

import numpy as np
import pandas as pd

from ..analysis.labels import tokens_along
from ..analysis.slicing import Choice, positions
from ..core.step import Step
from ..core.trace import Trace
from ..core.values import Array, Summary, summarise
from ..text import printable
from .labels import label
from .summary import why_missing

_STATISTICS = [field.name for field in fields(Summary)]
_COLUMNS = ["name", "op", "shape", "dtype", "axes", "module", "role", "phase", "call", "label", *_STATISTICS]
_COLUMNS += ["grad_mean", "grad_std", "file", "line", "marks", "missing"]


def _row(trace: Trace, step: Step, lang: str) -> dict[str, Any]:
    summary = step.origin.summary
    gradient = None if (grad := step.grad) is None else summarise(grad)
    return {
        "name": step.name,
        "op": step.op,
        "shape": step.shape,
        "dtype": step.dtype,
        "axes": step.axes,
        "module": step.module,
        "role": step.role,
        "phase": step.phase,
        "call": step.top_call,
        "label": label(trace, step, lang),
        **(asdict(summary) if summary else {}),
        "grad_mean": gradient and gradient.mean,
        "grad_std": gradient and gradient.std,
        "file": step.source and step.source.file,
        "line": step.source and step.source.line,
        "marks": " ".join(step.marks),
        "missing": why_missing(step, lang) if step.missing else None,
    }


def step_frame(trace: Trace, steps: Sequence[Step], lang: str = "en") -> pd.DataFrame:
    frame = pd.DataFrame([_row(trace, step, lang) for step in steps], columns=_COLUMNS)
    return frame.astype(dict.fromkeys(("zeros", "nan", "posinf", "neginf", "line"), "Int64"))


def _cells(array: Array) -> Array:
    """Each number in its own type, with the fewest digits that give it back, whatever other steps share the column."""
    exact = array.astype(np.float32) if array.dtype.isbuiltin != 1 else array
    return exact.astype(str).astype(np.float64).astype(object) if exact.dtype.kind == "f" else exact.astype(object)


def _elements(trace: Trace, step: Step, ranges: list[range], lang: str) -> pd.DataFrame:
    about: dict[str, Any] = {"name": step.name, "shape": str(list(step.shape)), "dtype": step.dtype}
    if (value := step.value) is None:
        return pd.DataFrame([about | {"missing": why_missing(step, lang)}])
    where = tuple(grid.ravel() for grid in np.meshgrid(*map(np.array, ranges), indexing="ij"))
    cells = list(zip(*(along.tolist() for along in where), strict=True)) or [()]
    columns = about | {"index": [str(list(cell)) for cell in cells], "value": _cells(np.ravel(value[where]))}
    if (grad := step.grad) is not None:
        columns["grad"] = _cells(np.ravel(grad[where]))
    for axis, name in enumerate(step.axes):
        column = name if name and name not in columns else f"axis{axis}"
        columns[column] = pd.array(where[axis], dtype="Int64")
        if step.labels and step.labels[axis]:
            tokens = (tokens_along(trace, step, axis, cell) for cell in cells)
            columns[f"{column}_token"] = [row and row[at] for row, at in zip(tokens, where[axis], strict=True)]
    return pd.DataFrame(columns)


def element_frame(trace: Trace, steps: Sequence[Step], choice: Choice, lang: str = "en") -> pd.DataFrame:
    frames = [_elements(trace, step, positions(step, choice), lang) for step in steps if step.size]
    return pd.concat(frames) if frames else pd.DataFrame(columns=["name", "shape", "dtype", "index", "value"])


def _inert(cell: Any) -> Any:
    """A spreadsheet reads (2) as -2, and runs a cell that starts like a formula, -inf included."""
    if isinstance(cell, tuple):
        return f"[{', '.join('?' if part is None else printable(str(part)) for part in cell)}]"
    if isinstance(cell, str):
        cell = printable(cell)
        return f"'{cell}" if cell.lstrip().startswith(tuple("=+-@＝＋－＠")) or cell[:1] == "\t" else cell
    return " -inf" if isinstance(cell, float) and cell == -np.inf else cell


def csv_text(frame: pd.DataFrame) -> str:
    """Write it as `utf-8-sig`: without that mark Excel misreads everything but ASCII."""
    rows = ([_inert(cell) for cell in row] for row in frame.astype(object).itertuples(index=False))
    safe = pd.DataFrame(rows, columns=[_inert(column) for column in frame.columns], dtype=object)
    return safe.to_csv(index=False, lineterminator="\n")
