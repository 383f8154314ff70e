"""That each attention hides what the scenario, or the model's own other masks, say should be hidden."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..core.step import Step
from ..core.values import Array
from ..mistakes.report import Phrase, Verdict
from ..read.attention import discarded_mask
from ..read.nan_origin import place
from .case import Case
from .masking import Masking, writer
from .padding import Padding
from .replay import between, is_update, kind, upstream
from .sources import input_steps, mask_makers

Reasons = dict[str, Phrase]  # by the name of a step at which a stream begins: why it is taken to be causal


def causal_streams(maskings: Sequence[Masking]) -> Reasons:
    return {
        start.name: Phrase("why.own-causal", place=place(masking.step_that_hides(masking.ahead > 0)))
        for masking in reversed(maskings)
        if masking.is_causal()
        for start in masking.grid.stream
    }


def why_causal(stream: frozenset[Step], own: Reasons) -> Phrase | None:
    return next((own[start.name] for start in stream if start.name in own), None)


def why_padded(padding: Padding) -> Phrase:
    key = "declared-padding" if padding.is_declared else "own-pad-id" if padding.form == "id" else "own-padding"
    return Phrase(f"why.{key}", name=padding.source.name, by=padding.by)


def _overwrites(step: Step) -> bool:
    is_write = "in-place" in step.marks and kind(step) in ("movement", "unknown")
    return kind(step) == "mask" or is_write or is_update(step)


def _may_mask(step: Step) -> bool:
    return _overwrites(step) or step.op == "mul"


def _filled(masking: Masking) -> Verdict | None:
    """Scores that are overwritten, or multiplied by 0, and still get weight."""
    response, grid = masking.response, masking.grid
    cells = (response.slope == 0) & response.reachable & (response.slope != 0).any(1, keepdims=True)
    steps = [step for step in grid.path if _overwrites(step) or any(x.size > 1 for x in grid.sides(step))]
    steps = [step for step in steps if _may_mask(step)]
    if not (cells.any() and steps):
        return None
    step = next((step for step in steps if np.ptp(response.at_zero[step][cells]) == 0), steps[0])
    phrase = Phrase("filled", fill=float(response.at_zero[step][cells].max()), **masking.example(cells))
    return Verdict("finding", "mask-ineffective", phrase, writer(step))


def _added(masking: Masking) -> Verdict | None:
    """A step that adds 0 to some scores and 1 to others. Two such masks may have been summed."""
    before, shown = np.zeros(masking.hidden.shape), ~masking.hidden
    for step, bias in masking.response.at_zero.items():
        sides = masking.grid.sides(step)
        if sides and masking.case.learned.isdisjoint(sides) and not _overwrites(step):
            with np.errstate(invalid="ignore"):
                amounts = set(np.unique(bias[shown] - before[shown]).tolist())
            if len(amounts) > 1 and (amounts in ({0, 1}, {0, -1}) or (amounts <= {0, 1, 2} and shown.shape[1] > 3)):
                return Verdict("finding", "mask-ineffective", Phrase("added"), step)
        before = bias
    return None


def _discarded(masking: Masking) -> Verdict | None:
    if step := discarded_mask(masking.case.trace, masking.grid.attention):
        return Verdict("finding", "mask-ineffective", Phrase("discarded"), step, Phrase("mend.discarded"))
    return None


def _inverted(masking: Masking, own: Reasons) -> Verdict | None:
    for padding in masking.case.paddings:
        if masking.hides_the_real(padding):
            step = masking.step_that_hides(masking.keys_by(padding)[1] & ~(masking.ahead > 0))
            phrase = Phrase("inverted", what=Phrase("real", name=padding.source.name))
            return Verdict("finding", "mask-inverted", phrase, step)
    # One half of a model that reads both ways looks ahead on purpose, and each position still sees itself.
    is_backward = why_causal(masking.grid.stream, own) and not masking.hidden[masking.ahead == 0].any()
    if masking.hides_the_past() and not is_backward:
        step = masking.step_that_hides(masking.ahead < 0)
        return Verdict("finding", "mask-inverted", Phrase("inverted", what=Phrase("past")), step)
    return None


def _real_queries(masking: Masking) -> Array:
    """Return the rows whose query is surely no padding. An input that we do not understand could mark it as such."""
    case, grid = masking.case, masking.grid
    known = {each.by for padding in case.paddings for each in (padding, *padding.echoes) if masking.is_self}
    of_masks = mask_makers([grid.attention])
    read = {name for name, step in input_steps(case.trace).items() if step in of_masks}
    if read <= known or (masking.is_self and masking.hides_all(masking.ahead == 0)):
        return masking.asks
    real = np.zeros_like(masking.asks)
    for padding in (each for each in case.paddings if each.is_declared):
        real |= case.look_up(padding.source, ~padding.hidden, *grid.queries)
    if grid.is_self:  # a token that other queries attend to is real
        asking, asked = ((sample << 32) + place for sample, place in (grid.queries, grid.keys))
        real |= np.isin(asking, asked[~masking.hidden])
    return real & masking.asks


def _blind(masking: Masking) -> Verdict | None:
    """A real query that may see no key."""
    attention, rows = masking.grid.attention, masking.hidden.all(1, keepdims=True)
    if not rows.any():
        return None
    cells = rows & _real_queries(masking) & (masking.grid.queries[1] >= 0) & (masking.grid.keys[1] >= 0)
    if not cells.any():
        return None
    spreads = masking.is_causal() and (masking.weights(attention.weights)[cells & (masking.ahead > 0)] > 0).any()
    code, key = ("future-leak", "blind-spread") if spreads else ("non-finite", "blind")
    step = masking.step_that_hides(cells & (masking.ahead == 0))
    return Verdict("finding", code, Phrase(key, **masking.example(cells)), step, Phrase("mend.blind"))


def _tiling(masking: Masking) -> Step | None:
    """The step that copies the lengths, or the mask, once for each head."""
    case, masks = masking.case, [mask.operand for mask in masking.grid.attention.masks]
    for step in upstream(masks, lambda step: step not in case.learned):
        copies = step.op in ("repeat", "tile", "cat", "repeat_interleave") and step in case.given
        if copies and step.shape[:1] > step.sources[0].shape[:1]:
            return step
    return None


def _leak(masking: Masking, cells: Array, why: Phrase, padding: Padding | None = None) -> Verdict | None:
    """If any of these cells can get weight."""
    attention, leaking = masking.grid.attention, cells & masking.response.reachable
    if not leaking.any():
        return None
    inside = between(attention.scores, attention.softmax)  # of a softmax that is written out: exp(scores) * mask
    if any(map(_may_mask, inside)) and not masking.weights(attention.softmax)[leaking].any():
        return None
    step, how, mend = attention.softmax, "unmasked", "padding" if padding else None
    late = list(filter(_may_mask, attention.after))
    if late and not masking.weights(attention.after[-1])[leaking].any():
        if any(each.op == "div" for each in attention.after):
            return None  # the rows are made to sum to 1 again
        step, how, mend = writer(late[0]), "late", "late"
    elif padding and masking.has_anothers_length(padding):
        step = _tiling(masking) or masking.step_that_hides(cells)
        how, mend = "tiled", "tiled" if step.op != "repeat_interleave" else "interleaved"
    elif masking.hidden[cells].any():
        step, how = masking.step_that_hides(cells), "partly"
    what = Phrase("padded-key" if padding else "later-key", **masking.example(leaking))
    phrase, code = Phrase(f"leak.{how}", what=what, why=why), "padding-leak" if padding else "future-leak"
    return Verdict("finding", code, phrase, step, Phrase(f"mend.{mend}") if mend else None)


def _cut_short(masking: Masking, padding: Padding) -> Verdict | None:
    """Lengths in the wrong order leak nothing under a causal mask, but they hide real tokens."""
    if not (cells := masking.cut_short(padding)).any():
        return None
    tiling = _tiling(masking)
    mend = Phrase("mend.interleaved" if tiling.op == "repeat_interleave" else "mend.tiled") if tiling else None
    phrase = Phrase("leak.tiled", what=Phrase("lost-key", **masking.example(cells)), why=why_padded(padding))
    return Verdict("finding", "padding-leak", phrase, tiling or masking.step_that_hides(cells), mend)


def _future_leak(masking: Masking, own: Reasons) -> Verdict | None:
    case, grid, future = masking.case, masking.grid, masking.ahead > 0
    for source in case.causal:
        is_key, is_query = (case.is_of(source, side[1]) for side in (grid.keys, grid.queries))
        if (cells := future & (is_key | is_query if masking.is_lone else is_key & is_query)).any():
            return _leak(masking, cells, Phrase("why.declared-causal", name=source.name))
    why = why_causal(grid.stream, own)
    return _leak(masking, future, why) if why and grid.is_self else None


def _effect(masking: Masking) -> Verdict:
    """Judge the recorded weights of the hidden keys. A fully masked row of a real query is a finding of `_blind`."""
    weighted = masking.hidden & (masking.weights(masking.grid.attention.weights) > 1e-6)
    if not weighted.any():
        return Verdict("passed", "mask-ineffective", Phrase("pass.mask-effect"))
    blind = weighted & masking.hidden.all(1, keepdims=True)
    if not blind.any():
        return Verdict("not-checked", "mask-ineffective", Phrase("skip.outweighed"))
    phrase, why = Phrase("blind", **masking.example(blind)), Phrase("remark.blind")
    return Verdict("remark", "mask-ineffective", phrase, masking.step_that_hides(blind), why_remark=why)


def _direction(masking: Masking) -> Verdict:
    """Pass a mask only if something says which keys it should hide."""
    if masking.is_causal() or any(masking.hides_all(masking.keys_by(each)[0]) for each in masking.case.paddings):
        return Verdict("passed", "mask-inverted", Phrase("pass.mask-direction"))
    return Verdict("not-checked", "mask-inverted", Phrase("skip.direction"))


def check_masks(case: Case, maskings: Sequence[Masking], own: Reasons) -> Iterator[Verdict]:
    for masking in maskings:
        attention = masking.grid.attention
        fault = _filled(masking) or _added(masking) or _discarded(masking) or _inverted(masking, own) or _blind(masking)
        if fault:
            case.blamed.add(attention.product)
            yield fault
            continue
        future = _future_leak(masking, own)
        # A mended causal mask would hide the padding that lies ahead.
        behind = masking.grid.keys[1] <= masking.grid.queries[1] if future else True
        leaks = [_leak(masking, masking.keys_by(each)[0] & behind, why_padded(each), each) for each in case.paddings]
        leaks = [leak or _cut_short(masking, each) for leak, each in zip(leaks, case.paddings, strict=True)]
        for leak in filter(None, [future, *leaks]):
            case.blamed.add(attention.softmax)
            yield leak
        if masking.hidden.any():
            yield _effect(masking)
        if masking.hidden.any() and attention.softmax not in case.blamed:
            yield _direction(masking)
