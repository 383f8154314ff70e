"""`position`: a position table, a rotation or a bias by distance differs or is missing."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ... import ops
from ...compare import Branch, Comparison, Difference, Divergence, Layers, read
from ...compare.attention import is_shuffled
from ...compare.weights import is_foreign
from ...core.step import Step
from ...ops import Trait
from ...read.masked import is_masked
from ..cause import Cause, Stage, causes


def against(comparison: Comparison) -> Iterator[Cause]:
    yield from causes("position", Stage.SPLIT, map(_rotated, comparison.other_products))
    yield from causes("position", Stage.BIAS, map(_by_distance, comparison.same_products))
    for rule in (_added, _missing, _read_by_token, _looked_up):
        yield from causes("position", Stage.POSITIONS, map(rule, comparison.divergences()))


def _rotated(layers: Layers) -> Difference | None:
    """Find rotary positions, which change each query and key but not its length."""
    pairs = layers.operands.values()
    if layers.same_numbers or any(layers.order(*(np.linalg.norm(x, axis=-1) for x in pair)) is None for pair in pairs):
        return None
    is_turned = any(x.shape == y.shape and is_shuffled(x, y) for x, y in pairs)
    return layers.at.between(*layers.at.steps, "rotated") if is_turned else None


def _by_distance(layers: Layers) -> Difference | None:
    """Find a bias that depends only on the distance from query to key, as ALiBi and T5's do."""
    if (bias := layers.bias) is None:
        return None
    along = np.abs(bias[:, 1:, 1:] - bias[:, :-1, :-1])
    return layers.at_bias("distance") if (along >= 0).any() and not (along > 1e-3).any() else None


def _table(branch: Branch) -> Step | None:
    """Return the position table that a branch's step adds. A bias is one row, and a mask holds fills."""
    step, side = branch.step, branch.side
    tables = [each for each in step.sources if each not in side.activations]
    if not ops.has(step, Trait.ADDS) or branch.has_ended or len(tables) != 1 or not tables[0].shape:
        return None
    table = tables[0]
    is_row = any(each.shape[-1:] == table.shape[-1:] and each.size > table.size for each in side.side_inputs(step))
    is_bias = "product" in map(ops.kind, branch.operands)
    return table if (table.size > table.shape[-1] or is_row) and not (is_bias or is_masked(read(table)).any()) else None


def _added(at: Divergence) -> Difference | None:
    """Find two runs that add different tables."""
    ours, theirs = _table(at.this), _table(at.other)
    if ours is None or theirs is None or not at.shares_an_operand() or at.equal(*at.steps):
        return None
    mine, others = (branch.side.weights(branch.step) for branch in (at.this, at.other))
    if others and any(is_foreign(weight, others) for weight in mine):
        return None
    names = [name for name, size in zip(at.this.step.axes[::-1], ours.shape[::-1], strict=False) if size > 1]
    if "batch" in names and "position" not in names:
        return at.between(*at.steps, "position-batch")
    return at.between(*at.steps, "position") if ours.size // ours.shape[-1] <= theirs.size // theirs.shape[-1] else None


def _missing(at: Divergence) -> Difference | None:
    """Find a run that goes on with the bare tokens: it adds no positions, or throws the sum away."""
    this, other = at.this, at.other
    if not (this.passes_on or this.step in this.side.norms):
        return None
    for adding in (other, *(Branch.at(other.side, total) for total in other.operands)):
        if _table(adding) and replace(at, other=adding).shares_an_operand():
            bare, readers = this.operands[0], this.side.readers
            lost = (each for each in readers(bare) if ops.has(each, Trait.ADDS) and not readers(each))
            return at.between(bare if adding is other else next(lost, bare), adding.step, "position-missing")
    return None


def _read_by_token(at: Divergence) -> Difference | None:
    """Find a run that looks the tokens up in the table that the other reads by position."""
    if ops.kind(at.this.step) != "embedding" or not _table(at.other):
        return None
    ours, theirs = (branch.side.weights(branch.step) for branch in (at.this, at.other))
    return at.between(*at.steps, "position-tokens") if any(at.equal(x, y) for x in ours for y in theirs) else None


def _looked_up(at: Divergence) -> Difference | None:
    """Find two runs that look rows up in one table, with numbers that were counted and so are positions."""
    if any(ops.kind(step) != "embedding" for step in at.steps):
        return None
    counted = any(ops.has(each, Trait.COUNTS) for each in at.this.side.side_inputs(at.this.step))
    ours, theirs = (ops.arguments(step)["weight"] for step in at.steps)
    return at.between(*at.steps, "position") if counted and at.equal(ours, theirs) else None
