"""The sizes that disagree in an operation that raised. It says nothing unless the recorded shapes bear it out."""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

from .. import graph, ops
from ..core.step import Step, steps_in
from ..core.values import is_float
from ..ops import Trait


class Size(NamedTuple):
    operand: Step
    axis: int

    @property
    def size(self) -> int:
        return self.operand.shape[self.axis]


class Mismatch(NamedTuple):
    rule: str  # a key of `mismatch` in the `view` catalogue, or "position"
    sizes: tuple[Size, ...] = ()
    numbers: tuple[object, ...] = ()


def _unequal(rule: str, a: Step, axis_a: int, b: Step, axis_b: int) -> Iterator[Mismatch]:
    if a.shape[axis_a] != b.shape[axis_b]:
        yield Mismatch(rule, (Size(a, axis_a % len(a.shape)), Size(b, axis_b % len(b.shape))))


def _broadcast(operands: list[Step], skip: int = 0) -> Iterator[Mismatch]:
    for a, b in combinations(operands, 2):
        for axis in range(-1 - skip, -1 - min(len(a.shape), len(b.shape)), -1):
            if 1 not in (a.shape[axis], b.shape[axis]):
                yield from _unequal("broadcast", a, axis, b, axis)


def _reshape(source: Step, shape: tuple[object, ...]) -> Iterator[Mismatch]:
    sizes = [size for size in shape if isinstance(size, int)]
    if sizes and len(sizes) == len(shape):
        needed = math.prod(size for size in sizes if size != -1)
        if -1 not in sizes and needed != source.size:
            yield Mismatch("reshape", numbers=(source.size, shape, needed))
        elif needed and source.size % needed:
            yield Mismatch("reshape-rest", numbers=(source.size, shape, needed))


def _join(parts: list[Step], along: int | None) -> Iterator[Mismatch]:
    first, *others = parts
    for other in others:
        for axis in range(len(first.shape) if len(other.shape) == len(first.shape) else 0):
            if along is None or axis != along % len(first.shape):
                yield from _unequal("join", first, axis, other, axis)


def _einsum(equation: str, operands: list[Step]) -> Iterator[Mismatch]:
    first: dict[str, Size] = {}
    for letters, operand in zip(equation.replace(" ", "").partition("->")[0].split(","), operands, strict=False):
        for axis, letter in enumerate(letters if len(letters) == len(operand.shape) and letters.isalpha() else ""):
            if operand.shape[axis] != 1:
                yield from _unequal("einsum", *first.setdefault(letter, Size(operand, axis)), operand, axis)


def _are_positions(ids: Step, rows: int) -> bool:
    """Return whether these indices are positions: they count up past the table, and were neither given nor chosen."""

    def large_sources(step: Step) -> list[Step]:
        return [each for each in step.sources if each.summary is None or (each.summary.max or 0) >= rows]

    def is_counted(step: Step) -> bool:
        from_sizes = step.call is not None or all(type(argument) is int for argument in step.args)
        from_logits = any(is_float(source.dtype) for source in step.sources)
        return step.role == "op" and (bool(step.sources) or from_sizes) and not from_logits

    if (value := ids.value) is None or not all(map(is_counted, graph.reach([ids.origin], large_sources))):
        return False
    found = set(value.ravel().tolist())
    return rows in found and (ids.shape[1:] == (1,) or len(found) == max(found) - min(found) + 1)


def _look_up(ids: Step, rows: int) -> Iterator[Mismatch]:
    for token in (ids.summary.max, ids.summary.min) if ids.summary else ():
        if token is not None and not 0 <= token < rows:
            rule = "position" if token > 0 and _are_positions(ids, rows) else "token"
            yield Mismatch(rule, numbers=(int(token), rows, rows - 1))


def _mismatches(step: Step, message: str) -> Iterator[Mismatch]:
    kind, args, operands = ops.kind(step), ops.arguments(step), list(steps_in((step.args, step.kwargs)))
    if ops.has(step, Trait.MATMUL):
        *_, left, right = steps_in(args)
        yield from _unequal("product", left, -1, right, -2 if len(right.shape) > 1 else 0)
        yield from _broadcast([left, right], skip=2)
    elif "equation" in args:
        yield from _einsum(args["equation"], operands)
    elif kind == "linear":
        yield from _unequal("linear", args["input"], -1, args["weight"], -1)
    elif kind == "attention":
        yield from _unequal("attention", args["query"], -1, args["key"], -1)
        yield from _unequal("attention", args["key"], -2, args["value"], -2)
    elif kind == "embedding":
        yield from _look_up(args["input"], args["weight"].shape[0])
    elif ops.has(step, Trait.PER_TOKEN):
        wanted = ops.listed(args["normalized_shape"])
        if (found := args["input"].shape[-len(wanted) :]) != wanted:
            yield Mismatch("norm", numbers=(wanted, found))
    elif ops.has(step, Trait.RESHAPES) and "_" in args:
        yield from _reshape(args["input"], ops.listed(args["_"] or args.get("shape") or args.get("size")))
    elif ops.has(step, Trait.CONCATENATES | Trait.STACKS):
        yield from _join(operands, None if ops.has(step, Trait.STACKS) else args["dim"])
    elif not ops.has(step, Trait.RAISES) and ("must match" in message or "broadcast" in message):
        yield from _broadcast(operands)


def find_mismatch(failed: Step, message: str) -> Mismatch | None:
    """Return the first sizes that disagree in a step that raised with this message."""
    try:
        return next(_mismatches(failed, message), None)
    except ops.FAULTS:  # it was given something else than tensors with enough axes
        return None
