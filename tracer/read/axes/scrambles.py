"""Reshapes that stand where a transpose was needed.

Many correct reshapes cut across axes (windows, stacked frames, the skew of relative attention), so cutting across
is not enough. Each rule here asks for the evidence of one mistake.
"""

import math
from collections import Counter
from collections.abc import Iterator

from ... import ops
from ...core.step import Step
from ...core.values import is_float
from ...ops import Trait
from .candidates import Candidate, Side
from .factors import FEATURES, SEQUENCE, Factor, Layout, factors_of
from .flow import Flow

_FAMILIES = {"batch": "batch", "position": "position", "head": "feature"} | dict.fromkeys(FEATURES, "feature")


def _family(factor: Factor) -> str | None:
    """Return whether a factor counts samples, positions or features. A part counts what its whole does."""
    while factor.whole and factor.whole.name:
        factor = factor.whole
    return None if factor.mixed else _FAMILIES.get(factor.name or "")


def _features_as_positions(flow: Flow, side: Side) -> Iterator[Step]:
    """Yield the reshapes after which attention runs along a part of the very features that it compares."""
    roots = {factor.root for factor in side.inner[-1:]}
    # Samples and the real positions are both still there, so this part was not meant to be the positions.
    crowded = sum(factor.root not in roots for factor in factors_of(flow.layouts[side.step])) > 1
    for factor in flow.layouts[side.step][side.axis]:
        is_part = crowded and factor.whole and factor.size > 1 and factor.root in roots
        if is_part or (factor.mixed and any(source.root in roots for source in factor.made_of)):
            yield factor.maker


def _mixes_unlike_axes(step: Step, source: Step, layout: Layout) -> bool:
    """Return whether a reshape spreads samples, positions or features over sizes that do not divide them."""
    if len(step.shape) < len(source.shape) and set(step.shape[:-1]).isdisjoint(source.shape[-2:-1] + source.shape[:1]):
        return False  # plain blocks of numbers, as in view(-1, 64): no axis is meant to be what it was
    mixed = next((f for f in factors_of(layout) if f.mixed and f.made_of and f.maker is step), None)
    if mixed is None or mixed.made_of[-1].scores or ops.has(mixed.made_of[-1].maker, Trait.PADS | Trait.CONCATENATES):
        return False  # a table of relative positions is padded and then skewed on purpose
    return len(set(map(_family, mixed.made_of)) - {None}) > 1


def _splits_both(step: Step, layout: Layout) -> bool:
    """Return whether one axis holds a part of the positions and a part of the features."""
    for axis in layout:
        pieces = {_family(factor) for factor in axis if factor.whole and factor.maker is step and factor.size > 1}
        if {"position", "feature"} <= pieces:
            return True
    return False


def _heads(factors: list[Factor]) -> list[Factor]:
    """Return the heads among the factors. Samples that a mistake has paired with heads bear that name too."""
    named = [factor for factor in factors if factor.name == "head"]
    return [factor for factor in named if factor.may_be_head] or named


def _merges_without_heads(before: Layout, after: Layout, samples: set[Factor]) -> bool:
    """Return whether the last axis is as wide as all heads together, but holds positions or samples in their place.

    `samples` has the roots of all that attention runs along or keeps apart, other than features.
    """
    factors = factors_of(before)
    heads = _heads(factors)
    width = math.prod(factor.size for factor in factors if factor in heads or factor is factors[-1])
    last = after[-1] if after else ()
    # Neighbouring tokens that are stacked within each head leave the rest of the positions an axis of their own.
    stacked = (
        len(before) == len(after) > 1 and last[0].whole and [factor.whole for factor in after[-2]] == [last[0].whole]
    )
    foreign = samples - {head.root for head in heads}
    return (
        len(last) > 1
        and not (stacked and _family(last[0]) == "position")
        and last[-1].name in FEATURES
        and math.prod(factor.size for factor in last) == width
        and any(f.size > 1 and (_family(f) in SEQUENCE or f.root in foreign) for f in last[:-1])
        and any(f.size > 1 and (f in heads or f.whole in heads) for f in factors_of(after[:-1]))
    )


def _cut_for_a_transpose(step: Step, before: Layout, after: Layout) -> list[Factor]:
    """Return the pieces that a reshape cuts samples or positions into, if a transpose would give the same shape."""
    factors = factors_of(before)
    plain = [f for f in factors if f.size > 1 and not f.root.learned and f.root is not factors[-1].root]
    pieces = [factor for factor in factors_of(after) if factor.whole in plain and factor not in factors]
    crosses = any(sum(f.size > 1 for f in axis) > 1 and not set(axis).isdisjoint(pieces) for axis in after)
    return pieces if crosses and Counter(f.size for f in plain) <= Counter(step.shape[:-1]) else []


def _rival_splits(merge: Layout, attentions: list[Candidate]) -> list[Factor]:
    """Return the heads of Q, K and V if their merge takes as many samples in their place.

    Then the split may be the mistaken reshape just as well: it gave the axis that was meant for heads to the samples.
    """
    taken = {factor for factor in merge[-1][:-1] if factor.size > 1}
    for candidate in attentions:
        heads = [factor for side in candidate.sides for factor in _heads(side.outer) if factor.whole]
        shared = {factor for side in candidate.sides for factor in side.outer}
        if taken <= shared and not set(heads).isdisjoint(factors_of(merge)):
            return heads
    return []


def _meets_a_mask(flow: Flow, head: Factor) -> bool:
    """Return whether a mask or lengths that the model was given run along these heads, as if along samples."""
    beside = factors_of(flow.layouts[head.maker.sources[0]])
    return any(f.maker.role == "input" and not is_float(f.maker.dtype) and f not in beside for f in head.links)


def scrambling_steps(flow: Flow, attentions: list[Candidate]) -> tuple[set[Step], set[Step]]:
    """Return the reshapes that scramble, and those that may be to blame in their place."""
    found: set[Step] = set()
    doubted: set[Step] = set()
    for candidate in attentions:
        # Multi-query attention folds its heads into the queries on purpose, but never into the keys.
        among_keys = set(_features_as_positions(flow, candidate.key))
        if among_keys or len(flow.layouts[candidate.query.step][candidate.query.axis]) == 1:
            found.update(among_keys, _features_as_positions(flow, candidate.query))
        for weighted in candidate.sums:
            found.update(_features_as_positions(flow, weighted.values))
    sides = [side for candidate in attentions for side in (candidate.query, candidate.key)]
    samples = {f.root for side in sides for f in (*side.outer, *side.positions) if not f.may_be_head}
    for step, source in flow.reshapes:
        before, after = flow.layouts[source], flow.layouts[step]
        if _mixes_unlike_axes(step, source, after) or _splits_both(step, after):
            found.add(step)
        elif _merges_without_heads(before, after, samples):
            heads = _rival_splits(after, attentions)
            splits = {head.maker for head in heads}
            doubted |= splits
            blamed = not found.isdisjoint(splits) or any(_meets_a_mask(flow, head) for head in heads)
            found |= splits if blamed else {step}
        elif pieces := _cut_for_a_transpose(step, before, after):
            # Windows that happen to be as long as the batch have attention along the inner piece, or pool it away.
            along = [side.positions for side in sides if pieces[-1] in (*side.outer, *side.positions)]
            if pieces[-1:] in along:
                continue
            if any(piece in positions for positions in along for piece in pieces):
                found.add(step)
            elif any(f.name and f.whole and f.whole.name not in (None, f.name) for f in pieces):
                doubted.add(step)
    return found, doubted
