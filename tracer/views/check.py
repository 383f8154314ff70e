"""The report of `trace check`, for people and for scripts."""

from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import Group, RenderableType

from ..mistakes.report import Report, Verdict
from ..read.nan_origin import place
from ..text import say
from .lesson import heading
from .nan_origin import whereabouts
from .output import Paragraph

_KEYS = {"finding": "findings", "remark": "remarks", "passed": "passed", "not-checked": "not_checked"}
_PLACES_SHOWN = 4


def _other_places(verdict: Verdict) -> list[str]:
    own = place(verdict.step) if verdict.step else None
    return [each for each in dict.fromkeys(map(place, verdict.repeats)) if each != own]


def _fault(verdict: Verdict, lang: str) -> Iterator[RenderableType]:
    style, bullet = ("bold red", "✗ ") if verdict.level == "finding" else ("bold yellow", "! ")
    yield Paragraph(f"{verdict.title(lang)} [{verdict.code}]", style, bullet=bullet)
    yield from whereabouts(verdict.step) if verdict.step else ()
    yield Paragraph(verdict.evidence(lang), indent="  ")
    if verdict.repeats:
        places = ", ".join(_other_places(verdict)[:_PLACES_SHOWN])
        key = "check.view.repeats-at" if places else "check.view.repeats"
        yield Paragraph(say(lang, key, count=len(verdict.repeats), places=places), "dim", "  ")
    mend, *more = verdict.advice(lang)
    yield Paragraph(mend, "green", "  ", "→ ")
    yield from (Paragraph(words, "dim", "  ") for words in more)
    yield ""


def _blocks(report: Report, lang: str) -> Iterator[RenderableType]:
    if title := heading(report.trace, lang):
        yield from (Paragraph(title, "bold underline"), "")
    for verdict in report.findings + report.at("remark"):
        yield from _fault(verdict, lang)
    for level, bullet, style in (("passed", "✓ ", "green"), ("not-checked", "? ", "yellow")):
        if verdicts := [verdict for verdict in report.verdicts if verdict.level == level]:
            yield Paragraph(say(lang, f"check.view.{level}"), f"bold {style}")
            for verdict in verdicts:
                words = verdict.evidence(lang) if level == "passed" else f"{verdict.code}: {verdict.evidence(lang)}"
                yield Paragraph(words, indent="  ", bullet=bullet)
            yield ""
    count = len(report.findings)
    key = "clean" if not count else "finding" if count == 1 else "findings"
    codes = ", ".join(dict.fromkeys(verdict.code for verdict in report.findings))
    yield Paragraph(say(lang, f"check.view.{key}", count=count, codes=codes), "bold red" if count else "bold green")


def check_report(report: Report, lang: str) -> RenderableType:
    return Group(*_blocks(report, lang))


def _row(verdict: Verdict, lang: str) -> dict[str, Any]:
    step = verdict.step
    if step is None:
        return {"code": verdict.code, "message": verdict.evidence(lang)}
    file, line, _ = step.source or (None, None, None)
    row = {"code": verdict.code, "step": step.name, "message": verdict.message(lang), "file": file, "line": line}
    return row | {"repeats": [each.name for each in verdict.repeats]}


def check_data(reports: Sequence[Report], lang: str) -> dict[str, list[dict[str, Any]]]:
    data: dict[str, list[dict[str, Any]]] = {key: [] for key in _KEYS.values()}
    for report in reports:
        run = {"run": report.trace.meta["run"]} if report.trace.meta.get("run") else {}
        for verdict in report.verdicts:
            data[_KEYS[verdict.level]].append(_row(verdict, lang) | run)
    return data
