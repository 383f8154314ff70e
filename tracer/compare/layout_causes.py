"""Two runs hold the same numbers, but one has put them in the wrong places."""

from ..core.step import Step
from ..read.computation import kind
from .by_value import Side
from .heads import read
from .layout import layouts
from .measure import is_unlike
from .parting import Branch, Parting
from .result import First

_RESHAPES = ("view", "reshape", "view_as", "reshape_as", "flatten", "unflatten")


def scrambler(side: Side, step: Step, last: bool = False) -> Step:
    """Of the moves that lead up to a step: the one marked as scrambling, or else the first or last reshape."""
    reshapes = [move for move in side.moves_to(step) if move.op in _RESHAPES]
    marked = [move for move in reshapes if "scrambled" in move.marks]
    return marked[-1] if marked else reshapes[0 if last else -1] if reshapes else step


def _as_read(branch: Branch) -> list[Step]:
    """The operands in the layouts in which the step reads them. A result is read as it is."""
    step = branch.step
    return branch.side.sources(step) if step in branch.suspects else [step.origin]


def _is_merged(side: Side, step: Step) -> bool:
    """Whether a step holds the heads' results, side by side."""
    contexts = {side.origin(each.context) for each in side.attention}
    origin = side.origin(step)
    while origin not in contexts and kind(origin) == "movement" and side.operands(origin):
        origin = side.operands(origin)[-1]
    return origin in contexts


def _projected_merge(side: Side, step: Step) -> Step | None:
    """If a step holds attention's output projection, the last reshape of its rows, after that layer or before it."""
    layer = side.origin(step)
    merged = [each for each in side.sources(layer) if side.is_layer(layer) and _is_merged(side, each)]
    moves = (move for each in merged for move in (*side.moves_to(step), *side.moves_to(each)))
    return next((move for move in moves if move.op in _RESHAPES), None)


def _is_split(branch: Branch) -> bool:
    """Whether a branch is on its way from the projections into attention."""
    side, onward = branch.side, branch.onward()
    return not side.is_layer(branch.step) and any(each.product in onward for each in side.attention)


def rearranged(parting: Parting) -> First | None:
    this, other, tolerance = parting.this, parting.other, parting.tolerance.grown
    if "convolution" in (kind(this.step), kind(other.step)):  # its features are not the last axis
        return None
    for x in _as_read(this):
        for y in _as_read(other):
            if x.size != y.size or x.shape[-1:] != y.shape[-1:] or not tolerance.same_numbers(read(x), read(y)):
                continue
            # Rows may come in another order of axes, as sequence-first ones do, but each must stay whole.
            choices = [each for each in layouts(y.shape, x.shape) if each.order[-1:] == (len(each.order) - 1,)]
            if not choices or not all(is_unlike(read(x), layout(read(y))) for layout in choices):
                continue
            steps = scrambler(this.side, x, last=True), scrambler(other.side, y, last=True)
            if _is_merged(this.side, x) and _is_merged(other.side, y):
                return parting.first(*steps, "heads-scrambled", "merge")
            if (ours := _projected_merge(this.side, x)) and (theirs := _projected_merge(other.side, y)):
                return parting.first(ours, theirs, "heads-scrambled", "merge")
            code = "heads-scrambled" if _is_split(this) and _is_split(other) else None
            return parting.first(*steps, code, "rearranged")
    return None


def marked(parting: Parting) -> First | None:
    """From the same values, one run goes into or out of attention through a reshape that cuts across the axes."""
    this, other = parting.this, parting.other
    ours, theirs = ([move for x in _as_read(each) for move in each.side.moves_to(x)] for each in (this, other))
    found = next((move for move in ours if "scrambled" in move.marks), None)
    if found is None or any("scrambled" in move.marks for move in theirs):
        return None
    whole = this.side.moves_to(found)[-1]  # the other run may have cut its fused projection up already
    if not (parting.shares_an_operand() or any(parting.equal(whole, move) for move in theirs)):
        return None
    if not (_is_split(this) or _is_merged(this.side, found) or "head" in found.sources[0].axes):
        return None
    partner = next((move for move in theirs if move.op in _RESHAPES), other.step)
    return parting.first(found, partner, "heads-scrambled", "rearranged")
