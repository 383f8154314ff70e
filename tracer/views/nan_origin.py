"""Where a NaN or an infinity in a result came from."""

from rich.console import Group, RenderableType
from rich.padding import Padding

from ..analysis.nan_origin import find_origin, place
from ..core.step import Step
from ..core.trace import Trace
from ..text import say
from .output import text


def whereabouts(step: Step) -> list[RenderableType]:
    """A step's name, its file and line, and the text of that line."""
    if step.source is None:
        return [text(step.name, "cyan")]
    lines: list[RenderableType] = [text(step.name, "cyan") + text(f"  {place(step)}")]
    return [*lines, Padding(text(step.source.text, "dim"), (0, 0, 0, 2))] if step.source.text else lines


def nan_origin(trace: Trace, lang: str) -> RenderableType | None:
    origin = find_origin(trace)
    if origin is None:
        return None
    result = origin.result.name or say(lang, "nan.output")
    body = Group(*whereabouts(origin.step), text(origin.describe(lang)), text(origin.mend(lang), "green"))
    return Group(text(say(lang, "nan.heading", result=result), "bold red"), Padding(body, (0, 0, 0, 2)))
