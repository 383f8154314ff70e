"""Two pieces of code that differ. They are the same if their results are; if not, their values show where they part."""

from ..core.step import Step
from .by_value import Matches, Side, pair_by_role
from .comparison import Comparison
from .divergence import Divergence, branches, closest
from .measure import Tolerance
from .outputs import Results
from .pairs import Difference, Pair, agrees, compare
from .runs import Runs


def search(runs: Runs, grown: bool = False) -> Comparison:
    """Return the comparison by values. With `grown`, it allows for rounding that has grown through a deep model."""
    tolerance = runs.tolerance.grown if grown or runs.pieces else runs.tolerance
    results = Results(runs, tolerance)
    pairs, divergence = results.pairs, None
    if results.apart or runs.failed or not runs.named:
        pairs, matched = _pair_by_value(results, [] if grown else runs.pairs_by_name)
        divergence = None if runs.is_partial else _divergence(results, matched)
    difference = runs.failure() or results.reordered()
    if runs.is_partial and (apart := results.apart) and (runs.failed or not difference):
        difference = Difference(*apart[0].steps, "first-recorded")
    if difference and not runs.failed:
        divergence = None
    named, (trained, training) = runs.pairs_by_name, runs.training
    taken = {step for pair in named for step in pair.steps}
    required = [pair for pair in pairs + trained if pair.step.phase != "forward"]
    pairs = named + [pair for pair in pairs + trained if taken.isdisjoint(pair.steps)]
    agree = not (divergence or difference)
    return Comparison(runs, results, pairs, required, difference, training, divergence=divergence, results_agree=agree)


def _pair_by_value(results: Results, known: list[Pair]) -> tuple[list[Pair], set[Step]]:
    """Return the pairs, and the units whose values both runs have."""
    runs, tolerance = results.runs, results.tolerance
    matches = Matches(runs.a, runs.b, known, tolerance)
    # Two results that differ are no match for each other, even if one happens to be the other's transpose.
    origins = {(x.origin, y.origin) for x, y in (pair.steps for pair in results.apart)}
    chance = [pair.steps for pair in matches.pairs if pair.steps in origins]
    pairs = [pair for pair in matches.pairs if pair.steps not in origins] + results.pairs
    pairs += [compare(x, y, tolerance, any_layout=False) for x, y in chance]
    pairs += [] if runs.named else pair_by_role(runs.a, runs.b, matches.steps, tolerance)
    return pairs, matches.steps.difference(*chance)


def _divergence(results: Results, matched: set[Step]) -> Divergence | None:
    runs = results.runs
    ours, theirs = ([pair.steps[number] for pair in results.apart] for number in (0, 1))
    if runs.failed:
        ours, theirs = _loose_ends(runs.a), _loose_ends(runs.b)
    if not (ours and theirs):
        return None
    return closest(branches(runs.a, ours, matched), branches(runs.b, theirs, matched), runs.usual, runs.names)


def _loose_ends(side: Side) -> list[Step]:
    return [unit for unit in side.units if not side.readers(unit)]


def layers_agree(at: Divergence, tolerance: Tolerance) -> bool:
    """Return whether the layers that follow a divergence have the same values in both runs."""
    a, b = at.this.side, at.other.side
    matched = {*a.units, *b.units} - at.this.unmatched - at.other.unmatched
    return all(map(agrees, pair_by_role(a, b, matched, tolerance)))
