"""`diff`: one comparison for two runs of one model and for two implementations of it."""

import math
from collections.abc import Hashable
from dataclasses import replace

from ..core.trace import Trace
from ..errors import BadInput
from .decoding import other_tokens
from .lockstep import first_step, is_one_program
from .outputs import Results
from .pairs import compare, in_order_of_execution
from .result import Diff, First, Pair
from .runs import Runs
from .search import search
from .training import compare_gradients


def diff(a: Trace, b: Trace, rtol: float | None = None, atol: float | None = None) -> Diff:
    """Whether two runs compute the same, and if not, where they part and why.

    Two values agree if |a - b| ≤ atol + rtol × max(|a|, |b|). With neither given, the tolerance suits their types.
    """
    for name, trace in (("a", a), ("b", b)):
        if not isinstance(trace, Trace):
            given = type(trace).__name__
            raise BadInput(f"{name}: this is a {given}, not a trace. Get one from tracer.trace or tracer.load.")
    for name, bound in (("rtol", rtol), ("atol", atol)):
        if bound is not None and not (isinstance(bound, int | float) and 0 <= bound < math.inf):
            raise BadInput(f"{name}: {bound!r} is not a tolerance. Give a number that is 0 or more, such as 1e-4.")
    runs = Runs(a, b, rtol, atol)
    pairs, first, results, deciding = _compared(runs)
    if first is None or first.code == "precision":
        first = results.first or results.reordered() or first
    if first and not (a.failure or b.failure):
        first = _in_pieces(runs, first, results) or first
    first = other_tokens(runs.a, runs.b, first) or first
    doubt = None if first else _doubt(results, deciding)
    if first:
        known = next((pair for pair in pairs if (pair.a, pair.b) == (first.a, first.b)), None)
        first.pair = known or compare(first.a, first.b, runs.tolerance)
        pairs += [] if known else [first.pair]
    paired = {step for pair in pairs for step in (pair.a, pair.b)}
    ours, theirs = (side.trace.steps if runs.named else side.units for side in (runs.a, runs.b))
    pairs += [Pair(step, None, "only-a") for step in ours if step not in paired]
    pairs += [Pair(None, step, "only-b") for step in theirs if step not in paired]
    gap = max(results.gaps, key=lambda gap: (gap.cells > 0, gap.largest), default=None)
    not_compared = list(dict.fromkeys(results.unread + results.left_out))
    return Diff(a, b, first, in_order_of_execution(pairs), "name" if runs.named else "value", gap, not_compared, doubt)


def _doubt(results: Results, steps: list[Pair]) -> str | None:
    """Return why runs in which no difference was found still cannot be called the same."""
    if any(pair.status == "not-compared" for pair in steps + results.pairs) or not (steps or results.compared):
        return "unknown"
    if results.unread:
        return "unread"
    return "coarse" if any(map(results.tolerance.could_hide_a_mistake, results.gaps)) else None


def _in_pieces(runs: Runs, first: First, results: Results) -> First | None:
    """Steps on a piece of the input match none on the whole of it, so they show no cause. Return the result instead."""
    if not (runs.pieces and results.apart) or first.code in ("weights", "dropout"):
        return None
    if first.code == "input" and runs.pieces.inputs.isdisjoint((first.a.origin, first.b.origin)):
        return None
    this, x, y = runs.pieces.letter, results.apart[0].a, results.apart[0].b
    assert x and y
    return First(x, y, None, "pieces", {"this": this, "other": "AB"[this == "A"], "count": len(runs.pieces.calls)})


def _compared(runs: Runs) -> tuple[list[Pair], First | None, Results, list[Pair]]:
    """The pairs, the first difference, the results, and the other pairs that must have been compared."""
    in_lockstep = bool(runs.named) and not runs.pieces and (runs.is_partial or is_one_program(runs))
    named = _pairs_by_name(runs, any_layout=not in_lockstep)
    if in_lockstep:
        first = first_step(runs, named) or runs.failure()
        results = Results(runs, runs.tolerance)
        if first.reason != "values" if first else not results.apart:  # the search explains the rest, or excuses it
            return named, first, results, named
    found = search(runs, named)
    taken = {step for pair in named for step in (pair.a, pair.b)}
    pairs = named + [pair for pair in found.pairs if taken.isdisjoint((pair.a, pair.b))]
    return pairs, found.first, found.results, [pair for pair in found.pairs if pair.step.phase != "forward"]


def _pairs_by_name(runs: Runs, any_layout: bool) -> list[Pair]:
    """One value often stands under several names, and is compared once."""
    pairs, made = [], dict[Hashable, Pair]()
    for x in runs.a.trace.nodes:
        if y := runs.named.get(x):
            values = (x.stored or x, y.stored or y, x.stored_grad, y.stored_grad)
            if values not in made:
                made[values] = compare(x, y, runs.tolerance, any_layout)
                compare_gradients(made[values], runs.tolerance)
            pairs.append(replace(made[values], a=x, b=y))
    return pairs
