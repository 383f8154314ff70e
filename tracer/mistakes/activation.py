"""Against a reference: another activation function, or the gate on the other branch."""

from collections.abc import Iterator

import numpy as np

from .. import ops
from ..compare import Comparison, Difference, Divergence, Side, agrees, compare
from ..core.step import Step
from ..ops import Trait
from ..read.curves import Curve
from .cause import Cause, Stage, causes


def against(comparison: Comparison) -> Iterator[Cause]:
    yield from causes("activation", Stage.STEP, map(_gate, comparison.divergences()))
    yield from causes("activation", Stage.FUNCTION, map(_other_function, comparison.divergences()))


def _other_function(at: Divergence) -> Difference | None:
    if (ours := at.this.curve) is None:
        return None
    for theirs in at.other.side.curves:
        is_other = ours.name != theirs.name and (ours.known_name or theirs.known_name)
        if is_other and agrees(compare(ours.input, theirs.input, at.tolerance)):
            if agrees(compare(ours.output, theirs.output, at.tolerance)):
                return None
            (x, y), (their_x, their_y) = ours.points, theirs.points
            nearest = np.abs(x[:256, None] - their_x).argmin(1)  # the layouts may differ
            cell = np.abs(y[:256] - their_y[nearest]).argmax()
            numbers = {"x": x[cell], "y": y[cell], "their_y": their_y[nearest[cell]]}
            return at.between(ours.output, theirs.output, "activation", mine=ours.name, theirs=theirs.name, **numbers)
    return None


def _partner(side: Side, unit: Step) -> Step | None:
    """Return the other branch of a gated layer: what this unit is multiplied by."""
    products = (side.operands(each) for each in side.readers(unit) if ops.has(each, Trait.MULTIPLIES))
    return next((each for pair in products for each in pair if each is not unit and each.size == unit.size), None)


def _branches(side: Side, curve: Curve) -> list[Step]:
    partner = _partner(side, curve.output)
    return [curve.input, partner] if partner else []


def _gate(at: Divergence) -> Difference | None:
    """Find two runs that multiply the same two branches, and do not put the activation on the same one."""
    curve, other = at.this.curve, at.other.side
    if curve is None or not (ours := _branches(at.this.side, curve)) or at.equal(*ours):
        return None
    facts = {"name": curve.name, "gate": ours[0].name, "plain": ours[1].name}
    for each in other.curves:
        if (theirs := _branches(other, each)) and all(map(at.equal, ours, theirs[::-1])):
            return at.between(curve.output, each.output, "gate", **facts)
    bare = at.other.operands
    if ops.has(at.other.step, Trait.MULTIPLIES) and len(bare) == 2 and not at.other.has_ended:
        is_same = all(any(at.equal(x, y) for y in bare) for x in ours)
        return at.between(curve.output, at.other.step, "gate-missing", **facts) if is_same else None
    return None
