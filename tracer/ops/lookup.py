"""The table, asked about one step. No answer raises: a form that has no rule is treated as unknown."""

import ast
from functools import cache
from typing import Any, NamedTuple

from ..core.step import Step
from ..core.values import is_float
from .indexing import is_mask
from .kinds import Arguments, Kind, Use, Wiring
from .table import ASSIGN, BY_OP, CAST, EXTREMUM, MASKED_ASSIGN, PLAIN_CAST, UNKNOWN
from .traits import TRAITS, Trait

# What a rule raises on arguments that it does not foresee: torch has many overloads, and a file may hold anything.
FAULTS = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, StopIteration, RuntimeError)
_SPELLINGS = {"axis": "dim", "axis0": "dim0", "axis1": "dim1", "keepdims": "keepdim", "train": "training"}
_SPELLINGS |= {"split_size": "sizes", "split_sizes": "sizes", "split_size_or_sections": "sizes", "sections": "sizes"}
# These keywords change no number in any operation: they say where a result is stored, or what its recorded shape shows.
_NO_BEARING = {"device", "layout", "memory_format", "pin_memory", "non_blocking", "requires_grad", "inplace"}
_NO_BEARING |= {"size", "shape", "output_size", "_stacklevel"}


def kind_of(step: Step) -> Kind:
    entry = BY_OP.get(step.op, UNKNOWN) if step.role in ("op", "failed") else UNKNOWN
    args = step.args
    if entry is CAST and args and isinstance(args[0], Step):
        keeps_values = args[0].dtype == step.dtype or (is_float(args[0].dtype) and is_float(step.dtype))
        return PLAIN_CAST if keeps_values else CAST
    if entry is ASSIGN and len(args) == 3 and is_mask(args[1]):
        return MASKED_ASSIGN
    if step.op in ("max", "min") and isinstance(args[1] if args[1:] else step.kwargs.get("other"), Step):
        return EXTREMUM
    return UNKNOWN if step.op == "where" and step.member is not None else entry  # `where(mask)` lists positions


def kind(step: Step) -> str:
    """Return the name of the kind of a step's operation, such as `movement`, `product` or `softmax`."""
    return kind_of(step).name


def has(step: Step, traits: Trait) -> bool:
    """Return whether a step's operation has any of these traits, as in `has(step, Trait.ADDS | Trait.SUBTRACTS)`."""
    return bool(TRAITS.get(step.op, 0) & traits.value)


class _Signature(NamedTuple):
    positional: list[str]
    starred: str | None
    required: set[str]
    defaults: Arguments  # of every name; None for a required one

    def bind(self, args: tuple[Any, ...], kwargs: Arguments) -> Arguments:
        rest = {self.starred: args[len(self.positional) :]} if self.starred else {}
        return self.defaults | dict(zip(self.positional, args, strict=False)) | rest | kwargs

    def takes(self, args: tuple[Any, ...], kwargs: Arguments) -> bool:
        """Whether each argument has a parameter, and each required parameter an argument. None is no argument."""
        unknown = (kwargs[name] for name in kwargs.keys() - self.defaults.keys() - _NO_BEARING)
        return (
            (self.starred is not None or len(args) <= len(self.positional))
            and self.required <= {*self.positional[: len(args)], *kwargs}
            and all(item is None for item in unknown)
        )


@cache
def _signature(parameters: str) -> _Signature:
    found = ast.parse(f"def f({parameters}): ...").body[0].args  # type: ignore[attr-defined]
    positional, starred = [each.arg for each in found.args], found.vararg and found.vararg.arg
    required = len(positional) - len(found.defaults)
    optional = [*positional[required:], *filter(None, [starred]), *(each.arg for each in found.kwonlyargs)]
    values = [*found.defaults, *(["()"] if starred else []), *found.kw_defaults]
    defaults = dict.fromkeys(positional) | dict(zip(optional, map(ast.literal_eval, values), strict=True))
    return _Signature(positional, starred, set(positional[:required]), defaults)


def _call(step: Step) -> tuple[list[_Signature], Arguments]:
    """Return the signatures of a step's operation, and its keyword arguments as the table spells them."""
    overloads = kind_of(step).signatures.get(step.op, "").split("|")
    if step.op == "where" and step.args and (not is_mask(step.args[0]) or "condition" in step.kwargs):
        overloads = ["input, condition, other"]  # x.where(condition, y)
    return list(map(_signature, overloads)), {_SPELLINGS.get(name, name): item for name, item in step.kwargs.items()}


def arguments(step: Step) -> Arguments:
    """An operation's arguments under torch's names for them, defaults included."""
    signatures, kwargs = _call(step)
    fitting = (signature for signature in signatures[:-1] if signature.takes(step.args, kwargs))
    return next(fitting, signatures[-1]).bind(step.args, kwargs)


def is_modelled(step: Step) -> bool:
    """Whether the table's entry accounts for every argument that the operation was given."""
    signatures, kwargs = _call(step)
    return any(signature.takes(step.args, kwargs) for signature in signatures)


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
    """Of products, linear layers, convolutions and fused attention."""
    rule = kind_of(step).cost
    uses = wiring(step) if rule else None
    try:
        return rule(step, arguments(step), uses) if rule and uses else 0
    except FAULTS:
        return 0
