"""`future-leak`: a run sees later keys that the other hides."""

from collections.abc import Iterator

from ...compare import Comparison
from ..cause import Cause, Stage


def against(comparison: Comparison) -> Iterator[Cause]:
    for layers in comparison.same_products:
        leaked = layers.leaked & ~layers.padded
        one_sequence = leaked.shape[1] == leaked.shape[2] or not layers.other.first.cross
        if leaked.any() and layers.later[leaked].all() and one_sequence:
            yield Cause(layers.at_masks("future", leaked), "future-leak", Stage.MASKED_CELLS)
