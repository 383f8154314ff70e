"""The report of `trace check`, for people and for scripts."""

from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import Group, RenderableType

from ..mistakes.finding import Finding
from ..mistakes.report import Report
from ..read.nan_origin import place
from ..text import say
from .lesson import heading
from .nan_origin import whereabouts
from .output import Paragraph

_KEYS = {"finding": "findings", "remark": "remarks", "passed": "passed", "not-checked": "not_checked"}
_PLACES_SHOWN = 4


def _other_places(finding: Finding) -> list[str]:
    own = place(finding.step) if finding.step else None
    return [each for each in dict.fromkeys(map(place, finding.repeats)) if each != own]


def _fault(finding: Finding, lang: str) -> Iterator[RenderableType]:
    style, bullet = ("bold red", "✗ ") if finding.level == "finding" else ("bold yellow", "! ")
    yield Paragraph(f"{finding.title(lang)} [{finding.code}]", style, bullet=bullet)
    yield from whereabouts(finding.step) if finding.step else ()
    yield Paragraph(finding.evidence(lang), indent="  ")
    if finding.repeats:
        places = ", ".join(_other_places(finding)[:_PLACES_SHOWN])
        key = "check.view.repeats-at" if places else "check.view.repeats"
        yield Paragraph(say(lang, key, count=len(finding.repeats), places=places), "dim", "  ")
    mend, *more = finding.advice(lang)
    yield Paragraph(mend, "green", "  ", "→ ")
    yield from (Paragraph(words, "dim", "  ") for words in more)
    yield ""


def _blocks(report: Report, lang: str) -> Iterator[RenderableType]:
    if title := heading(report.trace, lang):
        yield from (Paragraph(title, "bold underline"), "")
    for finding in report.findings + report.remarks:
        yield from _fault(finding, lang)
    for level, bullet, style in (("passed", "✓ ", "green"), ("not-checked", "? ", "yellow")):
        if findings := [finding for finding in report.entries if finding.level == level]:
            yield Paragraph(say(lang, f"check.view.{level}"), f"bold {style}")
            for finding in findings:
                words = finding.evidence(lang) if level == "passed" else f"{finding.code}: {finding.evidence(lang)}"
                yield Paragraph(words, indent="  ", bullet=bullet)
            yield ""
    count = len(report.findings)
    key = "clean" if not count else "finding" if count == 1 else "findings"
    codes = ", ".join(dict.fromkeys(str(finding.code) for finding in report.findings))
    yield Paragraph(say(lang, f"check.view.{key}", count=count, codes=codes), "bold red" if count else "bold green")


def check_report(report: Report, lang: str) -> RenderableType:
    return Group(*_blocks(report, lang))


def _row(finding: Finding, lang: str) -> dict[str, Any]:
    step = finding.step
    if step is None:
        return {"code": finding.code, "message": finding.evidence(lang)}
    file, line, _ = step.source or (None, None, None)
    row = {"code": finding.code, "step": step.name, "message": finding.describe(lang), "file": file, "line": line}
    return row | {"repeats": [each.name for each in finding.repeats]}


def check_data(reports: Sequence[Report], lang: str) -> dict[str, list[dict[str, Any]]]:
    data: dict[str, list[dict[str, Any]]] = {key: [] for key in _KEYS.values()}
    for report in reports:
        run = {"run": report.trace.meta["run"]} if report.trace.meta.get("run") else {}
        for finding in report.entries:
            data[_KEYS[finding.level]].append(_row(finding, lang) | run)
    return data
