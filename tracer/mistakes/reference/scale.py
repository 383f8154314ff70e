"""`scale`: the attention scores, or an embedding, differ by one factor."""

import math
from collections.abc import Iterator

from ... import ops
from ...compare import Comparison, Difference, Divergence, Layers, read
from ...compare.attention import layers_at
from ...compare.heads import Heads
from ...compare.measure import rms
from ...ops import Trait
from ...read.computation import factor_of
from ...read.rounding import FACTOR, FACTORS
from ..cause import Cause, Stage, causes


def against(comparison: Comparison) -> Iterator[Cause]:
    yield from causes("scale", Stage.SCALE, map(_scores, comparison.same_products or _faint(comparison)))
    yield from causes("scale", Stage.STEP, map(_factor, comparison.divergences()))


def _faint(comparison: Comparison) -> Iterator[Layers]:
    """Yield layers with other factors and other weights, though small values keep the results within tolerance."""
    runs = comparison.runs
    if not comparison.results_agree or runs.is_partial or runs.tolerance.is_set:
        return
    for ours, theirs in zip(runs.a.layers, runs.b.layers, strict=False):
        x, y = Heads(runs.a, ours), Heads(runs.b, theirs)
        if not math.isclose(x.factor, y.factor, rel_tol=FACTORS):
            layers = layers_at(runs.at(runs.a.origin(x.first.context), runs.b.origin(y.first.context)))
            if layers and layers.products_agree and not runs.usual.same_numbers(x.shares, y.shares):
                yield from (layers, layers.flipped())


def _scores(layers: Layers) -> Difference | None:
    this, other = layers.this, layers.other
    ratio = rms(this.scaled) / (rms(other.scaled) or math.nan)
    if not abs(ratio - 1) > max(FACTOR, layers.at.tolerance.floor):
        return None
    head_dim = this.first.head_dim
    usual = head_dim**-0.5
    if abs(math.log(abs(this.factor) / usual)) < abs(math.log(abs(other.factor) / usual)):
        return None  # the other run is further from the formula, so the story is told from its side
    ours, theirs = [heads.scalings[-1] if heads.scalings else heads.first.product for heads in (this, other)]
    width = this.factor**-2
    reason = "scale"
    if not math.isclose(this.factor / other.factor, ratio, rel_tol=0.02):
        reason = "scale-elsewhere"
    elif math.isclose(other.factor, usual, rel_tol=FACTORS):
        heads = max(this.first.heads, other.first.heads, len(this.parts), len(other.parts))
        known = {1: "scale-missing", head_dim * heads: "scale-width", head_dim**2: "scale-no-root"}
        reason = next((name for size, name in known.items() if math.isclose(width, size, rel_tol=FACTORS)), reason)
    facts = {"ratio": ratio, "head_dim": head_dim, "width": round(width), "mine": this.factor}
    return layers.at.between(ours, theirs, reason, theirs=other.factor, **facts)


def _factor(at: Divergence) -> Difference | None:
    """Find a run that multiplies by a number and then goes on as the other does: the √d after an embedding."""
    this, other = at.this, at.other
    mine, theirs = map(factor_of, at.steps)
    if mine is None or math.isclose(mine, theirs or 1, rel_tol=FACTOR) or not at.shares_an_operand():
        return None
    after, others = this.side.readers(this.step), other.side.readers(other.step) if theirs else [other.step]
    joins = any(ops.has(step, Trait.ADDS) or ops.kind(step) != "elementwise" for step in after)
    same_kind = set(map(ops.kind, after)) & set(map(ops.kind, others))
    if not (joins and same_kind if after else theirs or other.has_ended):
        return None
    partner = other.step if theirs else other.operands[0]
    if not read(this.step).any() and not read(partner).any():  # no factor changes zeros
        return None
    return at.between(this.step, partner, "factor" if theirs else "factor-missing", mine=mine, theirs=theirs)
