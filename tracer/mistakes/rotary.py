"""Rotary positions under which a score depends on more than the distance from the query to the key."""

import math
from collections.abc import Iterator

import numpy as np

from .. import ops
from ..core.step import Step
from ..core.trace import Trace
from ..graph import operands
from ..ops import Trait
from ..read.rounding import rounding
from ..read.sequences.changes import twin_of
from ..read.sequences.grid import Grid
from ..read.sequences.positions import spread, unequal_scores
from ..read.sequences.replay import summed_axes, values
from .case import Case
from .finding import Finding, Phrase, found, not_checked, passed

_CODE = "rotary"
_VISIBLE = 0.02  # of the largest value; a table of angles may be kept in half precision


def _turn(case: Case, operand: Step) -> Step | None:
    """Return the first step after the projection that multiplies queries or keys by a table of fixed numbers."""

    def is_table(side: Step) -> bool:
        return side not in case.tokens and side not in case.trained and side.size > math.prod(side.shape[-1:]) > 1

    products = (step for step in case.stream.carried(operand) if ops.has(step, Trait.MULTIPLIES))
    return min((x for x in products if any(map(is_table, operands(x)))), key=lambda step: step.index, default=None)


def _judge(case: Case, grid: Grid, turns: list[Step | None], equal: Trace) -> Finding | None:
    """Judge by a run with one token at every position, where only the rotation can tell two positions apart."""

    def varies(step: Step, lengths: bool = False) -> bool:
        if (twin := twin_of(step, equal)) is None:
            return True
        array = values(twin)
        if lengths:
            array = np.sqrt(np.square(array).sum(tuple(summed_axes(product, step)), keepdims=True))
        return not spread(case, step, case.tokens[step], array)[1] < tolerance

    product, sides = grid.attention.product, (grid.attention.queries, grid.attention.keys)
    tolerance, twin = max(_VISIBLE, 5 * rounding(product.dtype, depth=2)), twin_of(product, equal)
    layers = [layer for side in sides for layer in case.stream.layers_before(side)]
    if twin is None or not layers or any(map(varies, layers)):
        return not_checked(_CODE, "rotary")
    if not any(map(varies, sides)):
        return None
    if (example := unequal_scores(case, grid, values(twin), tolerance)) is None:
        return passed(_CODE)
    scores = Phrase("check.unequal-scores", **example)
    if turns[0] is None or turns[1] is None:
        return found(_CODE, "keys-unturned" if turns[0] else "queries-unturned", product, scores=scores)
    if any(varies(side, lengths=True) for side in sides):
        return found(_CODE, "no-rotation", turns[0], scores=scores)
    return found(_CODE, "other-angles", turns[0], scores=scores).as_remark("other-angles")


def alone(case: Case) -> Iterator[Finding]:
    for grid in (each for each in case.grids if each.is_self and case.axes[each].are_sound):
        turns = [_turn(case, side) for side in (grid.attention.queries, grid.attention.keys)]
        if any(turns) and (finding := _judge(case, grid, turns, case.with_equal_tokens)):
            yield finding
