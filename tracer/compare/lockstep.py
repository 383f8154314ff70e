"""Two runs of one program. Every step has its twin, so the first that differs is the answer."""

from typing import Any

from ..core.step import Step
from ..core.values import is_float
from . import causes
from .measure import Tolerance
from .pairs import agrees, compare
from .parting import Branch, Parting
from .result import First, Pair
from .runs import Runs
from .training import pair_training

_TABLES = ("buffer", "constant")


def _settings(nested: Any) -> str:
    """Arguments without their tensors, in a form that can be compared, NaN included."""
    if isinstance(nested, slice):
        return _settings((nested.start, nested.stop, nested.step))
    if isinstance(nested, dict):
        return _settings([item for item in nested.items() if item[0] not in ("device", "dtype")])
    if isinstance(nested, tuple | list):
        return f"({','.join(map(_settings, nested))})"
    return "tensor" if isinstance(nested, Step) else repr(nested)


def _written(step: Step) -> tuple[object, ...]:
    return step.op, step.source and step.source.text, _settings((step.args, step.kwargs))


def is_one_program(runs: Runs) -> bool:
    """The same lines, making the same operations with the same settings.

    A buffer counts as a part of the code: it may be longer, or hold -1e9 for -inf, and do the same.
    """
    named = runs.named
    ours, theirs = (
        [step for step in side.trace.nodes if step.role == "op" and (step.call or runs.trained)]
        for side in (runs.a, runs.b)
    )
    if len(ours) != len(theirs) or any(named.get(x) is not y for x, y in zip(ours, theirs, strict=True)):
        return False
    if any(_written(x) != _written(y) for x, y in zip(ours, theirs, strict=True)):
        return False
    tables = (compare(x, y, runs.usual) for x, y in named.items() if x.role in _TABLES and not x.sources)
    return all(pair.status == "not-compared" or agrees(pair) for pair in tables)


def first_step(runs: Runs, pairs: list[Pair]) -> First | None:
    differing = [
        pair
        for pair in pairs
        if pair.status == "different" and pair.step.phase == "forward" and pair.step.role not in _TABLES
    ]
    if runs.is_mixed:  # then every step differs, and a cause in what was given says more
        given = (pair for pair in differing if pair.step.role in ("input", "parameter"))
        differing = [pair for pair in given if not _is_recast(pair, runs.usual)] or differing
    trained = _first_in_training(runs, pairs) if runs.trained else None
    if not differing or (trained and trained.a.phase != "forward" and trained.a.index < differing[0].step.index):
        return trained
    return _explained(runs, differing[0])


def _is_recast(pair: Pair, tolerance: Tolerance) -> bool:
    """Whether two steps differ only in the width of their floats, as far as the record shows."""
    x, y = pair.a, pair.b
    assert x and y
    if x.dtype == y.dtype or x.shape != y.shape or not (is_float(x.dtype) and is_float(y.dtype)):
        return False
    return pair.gap is None or agrees(compare(x, y, tolerance))


def _explained(runs: Runs, pair: Pair) -> First:
    x, y = pair.a, pair.b
    assert x and y
    if _is_recast(pair, runs.usual):
        return runs.precision()
    is_handed_on = x.role == "output" or (x.role == "argument" and x.call not in runs.a.calls)
    if x.origin in runs.a.inputs and not is_handed_on:
        return First(x, y, "input", "input")
    if x.role == "parameter":
        reader = next((step for step in runs.a.units if step in runs.named and x in runs.a.weights(step)), x)
        return First(reader, runs.named[reader], "weights", "weight", {"name": x.name}, pair)
    this, other = Branch.at(runs.a, "A", x), Branch.at(runs.b, "B", y)
    first = causes.explain(Parting(this, other, runs.usual, runs.names), (causes.dropout,))
    return first or First(x, y, None, "first-recorded" if runs.is_partial else "values", {"op": x.op})


def _first_in_training(runs: Runs, pairs: list[Pair]) -> First | None:
    """The backward pass runs from the last step to the first, and the update follows it."""
    apart = [pair for pair in pairs if pair.status == "same" and pair.grad_gap and pair.grad_gap.cells]
    for pair in apart:
        pair.status = "different"
    last = next((pair for pair in reversed(apart) if pair.step.role == "op"), None)
    if last and last.a and last.b:
        return First(last.a, last.b, None, "gradient")
    return pair_training(runs.a, runs.b, runs.named, runs.tolerance)[1]
