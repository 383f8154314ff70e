"""A mask that hides the real tokens, or the past.

Against a reference: one run hides the keys that the other shows.
"""

from collections.abc import Iterator

import numpy as np

from ..compare import Comparison, Difference, Layers
from ..read.sequences.masks import Masking
from .case import Case
from .cause import Cause, Stage, causes
from .finding import Finding, Phrase, Rank, found, not_checked, passed
from .masks import unread_masks

_CODE = "mask-inverted"


def _inverted(case: Case, masking: Masking) -> Finding | None:
    for padding in case.paddings:
        if masking.hides_the_real(padding):
            step = masking.step_that_hides(masking.keys_by(padding)[1] & ~(masking.ahead > 0))
            return found(_CODE, "inverted", step, what=Phrase("check.real", name=padding.sequence.name))
    # One half of a model that reads both ways looks ahead on purpose, and each position still sees itself.
    if masking.hides_the_past() and not (
        case.why_causal(masking.grid) and not masking.hidden[masking.ahead == 0].any()
    ):
        return found(_CODE, "inverted", masking.step_that_hides(masking.ahead < 0), what=Phrase("check.past"))
    return None


def alone(case: Case) -> Iterator[Finding]:
    yield from unread_masks(case, _CODE)
    for masking in (each for each in case.maskings if each.hidden.any()):
        product, softmax = masking.grid.attention.product, masking.grid.attention.softmax
        if finding := _inverted(case, masking):
            yield finding.assuming([product], Rank.MASK_DIRECTION, spoils=[product])
            continue
        # A mask passes only if something says which keys it should hide.
        is_right = masking.is_causal() or any(masking.hides_all(masking.keys_by(each)[0]) for each in case.paddings)
        finding = passed(_CODE, "mask-direction") if is_right else not_checked(_CODE, "direction")
        yield finding.assuming([product, softmax], Rank.EXPERIMENT)


def against(comparison: Comparison) -> Iterator[Cause]:
    return causes("mask-inverted", Stage.MASK_SENSE, map(_opposite, comparison.same_products))


def _opposite(layers: Layers) -> Difference | None:
    """Try all of the mask, then its causal part or its padding alone."""
    ours, theirs, later, real = layers.this.hidden, layers.other.hidden, layers.later, ~layers.padded
    before = later[:, ::-1, ::-1] if ours.shape[1] == ours.shape[2] else ~later
    masked_rows = np.broadcast_to(theirs.any(-1, keepdims=True), theirs.shape)
    for region in (np.ones_like(ours), masked_rows, ~later, real, real & (later | before)):
        shown = theirs[region]
        if shown.any() and not shown.all() and (ours[region] != shown).all():
            return layers.at_masks("inverted", region)
    return None
