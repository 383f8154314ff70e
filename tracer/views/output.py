"""The last step of every view: rich text to a terminal or a string, and strict JSON."""

import io
import json
import math
import sys
from typing import IO, Any

from rich.console import Console, RenderableType
from rich.text import Text

from ..text import printable


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with status 1, which means a finding


def console(file: IO[str] | None = None, width: int | None = None) -> Console:
    """Never reads markup, emoji codes or anything else into a string: style comes from `text`."""
    return _Console(file=file or sys.stdout, width=width, markup=False, emoji=False, highlight=False)


def text(content: object, style: str = "") -> Text:
    """Anything that may hold a user's words, as literal text."""
    return Text(printable(str(content)), style)


def to_string(renderable: RenderableType, width: int = 80) -> str:
    buffer = io.StringIO()
    _Console(file=buffer, width=width, markup=False, emoji=False, highlight=False, color_system=None).print(renderable)
    return "".join(f"{line.rstrip()}\n" for line in buffer.getvalue().splitlines())


def strict(data: Any) -> Any:
    """The data with non-finite and complex numbers as strings."""
    if isinstance(data, dict):
        return {key: strict(item) for key, item in data.items()}
    if isinstance(data, list | tuple):
        return [strict(item) for item in data]
    return str(data) if isinstance(data, complex) or (isinstance(data, float) and not math.isfinite(data)) else data


def to_json(data: Any) -> str:
    return json.dumps(strict(data), indent=2, allow_nan=False) + "\n"


def number(value: complex) -> str:
    """Four decimals as torch prints them, or an exponent where that would hide the number. Integers stay whole."""
    if isinstance(value, bool | int):
        return str(value)
    if isinstance(value, complex):
        return f"{value:.4g}"
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e5 else f"{value:.3e}"
