"""Against a reference: query heads that share key and value heads read other ones."""

from collections.abc import Iterator

import numpy as np

from .. import ops
from ..compare import Comparison, Difference, Layers
from ..compare.heads import Heads
from ..core.step import Step
from ..graph import ancestors
from .cause import Cause, Stage, causes


def against(comparison: Comparison) -> Iterator[Cause]:
    found = (_regrouped(layers, name) for layers in comparison.layers[:1] for name in ("keys", "values"))
    yield from causes("head-groups", Stage.GROUPS, found)


def _regrouped(layers: Layers, name: str) -> Difference | None:
    x, y = layers.this.for_each_head(name), layers.other.for_each_head(name)
    if x is None or y is None or x.shape != y.shape or not layers.operands:
        return None
    order, tolerance = layers.order(*layers.operands["queries"]), layers.at.tolerance.grown
    if order is None or layers.order(x, y) is not None:
        return None
    y = y[order]
    x = x * (np.linalg.norm(np.unique(y, axis=0)) / np.linalg.norm(np.unique(x, axis=0)))  # one may be scaled already
    shared = y[np.sort(np.unique(y, axis=0, return_index=True)[1])]
    ours, theirs = tolerance.rows_in(x, shared), tolerance.rows_in(y, shared)
    if ours is None or theirs is None or len(shared) == len(y) or not len(heads := np.flatnonzero(ours != theirs)):
        return None
    facts = {"count": len(heads), "total": len(y), "head": heads[0], "mine": ours[heads[0]], "theirs": theirs[heads[0]]}
    return layers.at.between(_repeat(layers.this, name), _repeat(layers.other, name), f"groups-{name}", **facts)


def _repeat(heads: Heads, name: str) -> Step:
    """Return the step that repeats the shared heads or, where they are broadcast, the product."""
    side = heads.side
    way = ancestors([getattr(heads.first, name)], lambda step: step in side.activations and not side.is_layer(step))
    moves = (step for step in way[::-1] if ops.kind(step) == "movement" and len(set(side.sources(step))) == 1)
    return next((step for step in moves if step.size > side.sources(step)[0].size), heads.first.product)
