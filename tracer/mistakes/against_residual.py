"""Against a reference: one run adds a sub-layer's input to its result, and the other adds nothing or something else."""

from collections.abc import Iterator

from .. import ops
from ..compare import Branch, Comparison, Difference, Divergence
from ..core.step import Step
from ..graph import between
from ..ops import Trait
from .cause import Cause, Stage, causes
from .unnamed import described


def against(comparison: Comparison) -> Iterator[Cause]:
    yield from causes("residual", Stage.STEP, map(_other_skip, comparison.divergences()))


def _skip_and_result(branch: Branch) -> tuple[Step, Step] | None:
    """Return the operands of a sum, if layers computed the second from the first."""
    if branch.has_ended or not ops.has(branch.step, Trait.ADDS) or len(branch.operands) != 2:
        return None
    skip, result = sorted(branch.operands, key=lambda step: step.index)
    return (skip, result) if any(map(branch.side.is_layer, between(skip, result))) else None


def _other_skip(at: Divergence) -> Difference | None:
    this, side, theirs = at.this, at.this.side, _skip_and_result(at.other)
    if theirs is None or not any(at.equal(each, theirs[1]) for each in this.operands):
        return None
    sums = [] if this.has_ended else [step for step in this.onward() if ops.has(step, Trait.ADDS)]
    if any(at.equal(each, theirs[0]) for step in sums for each in side.operands(step)):
        return None  # it has the path, and does something else to the result first
    if ours := _skip_and_result(this):
        return at.between(*at.steps, "skip", mine=ours[0].name, theirs=theirs[0].name)
    if len(this.operands) > 1:
        return None
    if this.step in sums and not side.side_inputs(this.step) and all(isinstance(x, Step) for x in this.step.args):
        return at.between(*at.steps, "doubled", mine=this.operands[0].name, theirs=theirs[0].name)
    return described(at)
