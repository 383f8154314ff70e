"""A tensor in one line."""

import math

import numpy as np

from ..core.step import Step
from ..core.values import Array, Summary, is_float, summarise, widen
from ..text import catalogue, say
from .output import number

_IN_A_LINE, _LISTED = 6, 32  # the most elements that are written out: in one line, and in several


def brief(value: complex) -> str:
    """Write a number with about three significant digits. Whole numbers stay whole."""
    if isinstance(value, bool | int):
        return str(value)
    if isinstance(value, float) and 100 <= abs(value) < 1e7:
        return f"{value:.0f}"
    return f"{value + 0:.3g}"


def plain(array: Array) -> Array:
    """Return the same numbers in a type that Python can print."""
    return widen(array) if is_float(array.dtype.name) else array


def why_missing(step: Step, lang: str) -> str:
    return str(catalogue(lang, "trace")["missing"].get(step.missing) or say(lang, "view.summary.missing"))


def _statistics(summary: Summary, size: int, dtype: str, lang: str) -> str:
    odd = {"NaN": summary.nan, "inf": summary.posinf, "-inf": summary.neginf}
    for word, count in odd.items():
        if count == size:
            return say(lang, "view.summary.constant", value=word)
    parts = [say(lang, "view.summary.count", count=count, what=word) for word, count in odd.items() if count]
    if summary.min is None or summary.max is None:
        return "  ".join(parts)
    if dtype == "bool":
        return say(lang, "view.summary.true", count=size - summary.zeros, size=size)
    low, high = (brief(int(end) if "int" in dtype else end) for end in (summary.min, summary.max))
    if summary.min == summary.max:
        whole = say(lang, "view.summary.rest" if parts else "view.summary.constant", value=low)
        return "  ".join([*parts, f"|z|: {whole}" if "complex" in dtype else whole])
    parts.append(f"{'|z|: ' if 'complex' in dtype else ''}{low} … {high}")
    if "int" not in dtype and summary.mean is not None and summary.std is not None:
        mean = "≈0" if 0 < abs(summary.mean) < 1e-5 * summary.std < math.inf else brief(summary.mean)
        parts.append(say(lang, "view.summary.spread", mean=mean, std=brief(summary.std)))
        if (percent := math.floor(100 * summary.zeros / size)) >= 5:
            parts.append(say(lang, "view.summary.zeros", percent=percent))
    return "  ".join(parts)


def describe(array: Array, lang: str, summary: Summary | None = None) -> str:
    if not array.size:
        return say(lang, "view.summary.empty")
    summary = summary or summarise(array)
    if array.size == 1 or (array.size <= _IN_A_LINE and array.size in array.shape and summary.min != summary.max):
        listed = ", ".join(map(brief, plain(array).ravel().tolist()))
        return f"[{listed}]" if array.ndim else listed
    return _statistics(summary, array.size, array.dtype.name, lang)


def listing(array: Array, width: int, lang: str) -> list[str]:
    """Return the numbers themselves, to check by hand, if there are few or all rows are the same few."""
    if not array.ndim or not 0 < array.size <= 2**16 or array.shape[-1] > (8 if is_float(array.dtype.name) else 16):
        return []
    rows = plain(array).reshape(-1, array.shape[-1])
    repeated = len(rows) > 1 and (rows == rows[0]).all()
    if (rows == rows[0, 0]).all() or (rows.size > _LISTED and not repeated):
        return []
    rows = rows[:1] if repeated else rows
    whole = rows.dtype.kind == "f" and (rows == rows.round()).all()
    grid = [[brief(cell) if whole else number(cell) for cell in row] for row in rows.tolist()]
    if repeated:
        return [say(lang, "view.summary.every-row", row=f"[{', '.join(grid[0])}]")]
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    aligned = np.array([list(map(str.rjust, row, widths)) for row in grid]).reshape(array.shape)
    nested = np.array2string(aligned, 10**6, separator=", ", formatter={"all": str})
    flat = " ".join(nested.split()).replace("[ ", "[")
    return [flat] if len(flat) <= width or len(rows) == 1 else list(filter(None, nested.splitlines()))


def marks_of(step: Step, lang: str) -> str:
    words = catalogue(lang, "view")["mark"]
    return "".join(f"  [{words.get(mark, mark)}]" for mark in step.origin.marks)


def one_line(step: Step, lang: str = "en") -> str:
    if (value := step.value) is not None:
        return describe(value, lang, step.origin.summary)
    if step.summary is not None and step.size:
        return _statistics(step.summary, step.size, step.dtype, lang)
    return why_missing(step, lang)
