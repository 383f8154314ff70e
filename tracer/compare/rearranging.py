"""Two runs that hold the same numbers in different places."""

from itertools import product

from .. import ops
from ..core.step import Step
from ..ops import Trait
from .by_value import Side
from .divergence import Divergence
from .layout import layouts
from .measure import is_unlike, read


def reshapes_to(side: Side, step: Step) -> list[Step]:
    """Return the reshapes among the moves that lead up to a step, the latest first."""
    return [move for move in side.moves_to(step) if ops.has(move, Trait.RESHAPES)]


def scrambler(side: Side, step: Step, last: bool = False) -> Step:
    """Return the reshape before a step that is marked as scrambling, or else the first or the last one."""
    reshapes = reshapes_to(side, step)
    marked = [move for move in reshapes if "scrambled" in move.marks]
    return marked[-1] if marked else reshapes[0 if last else -1] if reshapes else step


def rearranged(at: Divergence) -> tuple[Step, Step] | None:
    """Return a source of each branch, if the two hold the same numbers and no order of axes makes them agree."""
    if "convolution" in map(ops.kind, at.steps):  # its features are not the last axis
        return None
    for x, y in product(at.this.sources, at.other.sources):
        if x.size != y.size or x.shape[-1:] != y.shape[-1:]:
            continue
        # Rows may come in another order of axes, as sequence-first ones do, but each must stay whole.
        choices = [each for each in layouts(y.shape, x.shape) if each.order[-1:] == (len(each.order) - 1,)]
        is_moved = choices and all(is_unlike(read(x), layout(read(y))) for layout in choices)
        if is_moved and at.tolerance.grown.same_numbers(read(x), read(y)):
            return x, y
    return None
