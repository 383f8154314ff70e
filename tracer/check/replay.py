"""Recorded operations, run again on other operands, and the walks of the graph that say which ones to run."""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import ops
from ..capture.snapshots import to_tensor
from ..core.step import Step, steps_in
from ..core.values import Array, is_float, widen


class CannotReplay(Exception):
    """The operation is one that we cannot call by its name, or an operand was not recorded."""


def kind(step: Step) -> str:
    return ops.kind_of(step).name


def values(step: Step) -> Array:
    value = step.value
    if value is None:
        raise CannotReplay(step.name)
    return widen(value)


def operands(step: Step) -> list[Step]:
    """The sources whose values matter. `x.type_as(y)` and `ones_like(y)` read only y's type or shape."""
    if kind(step) == "creation":
        return []
    if step.op in ("to", "type_as", "view_as", "reshape_as", "expand_as"):
        return list(step.sources[:1])
    return list(step.sources)


def upstream(starts: Iterable[Step], through: Callable[[Step], bool]) -> list[Step]:
    """These steps and what they read, going on past those that `through` accepts. In order of execution."""
    waiting = list(starts)
    found = set(waiting)
    while waiting:
        step = waiting.pop()
        new = set(operands(step)) - found if through(step) else ()
        found.update(new)
        waiting.extend(new)
    return sorted(found, key=lambda step: step.index)


def downstream(starts: Iterable[Step], among: Iterable[Step]) -> set[Step]:
    """These steps, and those of `among` (in order of execution) that were computed from them."""
    found = set(starts)
    for step in among:
        if not found.isdisjoint(operands(step)):
            found.add(step)
    return found


def between(first: Step, last: Step) -> list[Step]:
    """The steps on the way from `first` to `last`, with `last` and without `first`."""
    before = upstream([last], lambda step: step.index > first.index)
    after = downstream([first], before)
    return [step for step in before if step in after and step is not first]


def replay(step: Step, given: Mapping[Step, Array]) -> Array:
    """The step's result if those operands held these values. Every floating-point number is a float64."""

    def live(item: Any) -> Any:
        if isinstance(item, Step):
            if item in given:
                return torch.from_numpy(np.array(np.broadcast_to(given[item], item.shape), order="C"))
            return to_tensor(values(item) if is_float(item.dtype) or item.value is None else item.value)
        if isinstance(item, slice):
            return slice(*live((item.start, item.stop, item.step)))
        return type(item)(map(live, item)) if isinstance(item, tuple | list) else item

    first = next(steps_in(step.args), None)
    if first in given and kind(step) == "movement" and step.op in (*ops.table.CAST.signatures, "data", "cuda"):
        return np.broadcast_to(given[first], step.shape)
    try:
        kwargs = {name: live(item) for name, item in step.kwargs.items() if name != "dtype"}
        result = _call(step, live(step.args), kwargs)
        result = result if step.member is None else result[step.member]
        array: Array = result.numpy()
    except (RuntimeError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise CannotReplay(step.name) from error
    if array.shape != step.shape:
        raise CannotReplay(step.name)
    return array


def _call(step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if step.op == "setitem":
        operator.setitem(*args)
        return args[0]
    if step.op == "getitem":
        return operator.getitem(*args)
    if step.op == "where" and args[0].dtype == torch.bool:
        return torch.where(*args, **kwargs)
    if args and isinstance(args[0], Tensor) and hasattr(args[0], step.op):
        method = getattr(args[0], step.op)
        return method(*args[1:], **kwargs) if callable(method) else method
    return (getattr(torch, step.op, None) or getattr(torch.nn.functional, step.op))(*args, **kwargs)


def move(step: Step, given: Mapping[Step, Array]) -> Array:
    """Where a movement takes these whole numbers. A cell that comes from anywhere else holds -1."""
    tag = 0.25  # tells our numbers from the zeros that an operation pads with
    marked = {source: np.full((), -1.0) for source in step.sources if source.dtype == step.dtype != "int64"}
    marked |= {source: numbers + tag for source, numbers in given.items()}
    if step.op in ("cat", "concat", "concatenate", "stack"):
        marked = {source: marked.get(source, np.full((), -1.0)) for source in step.sources}
    elif step.op == "setitem":
        marked.setdefault(step.args[0], np.full((), -1.0))
    moved = replay(step, marked)
    with np.errstate(invalid="ignore"):
        return np.where(moved % 1 == tag, moved, -1).astype(np.int64)
