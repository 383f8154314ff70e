"""Against a reference: one run has an activation function between two layers, and the other has nothing there."""

from collections.abc import Iterator

from ..compare import Comparison, Difference, Divergence
from ..read.curves import is_projection
from .cause import Cause, Stage, causes


def against(comparison: Comparison) -> Iterator[Cause]:
    yield from causes("no-activation", Stage.STEP, map(_left_out, comparison.divergences()))


def _left_out(at: Divergence) -> Difference | None:
    this, curve = at.this, at.other.curve
    if curve is None or this.has_ended or not this.side.is_layer(this.step):
        return None
    if not any(is_projection(this.side, each) and at.equal(each, curve.input) for each in this.operands):
        return None
    x, y = curve.points
    return at.between(this.step, curve.output, "no-activation", name=curve.name, x=x.min(), y=y[x.argmin()])
