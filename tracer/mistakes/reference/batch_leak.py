"""`batch-leak`: what one run takes for samples, the other takes for positions."""

from collections.abc import Iterator

from ...compare import Comparison
from ..cause import Cause, Stage


def against(comparison: Comparison) -> Iterator[Cause]:
    for layers in comparison.other_products:
        x, y = layers.operands["queries"]
        if layers.same_numbers and x.shape[-1] == y.shape[-1] and x.shape[0] % y.shape[1] == 0:
            swapped = x.reshape(y.shape[1], -1, *x.shape[1:]).swapaxes(0, 2).reshape(y.shape)
            if layers.agree(swapped, y):
                found = layers.at.between(*layers.products, "samples", mine=x.shape[1], theirs=y.shape[1])
                yield Cause(found, "batch-leak", Stage.OPERANDS)
