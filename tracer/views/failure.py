"""Where a model raised: the line, its operands with their axes and, where it is known, the reason and the mend."""

from collections.abc import Callable, Iterator

from rich.console import Group, RenderableType

from .. import ops
from ..core.paths import without_folders
from ..core.step import Source, Step, shape_text, steps_in
from ..core.trace import Trace
from ..read.crash import find_reason
from ..read.mismatch import Mismatch, Size
from ..read.reason import Reason, operand_name
from ..text import say
from .output import Paragraph, text


def _size(size: Size, failed: Step, lang: str) -> str:
    axis_name, name = size.operand.axes[size.axis], operand_name(size.operand, failed)
    key = "view.failure.named-size" if axis_name else "view.failure.size"
    return say(lang, key, axis=size.axis, name=name, size=size.size, axis_name=axis_name)


def reason_text(reason: Reason, part: str, failed: Step, lang: str) -> str:
    """Return the `title`, the `message` or the `hint` of the reason why a step failed."""
    fields = dict(reason.fields)
    if isinstance(mismatch := fields.get("sizes"), Mismatch):
        key = "training.past_positions" if mismatch.rule == "position" else f"view.mismatch.{mismatch.rule}"
        fields["sizes"] = say(lang, key, *(_size(size, failed, lang) for size in mismatch.sizes), *mismatch.numbers)
    return say(lang, f"crash.{reason.key}.{part}", **fields)


def _line(source: Source | None, shown: Callable[[str], str]) -> list[RenderableType]:
    return [text(f"  {source.place}"), Paragraph(shown(source.text), "bold", "    ")] if source else []


def operands(failed: Step, lang: str) -> Iterator[RenderableType]:
    """Yield a heading, and a line for each tensor that the failing step was given."""
    named = {operand_name(step, failed): step for step in steps_in((failed.args, failed.kwargs))}
    if named:
        heading = "arguments" if ops.has(failed, ops.Trait.RAISES) else "operands"
        yield text(say(lang, f"view.failure.{heading}", op=failed.op))
        width = max(map(len, named))
        yield from (text(f"  {name:{width}}  {shape_text(step)}  {step.dtype}") for name, step in named.items())


def failure(trace: Trace, lang: str = "en", for_file: bool = False) -> RenderableType | None:
    """Describe the failure. `for_file` leaves out this machine's folders, before wrapping can cut a path in two."""
    if trace.failure is None:
        return None
    kind, message, failed = trace.failure
    shown: Callable[[str], str] = without_folders if for_file else str
    module = trace.modules[failed.module].type
    where = f"{failed.module} ({module})" if failed.module else module
    parts: list[RenderableType] = [Paragraph(say(lang, "view.failure.raised", type=kind, where=where), "bold red")]
    parts += _line(failed.source, shown)
    parts += [Paragraph(f"{kind}: {shown(message)}" if message else kind, indent="  "), *operands(failed, lang)]
    if reason := find_reason(trace):
        if (line := reason.line or (reason.step or failed).source) not in (None, failed.source):
            parts += [text(say(lang, "view.failure.earlier")), *_line(line, shown)]
        parts.append(Paragraph(reason_text(reason, "message", failed, lang), "yellow"))
        parts.append(Paragraph(reason_text(reason, "hint", failed, lang), "green", "", "→ "))
    return Group(*parts)
