"""Against a reference: one run adds a sub-layer's input to its result, and the other adds nothing or something else."""

from collections.abc import Iterator

from .. import ops
from ..compare import Branch, Comparison, Difference, Divergence
from ..core.step import Call, Step, steps_in
from ..graph import ancestors, between, chain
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
    if not this.has_ended and (result := _result_in_block(at, theirs[0])):
        return at.between(result, at.other.step, "no-skip", skip=theirs[0].name)
    return described(at)


def _calls(step: Step) -> list[Call]:
    return chain(step.call, lambda call: call.parent) if step.call else []


def _result_in_block(at: Divergence, skip: Step) -> Step | None:
    """Return a pre-norm sub-layer's result where its block receives it. Its next reader may be in another block."""
    side, result = at.this.side, at.this.operands[0]
    norms = (side.norms[step] for step in reversed(ancestors([result])) if step in side.norms)
    if (norm := next((each for each in norms if at.equal(each.input, skip)), None)) is None:
        return None
    inner = (call for call in reversed(_calls(result)) if call not in _calls(norm.steps[0]))
    return next((each for call in inner for each in steps_in(call.output) if side.origin(each) is result), result)
