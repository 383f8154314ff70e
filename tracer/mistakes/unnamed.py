"""Differences that have no code. The evidence says only what each run does."""

from collections.abc import Iterator

from .. import ops
from ..compare import Branch, Comparison, Difference, Divergence, Layers, compare
from ..compare.rearranging import rearranged, scrambler
from ..core.step import Step, steps_in
from ..ops import Trait
from .cause import Cause, Stage, causes


def against(comparison: Comparison) -> Iterator[Cause]:
    yield from causes(None, Stage.OPERANDS, map(_operands, comparison.other_products[:1]))
    for layers in comparison.same_products:
        if layers.leaked.any():
            yield Cause(layers.at_masks("masks", layers.leaked), None, Stage.MASKED_ROWS)
        if layers.bias is not None:
            yield Cause(layers.at_bias("bias"), None, Stage.BIAS)
        if layers.row_sums is not None and (layers.this.shares < 0).any():
            yield Cause(layers.at_softmax("softmax-negative"), None, Stage.SOFTMAX)
    for at in comparison.divergences()[:1]:
        if found := rearranged(at):
            steps = scrambler(at.this.side, found[0], last=True), scrambler(at.other.side, found[1], last=True)
            yield Cause(at.between(*steps, "rearranged"), None, Stage.LAYOUT)
        yield Cause(described(at), None, Stage.FUNCTION if _are_functions(at) else Stage.UNEXPLAINED)


def _operands(layers: Layers) -> Difference | None:
    if layers.order(layers.this.scaled, layers.other.scaled.swapaxes(1, 2)) is not None:
        return layers.at.between(*layers.products, "swapped")
    mine, theirs = (array.shape[-1] for array in layers.operands["queries"])
    if layers.same_numbers and mine != theirs:
        return layers.at.between(*layers.splits("queries"), "head-count", mine=mine, theirs=theirs)
    return None


def _are_functions(at: Divergence) -> bool:
    """Return whether both runs apply an activation function to the very same values.

    The gap between two of those, such as GELU and its tanh form, may be as small as rounding.
    """
    for branch in (at.this, at.other):
        step, side = branch.step, branch.side
        if ops.kind(step) != "elementwise" or len(branch.operands) != 1 or side.side_inputs(step) or step in side.norms:
            return False
    before = compare(at.this.operands[0], at.other.operands[0], at.tolerance).gap
    return before is not None and not before.cells and before.relative <= at.tolerance.floor / 20


def _names(steps: list[Step]) -> str:
    return ", ".join(step.name for step in steps)


def described(at: Divergence) -> Difference:
    """Return what each run does where they part."""
    if len(at.this.operands) > len(at.other.operands):
        at = at.flipped()
    this, other, (x, y) = at.this, at.other, at.steps
    ours, theirs = (_names(branch.operands or [*branch.step.sources]) for branch in (this, other))
    if this.has_ended and other.has_ended:
        return at.between(x.origin, y.origin, "results")
    if this.has_ended or other.has_ended:
        at = at if this.has_ended else at.flipped()
        return at.between(*at.steps, "goes-on", op=at.other.step.op)
    if ops.has(y, Trait.ADDS) and len(other.operands) == 2 > len(this.operands) and at.shares_an_operand():
        return at.between(_handed_over(this), y, "sum", theirs=theirs, op=x.op, mine=ours)
    if not at.shares_all_operands():
        return at.between(x, y, "operands", op=x.op, their_op=y.op, mine=ours, theirs=theirs)
    if x.op != y.op:
        return at.between(x, y, "operations", mine=x.op, theirs=y.op)
    if found := _other_argument(at) or _other_argument(at.flipped()):
        return found
    if _settings(x) != _settings(y):
        return at.between(x, y, "settings", op=x.op, mine=_settings(x), theirs=_settings(y))
    given = zip(x.sources, y.sources, strict=False)
    moved = any(one.size == two.size and compare(one, two, at.tolerance.grown).layout for one, two in given)
    return at.between(x, y, "layouts" if moved else "values", op=x.op)


def _handed_over(branch: Branch) -> Step:
    """Return the argument through which a step's module got its operand: a step that is left out belongs there."""
    call = branch.step.call
    given = steps_in(call.arguments) if call and call.parent else ()
    return next((each for each in given if branch.side.origin(each) in branch.operands), branch.step)


def _other_argument(at: Divergence) -> Difference | None:
    """Find two steps of one operation that read other tensors, such as another mask or their operands in turn."""
    x, y = at.steps
    theirs = ops.arguments(y)
    for name, item in ops.arguments(x).items():
        mine, others = list(steps_in(item)), list(steps_in(theirs.get(name)))
        facts = {"op": x.op, "argument": name, "mine": _names(mine)}
        if mine and theirs.get(name) is None and mine[0].role != "parameter":
            return at.between(x, y, "argument-missing", **facts)
        if mine and others and not (len(mine) == len(others) and all(map(at.equal, mine, others))):
            return at.between(x, y, "argument", theirs=_names(others), **facts)
    return None


def _settings(step: Step) -> str:
    given = {name: item for name, item in ops.arguments(step).items() if not name.startswith("_")}
    plain = [f"{name}={item!r}" for name, item in given.items() if item is not None and not any(steps_in(item))]
    return ", ".join(plain)
