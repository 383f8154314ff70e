"""`mask-inverted`: one run hides the keys that the other shows."""

from collections.abc import Iterator

import numpy as np

from ...compare import Comparison, Difference, Layers
from ..cause import Cause, Stage, causes


def against(comparison: Comparison) -> Iterator[Cause]:
    return causes("mask-inverted", Stage.MASK_SENSE, map(_inverted, comparison.same_products))


def _inverted(layers: Layers) -> Difference | None:
    """Try all of the mask, then its causal part or its padding alone."""
    ours, theirs, later, real = layers.this.hidden, layers.other.hidden, layers.later, ~layers.padded
    before = later[:, ::-1, ::-1] if ours.shape[1] == ours.shape[2] else ~later
    masked_rows = np.broadcast_to(theirs.any(-1, keepdims=True), theirs.shape)
    for region in (np.ones_like(ours), masked_rows, ~later, real, real & (later | before)):
        shown = theirs[region]
        if shown.any() and not shown.all() and (ours[region] != shown).all():
            return layers.at_masks("inverted", region)
    return None
