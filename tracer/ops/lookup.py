"""The table, asked about one step. No answer raises: a form that has no rule is treated as unknown."""

import ast
from functools import cache
from typing import Any

from ..core.step import Step
from ..core.values import is_float
from .indexing import is_mask
from .kind import Arguments, Kind, Use, Wiring
from .table import ASSIGN, BY_OP, CAST, EXTREMUM, MASKED_ASSIGN, PLAIN_CAST, UNKNOWN

# What a rule raises on arguments that it does not foresee: torch has many overloads, and a file may hold anything.
FAULTS = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, StopIteration, RuntimeError)
_SPELLINGS = {"axis": "dim", "axis0": "dim0", "axis1": "dim1", "keepdims": "keepdim", "train": "training"}
_SPELLINGS |= {"split_size": "sizes", "split_sizes": "sizes", "split_size_or_sections": "sizes"}


def kind_of(step: Step) -> Kind:
    kind = BY_OP.get(step.op, UNKNOWN) if step.role in ("op", "failed") else UNKNOWN
    args = step.args
    if kind is CAST and args and isinstance(args[0], Step):
        keeps_values = args[0].dtype == step.dtype or (is_float(args[0].dtype) and is_float(step.dtype))
        return PLAIN_CAST if keeps_values else CAST
    if kind is ASSIGN and len(args) == 3 and is_mask(args[1]):
        return MASKED_ASSIGN
    if step.op in ("max", "min") and isinstance(args[1] if args[1:] else step.kwargs.get("other"), Step):
        return EXTREMUM
    return UNKNOWN if step.op == "where" and step.member is not None else kind  # `where(mask)` lists positions


@cache
def _signature(parameters: str) -> tuple[list[str], str | None, dict[str, Any]]:
    """The positional names, the starred one, and every name with its default."""
    found = ast.parse(f"def f({parameters}): ...").body[0].args  # type: ignore[attr-defined]
    names = [each.arg for each in found.args]
    defaults = dict(zip(reversed(names), map(ast.literal_eval, reversed(found.defaults)), strict=False))
    return names, found.vararg and found.vararg.arg, dict.fromkeys(names) | defaults


def arguments(step: Step) -> Arguments:
    """An operation's arguments under torch's names for them, defaults included."""
    names, starred, defaults = _signature(kind_of(step).signatures.get(step.op, ""))
    args = step.args
    if step.op == "where" and args and not is_mask(args[0]):  # x.where(condition, y)
        names = ["input", "condition", "other"]
    bound = defaults.copy()
    bound.update(zip(names, args, strict=False))
    if starred:
        bound[starred] = args[len(names) :]
    for name, item in step.kwargs.items():
        bound[_SPELLINGS.get(name, name)] = item
    return bound


def wiring(step: Step) -> Wiring:
    """How the axes of each operand reach the result; see `Use`. Empty if that is not known."""
    rule = kind_of(step).wiring
    try:
        found = rule(step, arguments(step)) if rule and step.role == "op" else {}
        return found if all(map(_fits, found.values())) else {}
    except FAULTS:
        return {}


def _fits(use: Use) -> bool:
    return len(use.axes) == len(use.step.shape) and not any(type(label) is int and label < 0 for label in use.axes)


def axes_over(step: Step) -> tuple[int, ...]:
    """The axes of its input that a softmax, norm, reduction, ranking or loss runs over."""
    rule = kind_of(step).over
    try:
        return rule(arguments(step)) if rule else ()
    except FAULTS:
        return ()


def multiply_adds(step: Step) -> int:
    """Of products, linear layers, convolutions and fused attention. A reconstructed step never ran, and counts 0."""
    rule = kind_of(step).cost
    uses = wiring(step) if rule and "reconstructed" not in step.marks else None
    try:
        return rule(step, arguments(step), uses) if rule and uses else 0
    except FAULTS:
        return 0
