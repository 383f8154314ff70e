"""`input`: the runs were given different inputs."""

from collections.abc import Iterator

from .. import ops
from ..compare import Branch, Comparison, Difference, Divergence, agrees, compare
from ..core.step import Step
from .cause import Cause, Stage, causes


def against(comparison: Comparison) -> Iterator[Cause]:
    yield from causes("input", Stage.INPUTS, map(_first_step, comparison.first_pairs[:1]))
    yield from causes("input", Stage.INPUTS, map(_unmatched, comparison.divergences(even_unfinished=True)))


def _first_step(at: Divergence) -> Difference | None:
    step, side = at.this.step, at.this.side
    is_handed_on = step.role == "output" or (step.role == "argument" and step.call not in side.calls)
    return at.between(*at.steps, "input") if step.origin in side.inputs and not is_handed_on else None


def _unmatched(at: Divergence) -> Difference | None:
    x, theirs = _input_of(at.this), at.other.side.inputs
    if x is None or any(at.equal(x, given) for given in theirs):
        return None
    y = at.names.get(x) or _input_of(at.other) or next(iter(theirs), None)
    return at.between(x, y, "input") if y and not agrees(compare(x, y, at.tolerance)) else None


def _input_of(branch: Branch) -> Step | None:
    """Return the input that a branch sets out from: real numbers as they are, or the ids that an embedding reads."""
    side, step = branch.side, branch.step
    looked_up = side.side_inputs(step) if ops.kind(step) == "embedding" else []
    return next((each for each in (step, *looked_up) if each in side.inputs), None)
