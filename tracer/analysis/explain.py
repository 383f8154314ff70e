"""The arithmetic behind one number, worked out again from the recorded operands and checked against the record."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from .. import ops
from ..core.step import Step, shape_text
from ..core.trace import Trace
from ..core.values import Array, is_float
from ..errors import BadInput
from ..ops.evaluate import Evaluator, agrees
from ..ops.formula import Expr
from .explain_text import Writer

Status = Literal["agrees", "differs", "given", "unexplained"]


class Line(NamedTuple):
    name: str  # a key of `line` in the `explain` catalogue
    text: str  # the arithmetic, with numbers
    value: float


class Cells(NamedTuple):
    step: Step
    at: tuple[int | None, ...]  # None where several positions along that axis are read


@dataclass(frozen=True)
class Explanation:
    step: Step
    index: tuple[int, ...]
    status: Status
    value: complex | None  # as recorded
    recomputed: complex | None = None
    tolerance: float = 0.0
    lines: tuple[Line, ...] = ()
    notes: tuple[str, ...] = ()  # keys of `note` in the `explain` catalogue
    sources: tuple[Cells, ...] = ()
    why: str | None = None  # there is no arithmetic: a key of `why` in that catalogue
    lacking: Step | None = None  # the step whose value it needs and the trace lacks

    @property
    def agrees(self) -> bool:
        return self.status in ("agrees", "given")


class _NotRecorded(Exception):
    def __init__(self, step: Step) -> None:
        self.step = step


class _Reader(Evaluator):
    """Remembers the cells that it reads."""

    def __init__(self, trace: Trace) -> None:
        super().__init__(lambda index: _value_of(trace.nodes[index]))
        self.read: dict[int, tuple[int, tuple[int | None, ...]]] = {}  # by the expression that read them

    def cell(self, expr: Expr, places: list[Array]) -> Any:
        at = tuple(int(place.flat[0]) if place.min() == place.max() else None for place in places)
        before = self.read.get(id(expr), (0, at))[1]
        self.read[id(expr)] = expr[1], tuple(a if a == b else None for a, b in zip(at, before, strict=True))
        return super().cell(expr, places)


def _value_of(step: Step) -> Array:
    if (value := step.value) is None:
        raise _NotRecorded(step)
    return value


def explain(trace: Trace, step: Step, index: Sequence[int], lang: str = "en") -> Explanation:
    """A module's argument or output is explained by the operation that made it. Negative indices count from the end."""
    index = _checked(step, index)
    recipe = ops.recipe(step)
    value = None
    try:
        recorded = _value_of(step)[index]
        value = (
            complex(recorded)
            if "complex" in step.dtype
            else float(recorded)
            if is_float(step.dtype)
            else recorded.item()
        )
        if "why" in recipe:
            given = recipe.get("given", False)
            return Explanation(
                step, index, "given" if given else "unexplained", value, value if given else None, why=recipe["why"]
            )
        reader = _Reader(trace)
        outcome = reader.run(recipe, index)
    except _NotRecorded as lack:
        return Explanation(step, index, "unexplained", value, why="not-recorded", lacking=lack.step)
    reader.read.clear()  # of what the tolerance needed
    for _, expr in recipe["lines"]:
        reader.value(expr, outcome.scope)
    sources = dict.fromkeys(
        Cells(trace.nodes[node], at) for node, at in reader.read.values() if node != step.origin.index
    )
    writer, values = Writer(reader, lang), outcome.scope.variables
    lines = [Line(name, writer.write(expr, outcome.scope), float(values[name])) for name, expr in recipe["lines"]]
    result = float(outcome.result)
    if np.isinf(result) and np.isfinite(lines[-1].value):
        writer.notes.append("overflow")
    return Explanation(
        step,
        index,
        "agrees" if agrees(np.asarray(recorded), outcome) else "differs",
        value,
        result if is_float(step.dtype) or not result.is_integer() else type(value)(result),
        float(outcome.tolerance),
        tuple(lines),
        tuple(dict.fromkeys(writer.notes)),
        tuple(sources),
    )


def _example(step: Step) -> str:
    if not step.shape:
        return "It is a single number, so leave the index out."
    return f"Give {len(step.shape)}, as in {','.join('0' * len(step.shape))}."


def _checked(step: Step, index: Sequence[int]) -> tuple[int, ...]:
    where = f"Step {step.name!r} has shape {shape_text(step)}"
    if not step.size:
        raise BadInput(f"{where}, and so no cells to explain.")
    if len(index) != len(step.shape):
        raise BadInput(f"{where}, and the index has {len(index)} number{'s' * (len(index) != 1)}. {_example(step)}")
    for axis, (place, size) in enumerate(zip(index, step.shape, strict=True)):
        if not -size <= place < size:
            name = step.axes[axis] or f"axis {axis}"
            raise BadInput(f"{where}, and {name} has no position {place}. Count from 0 to {size - 1}.")
    return tuple(int(place) % size for place, size in zip(index, step.shape, strict=True))


def parse_index(step: Step, text: str) -> tuple[int, ...]:
    """`0,2,1`, with or without brackets; or by name, as in `batch=0,position=2,feature=1`."""
    parts = [part.strip() for part in re.split("[,，]", text.strip().strip("[]()")) if part.strip()]
    named: dict[int, int] = {}
    plain = []
    for part in parts:
        name, _, digits = (word.strip() for word in part.rpartition("="))
        if not re.fullmatch(r"-?\d{1,18}", digits):
            raise BadInput(f"Index {text!r}: {digits!r} is not a whole number. An index reads like 0,2,1.")
        if not name:
            plain.append(int(digits))
        elif name in step.axes and step.axes.index(name) not in named:
            named[step.axes.index(name)] = int(digits)
        else:
            raise BadInput(
                f"Index {text!r}: step {step.name!r} has shape {shape_text(step)}, with no further axis {name!r}."
            )
    for axis, place in sorted(named.items()):
        plain.insert(axis, place)
    return tuple(plain)
