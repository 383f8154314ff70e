"""Two runs of one program. Every step has its counterpart, so the first that differs is the answer."""

from ..core.step import Step
from ..core.values import is_float
from .comparison import Comparison
from .measure import Tolerance
from .outputs import Results
from .pairs import Difference, Pair, agrees, compare
from .runs import TABLES, Runs


def in_lockstep(runs: Runs) -> Comparison | None:
    """Return the comparison step by step, if the runs allow one."""
    if not runs.in_lockstep:
        return None
    pairs = runs.pairs_by_name
    found = Comparison(runs, Results(runs, runs.tolerance), pairs, required=pairs)
    forward = [pair for pair in pairs if pair.step.phase == "forward" and pair.step.role not in TABLES]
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
