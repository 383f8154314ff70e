"""One sample that changes the result of another.

Against a reference: what one run takes for samples, the other takes for positions.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ..compare import Comparison
from ..core.values import Array
from ..read.sequences.cells import Tokens, among, batches, varies
from ..read.sequences.changes import Change
from ..read.sequences.grid import Grid
from ..read.sequences.inputs import TokenInput, mask_makers
from .case import Case, Outcome, worst
from .cause import Cause, Stage
from .finding import Finding, found, not_checked

_CODE = "batch-leak"
_PAIR, _SHORT = 2, 4


def _layout(case: Case, first: TokenInput) -> Finding:
    """Return a remark or, for torch's default layout with no mask and a first axis too short for a text, a finding."""
    product = case.attentions[0].product
    is_default = product.call is not None and product.call.settings.get("batch_first") is False
    is_short = first.samples <= _PAIR or first.samples <= _SHORT < first.length
    finding = found(_CODE, "layout", product, name=first.name, first=first.samples, second=first.length)
    finding.level = "finding" if is_default and is_short and not mask_makers(case.attentions) else "remark"
    return finding


def _in_attention(case: Case, grid: Grid) -> Finding:
    sequence, product = case.sequence_at(grid.keys[1]), grid.attention.product
    if sequence and not varies(grid.keys[1], (1,)):
        finding = found(
            _CODE, "along-batch", product, name=sequence.name, samples=sequence.samples, length=sequence.length
        )
    else:
        finding = found(_CODE, "across-batch", product)
    finding.spoils = [product]
    return finding


def _in_batch(case: Case, batch: range) -> Iterator[Outcome]:
    """Change the first sample and watch the others, then the reverse."""

    def watched(samples: range, cells: Tokens) -> Array:
        return among(cells.sample, samples)

    first = np.arange(len(batch))[:, None] == 0
    for rows, others in ((first, batch[1:]), (~first, batch[:1])):
        where = {each: rows.repeat(each.length, 1) for each in case.sequences if each.samples == len(batch)}
        yield case.with_other_tokens(where, partial(watched, others), by_position=False)


def _outcomes(case: Case) -> list[Outcome]:
    return [worst(_in_batch(case, batch)) for batch in batches(case.sequences).values() if len(batch) > 1]


def mixes_samples(case: Case) -> bool:
    return any(isinstance(outcome, Change) for outcome in _outcomes(case))


def alone(case: Case) -> Iterator[Finding]:
    if case.doubtful_layout and case.attentions:
        yield _layout(case, case.doubtful_layout)
    yield from (
        _in_attention(case, grid) for grid, axes in case.axes.items() if axes.crosses_samples and not axes.split
    )
    if outcomes := _outcomes(case):
        yield case.conclude(_CODE, min(outcomes, key=lambda each: (not isinstance(each, Change), each == "same")))
    else:
        yield not_checked(_CODE, "one-sample" if case.sequences else "no-tokens")


def against(comparison: Comparison) -> Iterator[Cause]:
    for layers in comparison.other_products:
        x, y = layers.operands["queries"]
        if layers.same_numbers and x.shape[-1] == y.shape[-1] and x.shape[0] % y.shape[1] == 0:
            swapped = x.reshape(y.shape[1], -1, *x.shape[1:]).swapaxes(0, 2).reshape(y.shape)
            if layers.agree(swapped, y):
                found = layers.at.between(*layers.products, "samples", mine=x.shape[1], theirs=y.shape[1])
                yield Cause(found, "batch-leak", Stage.OPERANDS)
