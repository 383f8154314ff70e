"""Heads that are split or merged without the transpose, so that a row no longer holds one token."""

from collections.abc import Iterator

from ..read.sequences.heads import scrambled_merge
from .case import Case
from .finding import Finding, found, not_checked, passed

_CODE = "heads-scrambled"


def alone(case: Case) -> Iterator[Finding]:
    for grid, axes in case.axes.items():
        if scramble := axes.split or (None if axes.crosses_samples else scrambled_merge(case, grid)):
            how, step = scramble
            finding = found(_CODE, how, step, before=step.sources[0].shape, after=step.shape)
            finding.spoils = [grid.attention.product if axes.split else step]
            yield finding
        elif grid.order.shape[1] == 1:
            yield not_checked(_CODE, "one-key")
        else:
            yield passed(_CODE, "heads") if (grid.keys[1] >= 0).any() else not_checked(_CODE, "tokens")
    yield from case.unread(_CODE)
