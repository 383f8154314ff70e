"""Reshapes that stand where a transpose was needed.

Many correct reshapes cut across axes (windows, stacked frames, the skew of relative attention), so cutting across
is not enough. Each rule here asks for the evidence of one mistake.
"""

import math
from collections.abc import Iterator

from ..core.step import Step
from .axes_flow import Flow, Pairing, Side
from .axes_rules import FEATURES
from .axes_strands import Layout, Strand, strands_of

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


def _merges_without_heads(before: Layout, after: Layout) -> bool:
    """The last axis is as wide as all heads together, but holds positions or samples where the heads belong."""
    strands = strands_of(before)
    width = math.prod(strand.size for strand in strands if strand.name == "head" or strand is strands[-1])
    last = after[-1] if after else ()
    # Neighbouring tokens that are stacked within each head leave the rest of the positions an axis of their own.
    stacked = (
        len(before) == len(after) > 1 and last[0].whole and [strand.whole for strand in after[-2]] == [last[0].whole]
    )
    return (
        len(last) > 1
        and not (stacked and _family(last[0]) == "position")
        and last[-1].name in FEATURES
        and math.prod(strand.size for strand in last) == width
        and any(strand.size > 1 and _family(strand) in ("position", "batch") for strand in last)
        and any(strand.size > 1 and strand.name == "head" for strand in strands_of(after[:-1]))
    )


def scrambling_steps(flow: Flow, scores: list[Pairing]) -> set[Step]:
    found: set[Step] = set()
    for pairing in scores:
        # Multi-query attention folds its heads into the queries on purpose, but never into the keys.
        among_keys = set(_features_as_positions(flow, pairing.key))
        if among_keys or len(flow.layouts[pairing.query.step][pairing.query.axis]) == 1:
            found.update(among_keys, _features_as_positions(flow, pairing.query))
        for mixing in pairing.mixings:
            found.update(_features_as_positions(flow, mixing.values))
    for step, source in flow.reshapes:
        before, after = flow.layouts[source], flow.layouts[step]
        if _tears_unlike_axes(step, source, after) or _splits_both(step, after) or _merges_without_heads(before, after):
            found.add(step)
    return found
