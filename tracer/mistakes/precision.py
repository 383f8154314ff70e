"""`precision`: the runs compute in different types, and nothing else explains their difference."""

from collections.abc import Iterator

from ..compare import Comparison, Difference, Runs, agrees, compare
from ..compare.lockstep import is_recast
from .cause import Cause, Stage


def against(comparison: Comparison) -> Iterator[Cause]:
    runs = comparison.runs
    if comparison.first_pair and is_recast(*comparison.first_pair.steps, runs.usual):
        yield Cause(_first_retyped(runs), "precision", Stage.TYPES)
    elif runs.is_mixed and _is_only_coarser(comparison):
        yield Cause(_first_retyped(runs), "precision", Stage.ROUNDING)


def _is_only_coarser(comparison: Comparison) -> bool:
    runs = comparison.runs
    if not comparison.divergences():
        return comparison.results_agree and not runs.tolerance.is_set
    x, y = comparison.divergences()[0].steps
    allowed = runs.usual.grown.share(*runs.dtypes)
    near = all(pair.gap and pair.gap.relative <= allowed for pair in comparison.results.pairs)
    return near or (runs.names.get(x) is y and x.op == y.op)


def _first_retyped(runs: Runs) -> Difference:
    """Return the first operation that both runs have, each in its own type."""
    a, b = runs.a, runs.b
    firsts = [next((step for step in side.units if step.role == "op"), side.trace.steps[0]) for side in (a, b)]
    if runs.named:
        pairs = ((x, runs.named[x]) for x in a.units if x in runs.named)
    else:
        near = ((x.steps[0], y.steps[0]) for x in a.fingerprints for y in b.index.near(x, runs.usual))
        pairs = ((x, y) for x, y in near if agrees(compare(x, y, runs.usual)))
    x, y = next(((x, y) for x, y in pairs if x.dtype != y.dtype and x.role == y.role == "op"), firsts)
    return Difference(x, y, "precision", {"mine": x.dtype, "theirs": y.dtype})
