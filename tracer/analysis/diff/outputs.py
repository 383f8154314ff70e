"""What two runs return: it settles whether two implementations compute the same."""

from ...core.step import Step, steps_in
from .by_value import Side
from .measure import Tolerance
from .pairs import agrees, compare
from .result import Pair


def pair_outputs(a: Side, b: Side, tolerance: Tolerance) -> list[Pair]:
    """Call by call if both runs made as many, or else the last of each. Then the losses, if both have them."""
    start = 0 if len(a.calls) == len(b.calls) else -1
    pairs = []
    for ours, theirs in zip(a.calls[start:], b.calls[start:], strict=False):
        pairs += _pair_members(a, b, list(steps_in(ours.output)), list(steps_in(theirs.output)), tolerance)
    losses = [_losses(side) for side in (a, b)]
    if len(losses[0]) == len(losses[1]):
        pairs += [compare(x, y, tolerance) for x, y in zip(*losses, strict=True)]
    return pairs


def _losses(side: Side) -> list[Step]:
    """The numbers, worked out after a call, from which a backward pass set out."""
    reached = [step for step in side.trace.steps if step.call is None and step.size == 1 and step.stored_grad]
    return [step for step in reached if not any(reader.stored_grad for reader in side.trace.consumers(step))]


def _pair_members(a: Side, b: Side, ours: list[Step], theirs: list[Step], tolerance: Tolerance) -> list[Pair]:
    """One model may return more than the other, as attention weights or a cache, and in another order."""
    if not (ours and theirs):
        return []
    if [step.shape for step in ours] == [step.shape for step in theirs]:
        in_order = [_compare(a, b, x, y, tolerance) for x, y in zip(ours, theirs, strict=True)]
        if len(in_order) == 1 or all(map(agrees, in_order)):
            return in_order
    pairs, left, right = [], [], list(theirs)
    for x in ours:
        tried = (_compare(a, b, x, y, tolerance) for y in [y for y in right if y.size == x.size][:4])
        if (pair := next(filter(agrees, tried), None)) and pair.b:
            pairs.append(pair)
            right.remove(pair.b)
        else:
            left.append(x)
    for x in left[:]:
        if y := next((y for y in right if y.size == x.size), None):
            pairs.append(_compare(a, b, x, y, tolerance))
            left.remove(x)
            right.remove(y)
    if ours[0] in left and theirs[0] in right:  # the main results, whatever their shapes
        pairs.append(_compare(a, b, ours[0], theirs[0], tolerance))
    return pairs


def _compare(a: Side, b: Side, x: Step, y: Step, tolerance: Tolerance) -> Pair:
    """Results of one shape that agree only when transposed are a mistake, unless the layouts account for it."""
    pair = compare(x, y, tolerance)
    if pair.layout is None or x.shape != y.shape:
        return pair
    renamed = x.axes != y.axes and set(x.axes) == set(y.axes) and None not in x.axes
    return pair if renamed or _inputs_are_transposed(a, b, tolerance) else compare(x, y, tolerance, any_layout=False)


def _inputs_are_transposed(a: Side, b: Side, tolerance: Tolerance) -> bool:
    pairs = (compare(x, y, tolerance) for x, y in zip(a.inputs, b.inputs, strict=False))
    return any(agrees(pair) and pair.layout and pair.layout.reorders for pair in pairs)
