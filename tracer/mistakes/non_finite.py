"""A NaN or an infinity in a result, or a real query that may see no key.

Against a reference: one run has a NaN or an infinity, or a row that is fully masked.
"""

from collections.abc import Iterator

import numpy as np

from ..compare import Comparison
from ..graph import ancestors
from ..read.nan_origin import NonFinite, find_origin
from .case import Case
from .cause import Cause, Stage
from .finding import Finding, Phrase, Rank, passed
from .masks import EMPTY_ROW, about_empty_rows

_CODE = "non-finite"


def _about(case: Case, origin: NonFinite) -> Finding:
    phrase, mend = Phrase(f"nan.cause.{origin.cause}", **origin.fields), Phrase(f"nan.mend.{origin.cause}")
    if origin.cause != "masked-row":
        return Finding(_CODE, phrase, origin.step, mend)
    # The row may be empty because a mask is wrong, or has the length of another sample.
    earlier = ancestors(filter(None, [case.trace.get(origin.step.name)]))
    steps = [each.product for each in case.attentions if each.product in earlier]
    steps += [x.grid.attention.softmax for x in case.maskings if any(map(x.has_anothers_length, case.paddings))]
    return Finding(_CODE, phrase, origin.other, mend, heading=EMPTY_ROW).assuming(steps, Rank.EXPERIMENT)


def alone(case: Case) -> Iterator[Finding]:
    for masking in case.maskings:
        if masking.empty_rows.any() and not masking.empty_rows_see_ahead():
            finding = about_empty_rows(_CODE, "blind", masking)
            finding.heading = EMPTY_ROW
            yield finding
    origin = find_origin(case.original)
    if origin is None or origin.cause == "written":
        # On our own inputs only a masked row counts: their size is not the model's fault.
        origin = find_origin(case.trace)
        origin = origin if origin and origin.cause == "masked-row" else None
    yield _about(case, origin) if origin else passed(_CODE, "finite")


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
