"""The reason for a crash, as the readers of a failed trace give it."""

from typing import NamedTuple

from ..core.step import Source, Step, steps_in


class Reason(NamedTuple):
    key: str  # a table of the `crash` catalogue
    fields: dict[str, object]
    step: Step | None = None  # the step at fault, if it is an earlier one than the step that raised
    line: Source | None = None  # the line at fault, if it made no step


def operand_name(step: Step, user: Step) -> str:
    """Return an operand's name inside the module that uses it, or its full name if it has none there."""
    given = (each for each in steps_in(user.call.arguments if user.call else ()) if each.origin is step)
    known = step if step.call is user.call and step.role == "op" else next(given, step)
    return known.name.rpartition(":")[2] if known.module == user.module else known.name
