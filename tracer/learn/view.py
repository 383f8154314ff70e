"""The path, a result and a class's results, for the terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table

from ..core.step import Source
from ..text import say
from ..views.output import Paragraph, text
from .course import COURSE, SCENARIOS, Exercise
from .result import Result, place_of

_CALLERS = 3  # lines that are shown around the one at fault
_LOOKS = {
    "passed": ("✓", "green"),
    "wrong": ("✗", "red"),
    "error": ("!", "red"),
    "timeout": ("∞", "red"),
    "unfinished": ("…", "yellow"),
    "unchecked": ("?", "yellow"),
    "missing": ("·", "dim"),
}


def commands(lang: str, *keys: str, **fields: object) -> Iterator[RenderableType]:
    """Yield commands to copy, each under a line that says what it is for."""
    for key in keys:
        purpose, command = say(lang, f"learn.next.{key}", **fields).split("\n")
        yield from (Paragraph(purpose), text(f"  {command}", "cyan"))


def after_the_course(lang: str) -> Iterator[RenderableType]:
    return commands(lang, "run", "examine", "train", "translate", fresh=SCENARIOS[0], trained=SCENARIOS[1])


def path_view(results: Mapping[Exercise, Result], lang: str) -> RenderableType:
    table = Table.grid(padding=(0, 2))
    for _ in range(3):
        table.add_column(overflow="fold")
    for exercise, result in results.items():
        mark, style = _LOOKS[result.status]
        is_fault = result.status not in ("passed", "missing", "unfinished")
        state = "\n".join(filter(None, (result.heading(lang), result.place * is_fault)))
        table.add_row(text(f"{mark} {exercise.number}", style), text(exercise.title(lang)), text(state, style))
    passed = sum(result.status == "passed" for result in results.values())
    return Group(Paragraph(say(lang, "learn.path", passed=passed, total=len(COURSE)), "bold"), "", table, "")


def _line(source: Source, style: str) -> list[RenderableType]:
    return [text(f"  {place_of(source)}", style), Paragraph(source.text, style or "bold", "    ")]


def _body(result: Result, lang: str) -> Iterator[RenderableType]:
    finding = result.finding
    mark, style = _LOOKS[result.status]
    yield Paragraph(result.heading(lang), f"bold {style}", bullet=f"{mark} ")
    yield from _line(finding.source, "") if finding.source else ()
    yield Paragraph(finding.evidence(lang), indent="  ")
    if hint := finding.hint(lang):
        yield Paragraph(hint, "green", "  ", "→ ")
    if result.failure:
        yield result.failure[lang]
    if result.tensor:
        yield Paragraph(say(lang, "learn.first", step=result.tensor))
    if result.inside:
        yield Paragraph(say(lang, "learn.inside", inner=place_of(result.inside), outer=result.place))
    if callers := finding.lines[1:][:_CALLERS]:
        yield Paragraph(say(lang, "learn.callers"), "dim")
        yield from (part for source in callers for part in _line(source, "dim"))
    if result.call:
        yield from (Paragraph(say(lang, "learn.call"), "dim"), Paragraph(result.call, "dim", "  "))


def result_view(exercise: Exercise, result: Result, lang: str) -> RenderableType:
    title = say(lang, "learn.step", number=exercise.number, title=exercise.title(lang))
    return Group(Paragraph(title, "bold underline"), *_body(result, lang), "")


def class_view(rows: list[dict[str, Any]], lang: str) -> RenderableType:
    table = Table(box=None, pad_edge=False)
    for heading in (say(lang, "learn.student"), *(each.number for each in COURSE), say(lang, "learn.status.passed")):
        table.add_column(text(heading), overflow="fold")
    for row in rows:
        marks = (text(*_LOOKS[row[f"step{each.number}"]]) for each in COURSE)
        table.add_row(text(row["student"]), *marks, text(row["passed"]))
    legend = "  ".join(f"{mark} {say(lang, f'learn.status.{status}')}" for status, (mark, _) in _LOOKS.items())
    return Group(table, "", Paragraph(legend, "dim"))
