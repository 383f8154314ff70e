"""Where a model raised: the line, its operands with their axes, and the sizes that disagree."""

from collections.abc import Callable

from rich.console import Group, RenderableType

from .. import ops
from ..core.paths import without_folders
from ..core.step import Step, shape_text, steps_in
from ..core.trace import Trace
from ..read.mismatch import Size, find_mismatch
from ..text import say
from .output import Paragraph, text


def _name(step: Step, failed: Step) -> str:
    """Return an operand's name inside the failing module, or its full name if it has none there."""
    given = (each for each in steps_in(failed.call.arguments if failed.call else ()) if each.origin is step)
    known = step if step.call is failed.call and step.role == "op" else next(given, step)
    return known.name.rpartition(":")[2] if known.module == failed.module else known.name


def _size(size: Size, failed: Step, lang: str) -> str:
    axis_name = size.operand.axes[size.axis]
    key = "view.failure.named-size" if axis_name else "view.failure.size"
    return say(lang, key, axis=size.axis, name=_name(size.operand, failed), size=size.size, axis_name=axis_name)


def failure(trace: Trace, lang: str = "en", for_file: bool = False) -> RenderableType | None:
    """Describe the failure. `for_file` leaves out this machine's folders, before wrapping can cut a path in two."""
    if trace.failure is None:
        return None
    kind, message, failed = trace.failure
    shown: Callable[[str], str] = without_folders if for_file else str
    module = trace.modules[failed.module].type
    where = f"{failed.module} ({module})" if failed.module else module
    parts: list[RenderableType] = [Paragraph(say(lang, "view.failure.raised", type=kind, where=where), "bold red")]
    if source := failed.source:
        parts += [text(f"  {source.place}"), Paragraph(shown(source.text), "bold", "    ")]
    parts.append(Paragraph(f"{kind}: {shown(message)}" if message else kind, indent="  "))
    operands = {_name(step, failed): step for step in steps_in((failed.args, failed.kwargs))}
    if operands:
        heading = "arguments" if ops.has(failed, ops.Trait.RAISES) else "operands"
        parts.append(text(say(lang, f"view.failure.{heading}", op=failed.op)))
        width = max(map(len, operands))
        parts += [text(f"  {name:{width}}  {shape_text(step)}  {step.dtype}") for name, step in operands.items()]
    if mismatch := find_mismatch(failed, message):
        sizes = [_size(size, failed, lang) for size in mismatch.sizes]
        key = "training.past_positions" if mismatch.rule == "position" else f"view.mismatch.{mismatch.rule}"
        parts.append(Paragraph(say(lang, key, *sizes, *mismatch.numbers), "yellow"))
    return Group(*parts)
