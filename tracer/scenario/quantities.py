"""Reading what an expectation is about out of a trace."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ..core.step import Step
from ..core.trace import Trace
from ..core.values import Array, widen
from ..errors import BadInput, suggest
from ..read.slicing import parse_slice, pick, require_axes
from ..text import both
from .claims import Quantity

Axes = tuple[str | None, ...]
_MEASURES: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("mean", "std", "var", "sum", "min", "max", "argmax")},
    "rms": lambda array, axis: np.sqrt(np.mean(np.abs(array) ** 2, axis)),
    "norm": lambda array, axis: np.sqrt(np.sum(np.abs(array) ** 2, axis)),
    "zeros": lambda array, axis: np.mean(array == 0, axis),
    "count": lambda array, axis: np.sum(np.ones_like(array, dtype=int), axis),
}


class Unknown(Exception):
    """The trace cannot tell, so the expectation is not met."""

    def __init__(self, reason: str, **fields: Any) -> None:
        self.words = both(f"expect.unknown.{reason}", **fields)


class Found(NamedTuple):
    name: str
    step: Step | None = None
    data: Any = None  # where there is no step


def _matching(pattern: str, names: Iterable[str]) -> list[tuple[str, tuple[str, ...]]]:
    """Return the names that fit, each with what every `*` and `?` stood for. Brackets are not special."""
    head, *rest = (re.escape(part).replace(r"\?", "(.)") for part in pattern.split("*"))
    # All but the last take the shortest match and never give it back, which keeps the time linear.
    middle = "".join(f"(?>(.*?){part})" for part in rest[:-1])
    regex = re.compile(head + middle + (f"(.*){rest[-1]}" if rest else ""))
    return [(name, found.groups()) for name in names if (found := regex.fullmatch(name))]


def expand(trace: Trace, quantity: Quantity) -> list[tuple[str, ...]]:
    """Return, for each thing that the quantity's name matches, the text that its stars stand for."""
    if quantity.argument is not None:
        pattern, names = quantity.argument.rpartition(":")[0], [call.name for call in trace.calls]
    elif quantity.parameters is not None:
        pattern, names = quantity.parameters, list(trace.modules)
    else:
        pattern, names = quantity.step or "", [step.name for step in trace.nodes if step.role != "failed"]
    if not {"*", "?"} & set(pattern):
        return [()]
    if not (matches := _matching(pattern, names)):
        raise Unknown("no_match", name=pattern)
    return [stars for _, stars in matches]


def _filled(pattern: str, stars: tuple[str, ...]) -> str:
    texts = iter(stars)
    return re.sub("[*?]", lambda found: next(texts, found[0]), pattern)


def _absent(name: str, known: Iterable[str]) -> Unknown:
    known = list(known)
    endings = [other for other in known if other.endswith((f".{name}", f":{name.lstrip(':')}"))]
    near = repr(endings[0]) if endings else suggest(name, known).removeprefix(" Did you mean ").rstrip("?")
    return Unknown("near", name=name, near=near) if near else Unknown("absent", name=name)


def _descend(data: Any, parts: list[str], name: str) -> Any:
    for depth, part in enumerate(parts):
        members = dict(enumerate(data)) if isinstance(data, list | tuple) else data if isinstance(data, dict) else {}
        if part == "*" and members:
            return [_descend(member, parts[depth + 1 :], name) for member in members.values()]
        is_index = isinstance(data, list | tuple) and re.fullmatch(r"-?[0-9]{1,9}", part)
        key = int(part) + len(data) * part.startswith("-") if is_index else part
        if key not in members:
            raise _absent(
                name, [name[: max(name.rfind(part), 0)] + str(other) + "]" * name.endswith("]") for other in members]
            )
        data = members[key]
    return data


def find(trace: Trace, quantity: Quantity, stars: tuple[str, ...]) -> Found:
    if quantity.number is not None:
        return Found(f"{quantity.number:g}", data=quantity.number)
    if quantity.result is not None:
        return Found(quantity.result, data=_descend(trace.meta, quantity.result.split("."), quantity.result))
    if quantity.parameters is not None:
        path = _filled(quantity.parameters, stars)
        if path not in trace.modules:
            raise _absent(path, trace.modules)
        inside = [
            module for name, module in trace.modules.items() if f".{name}.".startswith(f".{path}." if path else "")
        ]
        shapes = {p.owner: p.shape for module in inside for p in module.parameters.values() if p.shape is not None}
        return Found(path, data=sum(math.prod(shape) for shape in shapes.values()))
    if quantity.argument is not None:
        name = _filled(quantity.argument, stars)
        path, _, local = name.rpartition(":")
        calls = {call.name: call for call in trace.calls}
        if path not in calls:
            raise _absent(path, calls)
        arguments = calls[path].arguments | (calls[path].arguments_after if quantity.after else {})
        data = _descend(arguments, re.findall(r"[^\[\]]+", local), name)
        return Found(name, data) if isinstance(data, Step) else Found(name, data=data)
    name = _filled(quantity.step or "", stars)
    if (step := trace.get(name)) is None:
        raise _absent(name, trace.contents.by_name)
    return Found(step.name, step)


def is_whole(quantity: Quantity) -> bool:
    return quantity.at is None and not quantity.measure and quantity.times is None and not quantity.grad


def numbers(data: Any) -> Array | None:
    """Return plain data as an array, or None if it is not a block of numbers."""
    try:
        array = np.asarray(data)
    except ValueError:
        return None
    return array if array.dtype.kind in "biuf" else None


def read(found: Found, quantity: Quantity) -> tuple[Array, Axes]:
    """Return the numbers, cut, reduced and multiplied as the quantity says, and the names of the remaining axes."""
    step = found.step
    if step is None:
        array = None if quantity.grad or quantity.at else numbers(found.data)
        if array is None:
            raise Unknown("not_numbers", name=found.name)
        axes: Axes = (None,) * array.ndim
    else:
        array = (step.grad if step.stored_grad else step.origin.grad) if quantity.grad else step.value
        if array is None:
            raise Unknown("no_gradient" if quantity.grad else "no_value", name=found.name)
        try:
            require_axes([step], choice := parse_slice(quantity.at))
            index = pick(step, choice)
        except BadInput as error:
            raise Unknown("slice", why=str(error).removeprefix("--slice: ").rstrip(".")) from None
        array = np.asarray(array[index])
        axes = tuple(name for name, part in zip(step.axes, index, strict=True) if isinstance(part, slice))
    for measure in quantity.measure:
        array, axes = _measured(widen(array), axes, *measure.split())
    return (array if quantity.times is None else widen(array) * quantity.times), axes


def _measured(array: Array, axes: Axes, measure: str, along: str | None = None) -> tuple[Array, Axes]:
    if measure == "abs":
        return np.abs(array), axes
    if not array.size and measure != "count":
        raise Unknown("empty")
    if along is None:
        return np.asarray(_MEASURES[measure](array, None)), ()
    numbered = {str(number): number % len(axes) for number in range(-len(axes), len(axes))}
    axis = axes.index(along) if along in axes else numbered.get(along)
    if axis is None:
        raise Unknown("axis", name=along, axes=", ".join(name or str(i) for i, name in enumerate(axes)))
    return np.asarray(_MEASURES[measure](array, axis)), axes[:axis] + axes[axis + 1 :]
