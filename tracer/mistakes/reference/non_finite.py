"""`non-finite`: one run has a NaN or an infinity, or a row that is fully masked."""

from collections.abc import Iterator

import numpy as np

from ...compare import Comparison
from ..cause import Cause, Stage


def against(comparison: Comparison) -> Iterator[Cause]:
    for layers in comparison.same_products:
        attention, sums = layers.this.first, layers.row_sums
        if (rows := layers.this.hidden.all(-1, keepdims=True) & ~layers.other.hidden).any():
            yield Cause(layers.at_masks("blind", rows), "non-finite", Stage.MASKED_ROWS)
        if sums is not None and attention.softmax_axes == (attention.key_axis,) and not np.isfinite(sums).all():
            yield Cause(layers.at_softmax("softmax-overflow"), "non-finite", Stage.SOFTMAX)
    for at in comparison.divergences():
        ours, theirs = (step.summary for step in at.steps)
        if ours and theirs and ours.nan + ours.posinf and not theirs.nan + theirs.posinf:
            count = f"{ours.nan + ours.posinf + ours.neginf:,}"
            yield Cause(at.between(*at.steps, "non-finite", count=count), "non-finite", Stage.RESULT)
