"""Naming the cause of a parting. A rule speaks only when the recorded values bear it out."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .. import ops
from ..core.step import Step, steps_in
from ..core.values import Array
from ..read.computation import drops, factor_of, kind
from ..read.norms import Norm
from .attention_causes import attention
from .by_value import Side
from .heads import read
from .layout_causes import marked, rearranged
from .measure import FILL
from .pairs import compare
from .parting import Branch, Parting
from .result import First
from .weight_causes import inputs, is_foreign, misplaced_weights, weights

Rule = Callable[[Parting], First | None]


def _is_masked_at_random(side: Side, step: Step) -> bool:
    return kind(step) in ("elementwise", "mask") and any(kind(each) == "random" for each in side.fixtures(step))


def dropout(parting: Parting) -> First | None:
    step, side = parting.this.step, parting.this.side
    by_hand = _is_masked_at_random(side, step)
    if not (drops(step) or by_hand):
        return None
    partner = parting.names.get(step, parting.other.step)
    if kind(step) == "attention":
        return parting.first(step, partner, "dropout", "dropout-fused")
    before = side.sources(step)
    if step.value is None or len(before) != 1 or before[0].value is None or before[0].shape != step.shape:
        return parting.first(step, partner, "dropout", "dropout-fused") if drops(step) else None
    zeroed = int(((read(step) == 0) & (read(before[0]) != 0)).sum())
    if by_hand and not zeroed:
        return None
    reason = "dropout-both" if drops(partner) or _is_masked_at_random(parting.other.side, partner) else "dropout"
    return parting.first(step, partner, "dropout", reason, count=f"{zeroed:,}", total=f"{step.size:,}")


def non_finite(parting: Parting) -> First | None:
    ours, theirs = parting.this.step.summary, parting.other.step.summary
    if ours is None or theirs is None or theirs.nan + theirs.posinf or not ours.nan + ours.posinf:
        return None
    count = f"{ours.nan + ours.posinf + ours.neginf:,}"
    return parting.first(parting.this.step, parting.other.step, "non-finite", "non-finite", count=count)


def softmax_axis(parting: Parting) -> First | None:
    """Of a softmax that is no part of attention."""
    x, y = parting.this.step, parting.other.step
    if x.op != y.op or kind(x) != "softmax" or ops.axes_over(x) == ops.axes_over(y):
        return None
    if not parting.tolerance.grown.agree(read(x.sources[0]), read(y.sources[0])):
        return None
    return parting.first(x, y, "softmax-axis", "softmax-axes", mine=ops.axes_over(x)[0], theirs=ops.axes_over(y)[0])


def _standardised(norm: Norm) -> Array:
    """The norm's input put through what we read its formula to be."""
    x = read(norm.input).astype(np.float64)
    centred = x - x.mean(norm.mean.axes, keepdims=True) if norm.mean else x
    variance = np.square(centred).sum(norm.spread.axes, keepdims=True) / (_pooled(norm)[-1] - bool(norm.unbiased))
    power = 0.5 if norm.rooted else 1
    return np.asarray(centred / (variance**power + norm.eps if norm.eps_outside else (variance + norm.eps) ** power))


def _pooled(norm: Norm) -> list[int]:
    return [math.prod(norm.input.shape[axis] for axis in pool.axes) for pool in norm.pools]


def _is_per_position(norm: Norm) -> list[bool]:
    last = len(norm.input.shape) - 1
    return [pool.axes == (last,) and norm.input.axes[last] in ("feature", None) for pool in norm.pools]


def _axes_of(norm: Norm, place: int) -> str:
    return ", ".join(norm.input.axes[axis] or str(axis) for axis in norm.pools[place].axes)


def norm(parting: Parting) -> First | None:
    ours, theirs = (branch.side.norms.get(branch.step) for branch in (parting.this, parting.other))
    if ours is None or theirs is None or not parting.equal(ours.input, theirs.input):
        return None
    with np.errstate(all="ignore"):
        x, y = _standardised(ours).astype(np.float32), _standardised(theirs).astype(np.float32)
        layout = compare(ours.input, theirs.input, parting.tolerance.grown).layout
        if parting.tolerance.agree(x, layout(y) if layout else y):
            return None
    first, mine, others = parting.first, _pooled(ours), _pooled(theirs)
    if ours.mean is None and theirs.mean is not None:
        return first(ours.spread.step, theirs.mean.step, "norm", "norm-mean")
    usual, flags = all(_is_per_position(theirs)), _is_per_position(ours)
    if (usual and not all(flags)) or (not usual and not all(flags) and mine[-1] > others[-1]):
        place = flags.index(False)
        step, partner = ours.pools[place].step, theirs.pools[min(place, len(others) - 1)].step
        axes = {"axes": _axes_of(ours, place), "their_axes": _axes_of(theirs, -1)}
        return first(step, partner, "norm", "norm-axes", mine=mine[place], theirs=others[-1], **axes)
    if (ours.mean is None) != (theirs.mean is None) or usual != all(flags) or mine[-1] != others[-1]:
        return None
    if ours.rooted != theirs.rooted:
        return None if ours.rooted else first(ours.steps[-1], theirs.steps[-1], "norm", "norm-root")
    if ours.unbiased and not theirs.unbiased:
        count = mine[-1]
        facts = {"count": count, "less": count - 1, "ratio": math.sqrt((count - 1) / count)}
        return first(ours.unbiased, theirs.spread.step, "norm", "norm-unbiased", **facts)
    if bool(ours.unbiased) == bool(theirs.unbiased) and (ours.eps_outside, ours.eps) > (theirs.eps_outside, theirs.eps):
        steps = ours.eps_step or ours.steps[-1], theirs.eps_step or theirs.steps[-1]
        reason = "norm-eps" if ours.eps_outside == theirs.eps_outside else "norm-eps-outside"
        return first(*steps, "norm", reason, mine=ours.eps, theirs=theirs.eps)
    return None


def running_norm(parting: Parting) -> First | None:
    this, other = parting.this, parting.other
    uses_stored = kind(this.step) == "norm" and not ops.axes_over(this.step)
    if uses_stored and other.step in other.side.norms and parting.shares_an_operand():
        return parting.first(this.step, other.step, "norm", "norm-running")
    return None


def _goes_on(branch: Branch) -> bool:
    """Whether a branch takes its operand straight to the next layer, or returns it."""
    return branch.side.is_layer(branch.step) or branch.step not in branch.suspects


def missing_norm(parting: Parting) -> First | None:
    found = parting.other.side.norms.get(parting.other.step)
    if found is None or not _goes_on(parting.this):
        return None
    if not any(parting.equal(found.input, operand) for operand in parting.this.operands):
        return None
    return parting.first(parting.this.step, found.steps[-1], "norm", "norm-missing")


def factor(parting: Parting) -> First | None:
    """One run multiplies by a number and then goes on as the other does: the √d after an embedding."""
    this, other = parting.this, parting.other
    mine, theirs = factor_of(this.step), factor_of(other.step)
    if mine is None or math.isclose(mine, theirs or 1, rel_tol=1e-4) or not parting.shares_an_operand():
        return None
    after = [kind(step) for step in this.side.readers(this.step)]
    others = [kind(step) for step in other.side.readers(other.step)] if theirs else [kind(other.step)]
    joins = [step for step in this.side.readers(this.step) if step.op == "add" or kind(step) != "elementwise"]
    goes_on_alike = joins and set(after) & set(others) if after else theirs or other.step not in other.suspects
    if not goes_on_alike:
        return None
    partner = other.step if theirs else other.operands[0]
    if not read(this.step).any() and not read(partner).any():  # no factor changes zeros
        return None
    reason = "factor" if theirs else "factor-missing"
    return parting.first(this.step, partner, "scale", reason, mine=mine, theirs=theirs)


def _positions(branch: Branch) -> Step | None:
    """The table that a branch's step adds. A bias is one row, and a mask holds fills."""
    step, side = branch.step, branch.side
    tables = [each for each in step.sources if each not in side.activations]
    if step.op != "add" or step not in branch.suspects or len(tables) != 1:
        return None
    table = tables[0]
    is_row_of_table = any(
        each.shape[-1:] == table.shape[-1:] and each.size > table.size for each in side.fixtures(step)
    )
    is_table = table.size > table.shape[-1] or is_row_of_table if table.shape else False
    is_bias = any(kind(each) == "product" for each in branch.operands)
    return table if is_table and not is_bias and read(table).min() > FILL else None


def position(parting: Parting) -> First | None:
    this, other = parting.this, parting.other
    ours, theirs = _positions(this), _positions(other)
    if theirs is None or not parting.shares_an_operand():
        return None
    if ours is None:
        skips = _goes_on(this) or this.step in this.side.norms
        return parting.first(this.operands[0], other.step, "position", "position-missing") if skips else None
    learnt = [branch.side.weights(branch.step) for branch in (this, other)]
    if all(learnt) and any(is_foreign(weight, learnt[1]) for weight in learnt[0]):
        return None
    gap = compare(this.step, other.step, parting.tolerance.grown).gap
    if gap is not None and not gap.cells:
        return None
    rows = [table.size // table.shape[-1] for table in (ours, theirs)]
    names = [name for name, size in zip(this.step.axes[::-1], ours.shape[::-1], strict=False) if size > 1]
    by_sample = "batch" in names and "position" not in names
    if by_sample or rows[0] <= rows[1]:
        return parting.first(this.step, other.step, "position", "position-batch" if by_sample else "position")
    return None


def unused_positions(parting: Parting) -> First | None:
    """Both runs add positions, but one throws the sum away and goes on with the bare tokens."""
    this, other = parting.this, parting.other
    for total in other.operands if _goes_on(this) or this.step in this.side.norms else ():
        adding = Branch.at(other.side, other.letter, total)
        if _positions(adding) and replace(parting, other=adding).shares_an_operand():
            bare = this.operands[0]
            lost = (each for each in this.side.readers(bare) if each.op == "add" and not this.side.readers(each))
            return parting.first(next(lost, bare), total, "position", "position-missing")
    return None


def looked_up(parting: Parting) -> First | None:
    """Both look rows up in one table, with numbers that are not the tokens: so they are the positions."""
    steps = (parting.this.step, parting.other.step)
    if any(kind(step) != "embedding" for step in steps):
        return None
    ours, theirs = map(ops.arguments, steps)
    counted = any(each.op in ("arange", "cumsum") for each in parting.this.side.fixtures(steps[0]))
    if counted and parting.equal(ours["weight"], theirs["weight"]):
        return parting.first(*steps, "position", "position")
    return None


def read_by_token(parting: Parting) -> First | None:
    """One run looks the tokens up in the table that the other reads by position."""
    this, other = parting.this, parting.other
    if kind(this.step) != "embedding" or not _positions(other):
        return None
    if any(parting.equal(x, y) for x in this.side.weights(this.step) for y in other.side.weights(other.step)):
        return parting.first(this.step, other.step, "position", "position-tokens")
    return None


def function(parting: Parting) -> First | None:
    """Two activation functions, such as GELU and its tanh form, whose difference may be as small as rounding."""
    this, other = parting.this, parting.other
    for branch in (this, other):
        step, side = branch.step, branch.side
        if kind(step) != "elementwise" or len(branch.operands) != 1 or side.fixtures(step) or step in side.norms:
            return None
    before = compare(this.operands[0], other.operands[0], parting.tolerance).gap
    if before is None or before.cells or before.relative > parting.tolerance.floor / 20:
        return None
    return unexplained(parting)


def _settings(step: Step) -> str:
    given = {name: item for name, item in ops.arguments(step).items() if not name.startswith("_")}
    plain = [f"{name}={item!r}" for name, item in given.items() if item is not None and not any(steps_in(item))]
    return ", ".join(plain)


def _other_argument(parting: Parting) -> First | None:
    """Two steps of one operation read other tensors: a bias that one lacks, another mask, or operands in turn."""
    x, y = parting.this.step, parting.other.step
    theirs = ops.arguments(y)
    for name, item in ops.arguments(x).items():
        mine, others = list(steps_in(item)), list(steps_in(theirs.get(name)))
        facts = {"op": x.op, "argument": name, "mine": ", ".join(each.name for each in mine)}
        if mine and theirs.get(name) is None:
            if mine[0].role != "parameter":
                return parting.first(x, y, None, "argument-missing", **facts)
            if is_foreign(mine[0], []):  # a bias of 0 or a gain of 1 is as good as none
                return parting.first(x, y, "weights", "argument-missing", **facts)
        elif mine and others and not (len(mine) == len(others) and all(map(parting.equal, mine, others))):
            return parting.first(x, y, None, "argument", theirs=", ".join(each.name for each in others), **facts)
    return None


def _handed_over(branch: Branch) -> Step:
    """The argument through which a step's module got its operand: a step that is left out belongs on that line."""
    call = branch.step.call
    given = steps_in(call.arguments) if call and call.parent else ()
    return next((each for each in given if branch.side.origin(each) in branch.operands), branch.step)


def unexplained(parting: Parting) -> First:
    """No rule applies, so this says only what each run does."""
    if len(parting.this.operands) > len(parting.other.operands):
        parting = parting.flipped()
    this, other, first = parting.this, parting.other, parting.first
    steps = (this.step, other.step)
    ours, theirs = (", ".join(each.name for each in x.operands or x.step.sources) for x in (this, other))
    if this.step not in this.suspects and other.step not in other.suspects:
        return first(this.step.origin, other.step.origin, None, "results")
    for one in (parting, parting.flipped()):
        if one.this.step not in one.this.suspects:
            return one.first(one.this.step, one.other.step, None, "goes-on", op=one.other.step.op)
    if other.step.op == "add" and len(other.operands) == 2 > len(this.operands) and parting.shares_an_operand():
        return first(_handed_over(this), other.step, None, "sum", theirs=theirs, op=this.step.op, mine=ours)
    shared = all(any(parting.equal(x, y) for y in other.operands) for x in this.operands)
    if not shared or len(this.operands) != len(other.operands):
        return first(*steps, None, "operands", op=this.step.op, their_op=other.step.op, mine=ours, theirs=theirs)
    if this.step.op != other.step.op:
        return first(*steps, None, "operations", mine=this.step.op, theirs=other.step.op)
    if found := explain(parting, (_other_argument,)):
        return found
    if _settings(this.step) != _settings(other.step):
        return first(*steps, None, "settings", op=this.step.op, mine=_settings(this.step), theirs=_settings(other.step))
    given = zip(this.step.sources, other.step.sources, strict=False)
    moved = any(x.size == y.size and compare(x, y, parting.tolerance.grown).layout for x, y in given)
    return first(*steps, None, "layouts" if moved else "values", op=this.step.op)


# The order matters where several hold: the more particular comes first.
RULES: tuple[Rule, ...] = (
    inputs,
    dropout,
    attention,
    norm,
    rearranged,
    marked,
    factor,
    position,
    unused_positions,
    read_by_token,
    looked_up,
    missing_norm,
)
RULES += (running_norm, softmax_axis, weights, misplaced_weights, non_finite, function)
SURE_RULES: tuple[Rule, ...] = (inputs, attention, norm)  # these hold even where one run stopped halfway


def explain(parting: Parting, rules: tuple[Rule, ...]) -> First | None:
    for rule in rules:
        both_ways = (parting,) if rule in (attention, rearranged) else (parting, parting.flipped())
        if first := next(filter(None, map(rule, both_ways)), None):
            return first
    return None
