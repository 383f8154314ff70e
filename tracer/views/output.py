"""The last step of every view: rich text to a terminal or a string, and strict JSON."""

import io
import json
import math
import re
import sys
from dataclasses import dataclass
from typing import IO, Any

from rich.cells import cell_len, chop_cells
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.text import Text

from ..text import printable

# What a line may not break inside: a word or one Chinese character, with the punctuation that clings to it.
_PIECES = re.compile(r"\s*[（“「]?(?:[^\s\u2e80-\uffef]+|\S)[，。、；：！？）”」]*\s*")


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with status 1, which means a finding


def console(file: IO[str] | None = None, **options: Any) -> Console:
    """Return a console that reads no markup or emoji codes into a string. Style comes from `text`."""
    plain: dict[str, Any] = {"markup": False, "emoji": False, "highlight": False, "force_jupyter": False}
    return _Console(file=file or sys.stdout, **plain, **options)


def text(content: object, style: str = "") -> Text:
    """Return anything that may hold a user's words, as literal text."""
    return Text(printable(str(content)), style)


def to_string(renderable: RenderableType, width: int = 80) -> str:
    buffer = io.StringIO()
    console(buffer, width=width, color_system=None).print(renderable)
    return "".join(f"{line.rstrip()}\n" for line in buffer.getvalue().splitlines())


def strict(data: Any) -> Any:
    """Return the data with non-finite and complex numbers as strings."""
    if isinstance(data, dict):
        return {key: strict(item) for key, item in data.items()}
    if isinstance(data, list | tuple):
        return [strict(item) for item in data]
    return str(data) if isinstance(data, complex) or (isinstance(data, float) and not math.isfinite(data)) else data


def to_json(data: Any) -> str:
    return json.dumps(strict(data), indent=2, allow_nan=False) + "\n"


def number(value: complex) -> str:
    """Write a number with four decimals as torch does, or with an exponent where they would hide it."""
    if isinstance(value, bool | int):
        return str(value)
    if isinstance(value, complex):
        return f"{value:.4g}"
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e5 else f"{value:.3e}"


def wrap(words: str, width: int) -> list[str]:
    """Wrap text into lines of at most `width` cells. Chinese has no spaces, so it may break after any character."""
    lines = []
    for paragraph in printable(words).expandtabs(4).splitlines():
        lines.append("")
        for piece in _PIECES.findall(paragraph):
            if lines[-1] and cell_len(lines[-1] + piece.rstrip()) > width:
                lines.append("")
            lines[-1] += piece
    return [part for line in lines for part in chop_cells(line.rstrip(), max(width, 2)) or [""]]


@dataclass
class Paragraph:
    """Prose as literal text, wrapped well in both languages. `bullet` stands before its first line."""

    words: str
    style: str = ""
    indent: str = ""
    bullet: str = ""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        hang = " " * cell_len(self.bullet)
        for number, line in enumerate(wrap(self.words, options.max_width - cell_len(self.indent + hang))):
            yield Text.assemble((self.indent, "dim"), (hang if number else self.bullet, self.style), (line, self.style))
