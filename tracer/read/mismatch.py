"""The sizes that disagree in an operation that raised. It says nothing unless the recorded shapes bear it out."""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple

from ..core.step import Step, steps_in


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


def _whole_numbers(items: Any) -> tuple[int, ...]:
    items = items[0] if len(items) == 1 and isinstance(items[0], tuple | list) else items
    return tuple(items) if all(isinstance(item, int) for item in items) else ()


def _einsum(equation: str, operands: list[Step]) -> Iterator[Mismatch]:
    first: dict[str, Size] = {}
    for letters, operand in zip(equation.replace(" ", "").partition("->")[0].split(","), operands, strict=False):
        for axis, letter in enumerate(letters if len(letters) == len(operand.shape) and letters.isalpha() else ""):
            if operand.shape[axis] != 1:
                yield from _unequal("einsum", *first.setdefault(letter, Size(operand, axis)), operand, axis)


def _counts_past(ids: Step, rows: int) -> bool:
    """Return whether these indices are positions: they count up past the table, and were neither given nor chosen."""
    if (value := ids.value) is None:
        return False
    waiting = {ids.origin}
    while waiting:  # follow the large numbers back to where they arise
        step = waiting.pop()
        from_sizes = step.call is not None or all(type(argument) is int for argument in step.args)
        is_computed = step.role == "op" and (bool(step.sources) or from_sizes)
        if not is_computed or any("float" in source.dtype for source in step.sources):  # logits are floats
            return False
        waiting |= {each for each in step.sources if each.summary is None or (each.summary.max or 0) >= rows}
    found = set(value.ravel().tolist())
    return rows in found and (ids.shape[1:] == (1,) or len(found) == max(found) - min(found) + 1)


def _candidates(step: Step, message: str) -> Iterator[Mismatch]:
    operands = list(steps_in((step.args, step.kwargs)))
    match step.op, [*step.args, *step.kwargs.values()]:
        case ("matmul" | "mm" | "bmm", [Step() as a, Step() as b, *_]) | (
            "addmm" | "baddbmm",
            [_, Step() as a, Step() as b, *_],
        ) if a.shape and b.shape:
            yield from _unequal("product", a, -1, b, -2 if len(b.shape) > 1 else 0)
            yield from _broadcast([a, b], skip=2)
        case "linear", [Step() as x, Step() as weight, *_] if x.shape and weight.shape:
            yield from _unequal("linear", x, -1, weight, -1)
        case "scaled_dot_product_attention", [Step() as q, Step() as k, Step() as v, *_] if (
            min(len(q.shape), len(k.shape), len(v.shape)) > 1
        ):
            yield from _unequal("attention", q, -1, k, -1)
            yield from _unequal("attention", k, -2, v, -2)
        case "einsum", [str(equation), *_]:
            yield from _einsum(equation, operands)
        case "layer_norm" | "rms_norm", [Step() as x, tuple() | list() as shape, *_]:
            if x.shape[-len(shape) :] != tuple(shape):
                yield Mismatch("norm", numbers=(tuple(shape), x.shape[-len(shape) :]))
        case "view" | "reshape", [Step() as x, *wanted] if shape := _whole_numbers(wanted):
            needed = math.prod(size for size in shape if size != -1)
            if -1 not in shape and needed != x.size:
                yield Mismatch("reshape", numbers=(x.size, shape, needed))
            elif needed and x.size % needed:
                yield Mismatch("reshape-rest", numbers=(x.size, shape, needed))
        case "cat" | "concat" | "stack", [[Step() as a, *others], *rest] if a.shape:
            along = rest[0] % len(a.shape) if rest and isinstance(rest[0], int) else 0
            for b in steps_in(others):
                for axis in range(len(a.shape) if len(b.shape) == len(a.shape) else 0):
                    if axis != along or step.op == "stack":
                        yield from _unequal("join", a, axis, b, axis)
        case "embedding", [Step() as ids, Step() as table, *_] if table.shape and ids.summary:
            for token in (ids.summary.max, ids.summary.min):
                if token is not None and not 0 <= token < table.shape[0]:
                    rule = "position" if token > 0 and _counts_past(ids, table.shape[0]) else "token"
                    yield Mismatch(rule, numbers=(int(token), table.shape[0], table.shape[0] - 1))
        case _ if "must match" in message or "broadcast" in message:
            yield from _broadcast(operands)


def find_mismatch(failed: Step, message: str) -> Mismatch | None:
    return next(_candidates(failed, message), None) if failed.op != "raise" else None
