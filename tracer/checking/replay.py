"""Recorded operations, run again on other operands, and the walks of the graph that say which ones to run."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map

from .. import ops
from ..core.step import Step, steps_in
from ..core.values import Array, is_float, widen
from ..ops.evaluate import Evaluator, every_index
from ..ops.table import PLAIN_CAST


class CannotReplay(Exception):
    """Neither a recipe nor torch can run the step again, or an operand was not recorded."""


def kind(step: Step) -> str:
    return ops.kind_of(step).name


def values(step: Step) -> Array:
    value = step.value
    if value is None:
        raise CannotReplay(step.name)
    return widen(value)


def is_update(step: Step) -> bool:
    """Return whether the step is its first source after the writes, through views, that its other sources made."""
    return step.op == "update"


def operands(step: Step) -> list[Step]:
    """The sources whose values matter. `x.type_as(y)` and `ones_like(y)` read only y's type or shape."""
    if kind(step) == "creation":
        return []
    if step.op in ("to", "type_as", "view_as", "reshape_as", "expand_as"):
        return list(step.sources[:1])
    return list(step.sources)


def use_of(step: Step, operand: Step) -> ops.Use | None:
    return next((use for use in ops.wiring(step).values() if use.step is operand), None)


def summed_axes(step: Step, operand: Step) -> list[int]:
    """The axes of an operand that a product sums over."""
    use = use_of(step, operand)
    return [axis for axis, x in enumerate(use.axes if use else ()) if isinstance(x, int) and x >= len(step.shape)]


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


def _by_torch(step: Step, given: Mapping[Step, Array], value_of: Callable[[int], Array]) -> Array:
    """Replay a step that has no recipe, such as a write through index tensors, with torch's own method."""

    def thawed(item: Any) -> Any:
        if isinstance(item, slice):
            return slice(*map(thawed, (item.start, item.stop, item.step)))
        if not isinstance(item, Step):
            return item
        is_number = item in given or is_float(item.dtype)
        return torch.tensor(value_of(item.index), dtype=torch.float64 if is_number else getattr(torch, item.dtype))

    try:
        (target, *args), kwargs = tree_map(thawed, (step.args, step.kwargs))
        result = (getattr(target, step.op, None) or getattr(target, f"__{step.op}__"))(*args, **kwargs)
        array: Array = (target if result is None else result).double().numpy().reshape(step.shape)
    except ops.FAULTS:
        raise CannotReplay(step.name) from None
    return array


def replay(step: Step, given: Mapping[Step, Array]) -> Array:
    """The step's result if those operands held these values. Nothing is rounded to the step's own type."""
    sources = {source.index: source for source in (*step.sources, *steps_in((step.args, step.kwargs)))}

    def value_of(index: int) -> Array:
        source = sources[index]
        return np.broadcast_to(given[source], source.shape) if source in given else values(source)

    if is_update(step):  # the cells that changed are taken to hold constants
        before = step.sources[0]
        return np.where(values(step) == values(before), value_of(before.index), values(step))
    if ops.kind_of(step) is PLAIN_CAST:
        return value_of(step.sources[0].index)
    recipe = ops.recipe(step)
    if "lines" not in recipe:
        if kind(step) == "random" or "complex" in step.dtype:
            raise CannotReplay(step.name)
        return _by_torch(step, given, value_of)
    return Evaluator(value_of).run({**recipe, "largest": None}, every_index(step.shape)).result


def move(step: Step, given: Mapping[Step, Array]) -> Array:
    """Where a movement takes these whole numbers. A cell that comes from anywhere else holds -1."""
    tag = 0.25  # tells our numbers from those that an operation pads with
    marked = {source: np.array(-1.0) for source in step.sources if is_float(source.dtype)}
    moved = replay(step, marked | {source: numbers + tag for source, numbers in given.items()})
    with np.errstate(invalid="ignore"):
        return np.where(moved % 1 == tag, moved, -1).astype(np.int64)
