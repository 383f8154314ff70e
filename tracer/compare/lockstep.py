"""Two runs of one program. Every step has its counterpart, so the first that differs is the answer."""

from typing import Any

from ..core.step import Step
from ..core.values import is_float
from .comparison import Comparison
from .measure import Tolerance
from .outputs import Results
from .pairs import Difference, Pair, agrees, compare
from .runs import Runs

_TABLES = ("buffer", "constant")


def _settings(nested: Any) -> str:
    """Return arguments without their tensors, in a form that can be compared, NaN included."""
    if isinstance(nested, slice):
        return _settings((nested.start, nested.stop, nested.step))
    if isinstance(nested, dict):
        return _settings([item for item in nested.items() if item[0] not in ("device", "dtype")])
    if isinstance(nested, tuple | list):
        return f"({','.join(map(_settings, nested))})"
    return "tensor" if isinstance(nested, Step) else repr(nested)


def _written(step: Step) -> tuple[object, ...]:
    return step.op, step.source and step.source.text, _settings((step.args, step.kwargs))


def _is_one_program(runs: Runs) -> bool:
    """Return whether the same lines make the same operations with the same settings.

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


def in_lockstep(runs: Runs) -> Comparison | None:
    """Return the comparison step by step, if the runs are of one program or have too few values for a search."""
    if not runs.named or runs.pieces or not (runs.is_partial or _is_one_program(runs)):
        return None
    pairs = runs.pairs_by_name(any_layout=False)
    found = Comparison(runs, Results(runs, runs.tolerance), pairs, required=pairs)
    forward = [pair for pair in pairs if pair.step.phase == "forward" and pair.step.role not in _TABLES]
    differing = [pair.steps for pair in forward if pair.status == "different"]
    if runs.is_mixed:  # then every step differs, and a cause in what was given says more
        given = ((x, y) for x, y in differing if x.role in ("input", "parameter"))
        differing = [(x, y) for x, y in given if not is_recast(x, y, runs.usual)] or differing
    trained = _first_in_training(runs, pairs) if runs.trained else None
    if differing and not (trained and trained.a.phase != "forward" and trained.a.index < differing[0][0].index):
        x, y = differing[0]
        found.first_pair = runs.at(x, y)
        found.difference = Difference(x, y, "first-recorded" if runs.is_partial else "values", {"op": x.op})
    elif trained:
        found.training = trained
    else:
        found.difference = runs.failure()
    return found


def is_recast(x: Step, y: Step, tolerance: Tolerance) -> bool:
    """Return whether two steps differ only in the width of their floats, as far as the record shows."""
    if x.dtype == y.dtype or x.shape != y.shape or not (is_float(x.dtype) and is_float(y.dtype)):
        return False
    return not (x.stored and y.stored) or agrees(compare(x, y, tolerance))


def _first_in_training(runs: Runs, pairs: list[Pair]) -> Difference | None:
    """Mark the pairs whose gradients differ, and return the first difference. A backward pass starts at the end."""
    apart = [pair for pair in pairs if pair.status == "same" and pair.grad_gap and pair.grad_gap.cells]
    for pair in apart:
        pair.status = "different"
    last = next((pair for pair in reversed(apart) if pair.step.role == "op"), None)
    return Difference(*last.steps, "gradient") if last else runs.training[1]
