"""`mask-ineffective`: something is done to the very scores that should be hidden, but it does not hide them."""

from collections.abc import Iterator

import numpy as np

from ...compare import Comparison, Difference, Layers
from ...read.attention import discarded_mask
from ..cause import Cause, Stage, causes


def against(comparison: Comparison) -> Iterator[Cause]:
    return causes("mask-ineffective", Stage.MASK_EFFECT, map(_ineffective, comparison.same_products))


def _ineffective(layers: Layers) -> Difference | None:
    this, leaked, seen = layers.this, layers.leaked, ~(layers.this.hidden | layers.other.hidden)
    if not leaked.any():
        return None
    if discarded := discarded_mask(this.side.trace, this.first):
        return layers.at_masks("mask-discarded", leaked, discarded)
    if (this.weights[leaked] <= 0).all() and this.shares[leaked].any():
        return layers.at_masks("mask-late", leaked)
    judged = leaked & seen.any(-1, keepdims=True)
    for step, effect in (*this.effects.items(), (None, this.added)):
        usual = np.where(seen, effect, 0).sum(-1, keepdims=True) / seen.sum(-1, keepdims=True)
        touched = np.abs(effect - usual) > layers.at.tolerance.floor * (1 + np.abs(this.scaled))
        if judged.any() and touched[judged].mean() > 0.9 and not touched[seen].any():
            return layers.at_masks("mask-weak", leaked, step)
    return None
