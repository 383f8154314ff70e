"""`padding-leak`: a run sees keys that the other hides from every query."""

from collections.abc import Iterator

import numpy as np

from ...compare import Comparison
from ..cause import Cause, Stage


def against(comparison: Comparison) -> Iterator[Cause]:
    for layers in comparison.same_products:
        leaked, theirs = layers.leaked, layers.other.hidden
        is_triangle = theirs.shape[1] > 1 and (theirs == (np.tri(*theirs.shape[1:]) == 0)).all()
        in_empty_row = (theirs.all(-1) & leaked.any(-1)).any()
        if leaked.any() and layers.padded[leaked].all() and not (is_triangle or in_empty_row):
            yield Cause(layers.at_masks("padding", leaked), "padding-leak", Stage.MASKED_COLUMNS)
