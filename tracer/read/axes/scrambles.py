"""Reshapes that stand where a transpose was needed.

Many correct reshapes cut across axes (windows, stacked frames, the skew of relative attention), so cutting across
is not enough. Each rule here asks for the evidence of one mistake.
"""

import math
from collections import Counter
from collections.abc import Iterator

from ...core.step import Step
from ...core.values import is_float
from .flow import Flow, Pairing, Side
from .rules import FEATURES, may_be_head
from .strands import Layout, Strand, strands_of

_FAMILIES = {"batch": "batch", "position": "position", "head": "feature"} | dict.fromkeys(FEATURES, "feature")


def _family(strand: Strand) -> str | None:
    """A piece belongs with what it was split from, whatever it was used for afterwards."""
    while strand.whole and strand.whole.name:
        strand = strand.whole
    return None if strand.torn else _FAMILIES.get(strand.name or "")


def _features_as_positions(flow: Flow, side: Side) -> Iterator[Step]:
    """Attention runs along an axis that holds a part of the very features that it compares."""
    roots = {strand.root for strand in side.inner[-1:]}
    # Samples and the real positions are both still there, so this part was not meant to be the positions.
    crowded = sum(strand.root not in roots for strand in strands_of(flow.layouts[side.step])) > 1
    for strand in flow.layouts[side.step][side.axis]:
        is_part = crowded and strand.whole and strand.size > 1 and strand.root in roots
        if is_part or (strand.torn and any(source.root in roots for source in strand.made_of)):
            yield strand.maker


def _tears_unlike_axes(step: Step, source: Step, layout: Layout) -> bool:
    if len(step.shape) < len(source.shape) and set(step.shape[:-1]).isdisjoint(source.shape[-2:-1] + source.shape[:1]):
        return False  # plain blocks of numbers, as in view(-1, 64): no axis is meant to be what it was
    torn = next(
        (strand for strand in strands_of(layout) if strand.torn and strand.made_of and strand.maker is step), None
    )
    if torn is None or any(last.pairing or last.maker.op in ("pad", "cat") for last in torn.made_of[-1:]):
        return False  # a table of relative positions is padded and then torn on purpose
    return len(set(map(_family, torn.made_of)) - {None}) > 1


def _splits_both(step: Step, layout: Layout) -> bool:
    """One axis holds a part of the positions and a part of the features."""
    for axis in layout:
        pieces = {_family(strand) for strand in axis if strand.whole and strand.maker is step and strand.size > 1}
        if {"position", "feature"} <= pieces:
            return True
    return False


def _heads(strands: list[Strand]) -> list[Strand]:
    """Return the heads among the strands. Samples that a mistake has paired with heads bear that name too."""
    named = [strand for strand in strands if strand.name == "head"]
    return [strand for strand in named if may_be_head(strand)] or named


def _merges_without_heads(before: Layout, after: Layout, samples: set[Strand]) -> bool:
    """The last axis is as wide as all heads together, but holds positions or samples where the heads belong.

    `samples` has the roots of all that attention runs along or keeps apart, other than features.
    """
    strands = strands_of(before)
    heads = _heads(strands)
    width = math.prod(strand.size for strand in strands if strand in heads or strand is strands[-1])
    last = after[-1] if after else ()
    # Neighbouring tokens that are stacked within each head leave the rest of the positions an axis of their own.
    stacked = (
        len(before) == len(after) > 1 and last[0].whole and [strand.whole for strand in after[-2]] == [last[0].whole]
    )
    foreign = samples - {head.root for head in heads}
    return (
        len(last) > 1
        and not (stacked and _family(last[0]) == "position")
        and last[-1].name in FEATURES
        and math.prod(strand.size for strand in last) == width
        and any(s.size > 1 and (_family(s) in ("position", "batch") or s.root in foreign) for s in last[:-1])
        and any(s.size > 1 and (s in heads or s.whole in heads) for s in strands_of(after[:-1]))
    )


def _cut_for_a_transpose(step: Step, before: Layout, after: Layout) -> list[Strand]:
    """Return the pieces that a reshape cuts samples or positions into, if a transpose would give the same shape."""
    strands = strands_of(before)
    plain = [s for s in strands if s.size > 1 and not s.root.learned and s.root is not strands[-1].root]
    pieces = [strand for strand in strands_of(after) if strand.whole in plain and strand not in strands]
    crosses = any(sum(s.size > 1 for s in axis) > 1 and not set(axis).isdisjoint(pieces) for axis in after)
    return pieces if crosses and Counter(s.size for s in plain) <= Counter(step.shape[:-1]) else []


def _rival_splits(merge: Layout, scores: list[Pairing]) -> list[Strand]:
    """Return the heads of Q, K and V if their merge takes as many samples in their place.

    Then the split may be the mistaken reshape just as well: it gave the axis that was meant for heads to the samples.
    """
    taken = {strand for strand in merge[-1][:-1] if strand.size > 1}
    for pairing in scores:
        sides = pairing.query, pairing.key, *(mixing.values for mixing in pairing.mixings)
        heads = [strand for side in sides for strand in _heads(side.outer) if strand.whole]
        shared = {strand for side in sides for strand in side.outer}
        if taken <= shared and not set(heads).isdisjoint(strands_of(merge)):
            return heads
    return []


def _meets_a_mask(flow: Flow, head: Strand) -> bool:
    """Whether a mask or the lengths that the model was given run along these heads, as they would along samples."""
    beside = strands_of(flow.layouts[head.maker.sources[0]])
    return any(s.maker.role == "input" and not is_float(s.maker.dtype) and s not in beside for s in head.links)


def scrambling_steps(flow: Flow, scores: list[Pairing]) -> tuple[set[Step], set[Step]]:
    """Return the reshapes that scramble, and those that may be to blame in their place."""
    found: set[Step] = set()
    doubted: set[Step] = set()
    for pairing in scores:
        # Multi-query attention folds its heads into the queries on purpose, but never into the keys.
        among_keys = set(_features_as_positions(flow, pairing.key))
        if among_keys or len(flow.layouts[pairing.query.step][pairing.query.axis]) == 1:
            found.update(among_keys, _features_as_positions(flow, pairing.query))
        for mixing in pairing.mixings:
            found.update(_features_as_positions(flow, mixing.values))
    sides = [side for pairing in scores for side in (pairing.query, pairing.key)]
    samples = {s.root for side in sides for s in (*side.outer, *side.positions) if not may_be_head(s)}
    for step, source in flow.reshapes:
        before, after = flow.layouts[source], flow.layouts[step]
        if _tears_unlike_axes(step, source, after) or _splits_both(step, after):
            found.add(step)
        elif _merges_without_heads(before, after, samples):
            heads = _rival_splits(after, scores)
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
            elif any(s.name and s.whole and s.whole.name not in (None, s.name) for s in pieces):
                doubted.add(step)
    return found, doubted
