"""Two pieces of code that differ. They are the same if their results are; if not, their values show where they part."""

import math
from typing import NamedTuple

from ..core.step import Step
from . import causes
from .attention_causes import attention
from .by_value import Matches, Side, pair_by_role
from .heads import Heads
from .measure import Tolerance
from .outputs import Results
from .pairs import agrees, compare
from .parting import Branch, Parting, branches, closest
from .result import First, Pair
from .runs import Runs
from .training import pair_training


class Found(NamedTuple):
    pairs: list[Pair]
    results: Results
    first: First | None = None
    unexplained: Parting | None = None


def search(runs: Runs, named: list[Pair]) -> Found:
    """`named` are the pairs that names gave."""
    found = _attempt(runs, named, runs.tolerance.grown if runs.pieces else runs.tolerance)
    if found.unexplained and not runs.tolerance.is_set:
        # It may be rounding that has grown, unless some layer's values are far apart on the way.
        grown = _attempt(runs, [], runs.tolerance.grown)
        suspects = found.unexplained.this.suspects | found.unexplained.other.suspects
        layers = pair_by_role(runs.a, runs.b, {*runs.a.units, *runs.b.units} - suspects, runs.tolerance.grown)
        if grown.first or grown.unexplained or all(map(agrees, layers)):
            found = grown
    pairs, results, first, parting = found
    if parting:
        first = runs.precision() if _is_only_coarser(runs, parting, results.pairs) else causes.unexplained(parting)
    first = first or runs.failure() or _faint_scale(runs)
    if not first and runs.is_mixed and not runs.tolerance.is_set:
        first = runs.precision()
    if runs.trained:
        trained, differing = pair_training(runs.a, runs.b, runs.named, runs.tolerance)
        pairs, first = pairs + trained, first or differing
    return Found(pairs, results, first)


def _attempt(runs: Runs, named: list[Pair], tolerance: Tolerance) -> Found:
    a, b = runs.a, runs.b
    failed = a.trace.failure or b.trace.failure
    results = Results(runs, tolerance)
    outputs, apart = results.pairs, results.apart
    if runs.named and not apart and not failed:
        return Found(outputs, results)
    matches = Matches(a, b, named, tolerance)
    # Two results that differ are no match for each other, even if one happens to be the other's transpose.
    origins = {(pair.a.origin, pair.b.origin) for pair in apart if pair.a and pair.b}
    chance = [(pair.a, pair.b) for pair in matches.pairs if pair.a and pair.b and (pair.a, pair.b) in origins]
    pairs = [pair for pair in matches.pairs if (pair.a, pair.b) not in chance] + outputs
    pairs += [compare(x, y, tolerance, any_layout=False) for x, y in chance]
    pairs += [] if runs.named else pair_by_role(a, b, matches.steps, tolerance)
    ours, theirs = [pair.a for pair in apart if pair.a], [pair.b for pair in apart if pair.b]
    if not failed and (first := results.reordered()):
        return Found(pairs, results, first)
    if runs.is_partial:
        return Found(pairs, results, First(ours[0], theirs[0], None, "first-recorded") if apart else None)
    if failed:
        ours, theirs = _loose_ends(a), _loose_ends(b)
    if not (ours and theirs):
        return Found(pairs, results)
    matched = matches.steps - {step for steps in chance for step in steps}
    parting = closest(branches(a, "A", ours, matched), branches(b, "B", theirs, matched), runs.usual, runs.names)
    if failed:  # a run that stops halfway has suspects that are merely unfinished
        return Found(pairs, results, causes.explain(parting, causes.SURE_RULES))
    first = causes.explain(parting, causes.RULES)
    return Found(pairs, results, first, None if first else parting)


def _faint_scale(runs: Runs) -> First | None:
    """With small weights, a missing √head_dim changes the attention but moves the result by less than the tolerance."""
    if runs.is_partial or runs.tolerance.is_set:
        return None
    for ours, theirs in zip(runs.a.layers, runs.b.layers, strict=False):
        x, y = Heads(runs.a, ours), Heads(runs.b, theirs)
        if not math.isclose(x.factor, y.factor, rel_tol=1e-3):
            this = Branch.at(runs.a, "A", runs.a.origin(ours[0].context))
            other = Branch.at(runs.b, "B", runs.b.origin(theirs[0].context))
            first = attention(Parting(this, other, runs.usual, runs.names))
            if first and first.code == "scale" and not runs.usual.same_numbers(x.shares, y.shares):
                return first
    return None


def _loose_ends(side: Side) -> list[Step]:
    return [unit for unit in side.units if not side.readers(unit)]


def _is_only_coarser(runs: Runs, parting: Parting, outputs: list[Pair]) -> bool:
    x, y = parting.this.step, parting.other.step
    near = all(pair.gap and pair.gap.relative <= runs.usual.grown.share(*runs.dtypes) for pair in outputs)
    return runs.is_mixed and (near or (runs.names.get(x) is y and x.op == y.op))
