"""The result for a solution that raised: the reason that the crash view gives, at the student's line."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from rich.console import Group

from ..core.step import Source, Step
from ..core.trace import Trace
from ..mistakes.finding import Finding
from ..read.crash import find_reason
from ..read.reason import Reason
from ..text import LANGUAGES, say
from ..views.failure import operands, reason_text
from ..views.output import Paragraph
from .lines import is_own, lines_to
from .result import Result, Status, Written


def result_of(status: Status, reason: Reason, failed: Step, lines: Sequence[Source]) -> Result:
    title, message, hint = (
        Written(partial(reason_text, reason, part, failed)) for part in ("title", "message", "hint")
    )
    return Result(status, Finding(None, message, mend=hint, heading=title, lines=lines))


def explained(raised: Result, run: Trace, above: Sequence[Source], folder: Path) -> Result:
    """Return the result of an exception with what its trace adds: the operands and, if it is known, the reason."""
    if run.failure is None:
        return raised
    result, lines, failed = raised, raised.finding.lines, run.failure.step
    if reason := find_reason(run, above):
        if (
            reason.line
            and is_own(reason.line.file, folder)
            and reason.line.line not in [each.line for each in lines[:1]]
        ):
            lines = [reason.line]
        result = result_of(raised.status, reason, failed, lines_to(reason.step, folder) or lines)
    for lang in LANGUAGES:
        heading = say(lang, "learn.raised", type=run.failure.type, place=raised.place)
        exception = [Paragraph(heading), Paragraph(raised.finding.evidence(lang), indent="  ")] if reason else []
        result.failure[lang] = Group(*exception, *operands(failed, lang))
    return result
