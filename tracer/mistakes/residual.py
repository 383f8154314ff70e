"""A sub-layer with no skip path, a sum of a value with itself, or a skip from the wrong place.

Against a reference: one run adds a sub-layer's input to its result, and the other adds nothing or something else.
"""

from collections.abc import Iterator

from .. import ops
from ..compare import Branch, Comparison, Difference, Divergence
from ..core.step import Call, Step, steps_in
from ..graph import ancestors, between, chain
from ..ops import Trait
from ..read.nan_origin import place
from ..read.sublayers import Stream, SubLayer
from .case import Case
from .cause import Cause, Stage, causes
from .finding import Finding, Phrase, found, passed
from .unnamed import described

_CODE = "residual"
Joins = dict[SubLayer, list[tuple[Step, Step]]]


def _name(sublayer: SubLayer) -> Phrase:
    return Phrase("check.attention" if sublayer.is_attention else "check.feed-forward", place=place(sublayer.result))


def _doubling(stream: Stream, sublayer: SubLayer) -> Step | None:
    """Return the step that adds a sub-layer's result to itself."""

    def undropped(step: Step) -> Step:
        return chain(step, lambda each: each.sources[0] if ops.kind(each) == "dropout" else None)[-1]

    for step in stream.onward(sublayer.result):
        terms = list(map(undropped, steps_in(step.args)))
        if ops.has(step, Trait.ADDS) and len(terms) == 2 and terms[0] is terms[1]:
            return step
    return None


def _partner(stream: Stream, sublayer: SubLayer) -> SubLayer | None:
    """Return the feed-forward after an attention, or the attention before a feed-forward: the rest of its block."""
    at = stream.sublayers.index(sublayer)
    if sublayer.is_attention:
        partner = next((each for each in stream.sublayers[at:] if not each.is_attention), None)
        pair = (sublayer, stream.sublayers[at + 1]) if partner else None
    else:
        partner = stream.sublayers[at - 1] if at and stream.sublayers[at - 1].is_attention else None
        pair = (partner, sublayer) if partner else None
    is_fed = pair and pair[0].result in stream.carried(pair[1].input) and pair[0].input.size == pair[1].input.size
    return partner if is_fed else None


def _missing(case: Case, stream: Stream, sublayer: SubLayer, joins: Joins) -> Iterator[Finding]:
    """Yield a finding for a sub-layer of a block. A lone attention, a pooling or a head needs no skip."""
    cells, partner = case.tokens[sublayer.input], _partner(stream, sublayer)
    if partner is None or not cells.varies(range(cells.place.ndim))[1]:
        return
    forward = partner if sublayer.is_attention else sublayer
    if forward.inner.size < forward.input.size:
        return
    end = _returned(stream, sublayer)
    finding = found(_CODE, "no-skip", end, sublayer=_name(sublayer), shape=end.shape)
    is_normed = not stream.norms.keys().isdisjoint(stream.lead_up(forward.input))
    is_add_on = any(joins.values())  # to a model whose blocks have skips
    yield finding if joins[partner] or (is_normed and not is_add_on) else finding.as_remark("no-skip")


def _calls(step: Step) -> list[Call]:
    return chain(step.call, lambda call: call.parent) if step.call else []


def _returned(stream: Stream, sublayer: SubLayer) -> Step:
    """Return the sub-layer's result as its block receives it, which is where the sum belongs."""
    own = [call for call in _calls(sublayer.result) if call.parent and call in _calls(sublayer.inner)]
    outputs = (step for step in steps_in(own[0].output if own else ()) if step.source)
    return next((step for step in outputs if stream.unmoved(step.origin) is sublayer.result), sublayer.result)


def _misplaced(stream: Stream, joins: Joins) -> Iterator[Finding]:
    """Yield a remark for each skip that starts before the last sum, or after the norm of a pre-norm block."""
    sums = {step for each in joins.values() for step, _ in each}
    after_norm, has_pre_norm = [], False
    for sublayer, meetings in joins.items():
        lead = stream.lead_up(sublayer.input)
        starts = {step: set(stream.carried(other)) for step, other in meetings}
        skipped = {each for found_here in starts.values() for each in found_here}
        norm = next((step for step in lead if step in stream.norms), None)
        if skipped.isdisjoint(lead):
            earlier = set(stream.carried(lead[-1])) if lead[-1] in sums else set()
            for step in [step for step, start in starts.items() if start & earlier][:1]:
                yield found(_CODE, "far-skip", step, sublayer=_name(sublayer), sum=place(lead[-1])).as_remark(
                    "far-skip"
                )
        elif norm in skipped:
            step = next(step for step, start in starts.items() if norm in start)
            after_norm.append((sublayer, stream.norms[norm], step))
        elif norm:
            has_pre_norm = True
    for sublayer, taken, step in after_norm:
        # A post-norm block has the same graph, but it ends in a norm, where this one begins with it.
        if (block := step.call) is None or block not in _calls(taken.steps[-1]):
            continue
        given = {stream.unmoved(each.origin) for each in steps_in(block.arguments)}
        begins = stream.unmoved(taken.input) in given and block.parent is not None
        ends = any(x in stream.norms for each in steps_in(block.output) for x in stream.lead_up(each.origin))
        if (has_pre_norm or begins) and not ends:
            fields = {"sublayer": _name(sublayer), "norm": place(taken.steps[-1])}
            yield found(_CODE, "normed-skip", step, **fields).as_remark("normed-skip")


def alone(case: Case) -> Iterator[Finding]:
    stream = case.stream
    joins = {each: stream.joins(each) for each in stream.sublayers}
    for sublayer in (each for each in joins if not joins[each]):
        if step := _doubling(stream, sublayer):
            yield found(_CODE, "doubled", step, sublayer=_name(sublayer))
        else:
            yield from _missing(case, stream, sublayer, joins)
    yield from _misplaced(stream, joins)
    if joins and all(joins.values()):
        yield passed(_CODE)


def against(comparison: Comparison) -> Iterator[Cause]:
    yield from causes("residual", Stage.STEP, map(_other_skip, comparison.divergences()))


def _skip_and_result(branch: Branch) -> tuple[Step, Step] | None:
    """Return the operands of a sum, if layers computed the second from the first."""
    if branch.has_ended or not ops.has(branch.step, Trait.ADDS) or len(branch.operands) != 2:
        return None
    skip, result = sorted(branch.operands, key=lambda step: step.index)
    return (skip, result) if any(map(branch.side.is_layer, between(skip, result))) else None


def _other_skip(at: Divergence) -> Difference | None:
    this, side, theirs = at.this, at.this.side, _skip_and_result(at.other)
    if theirs is None or not any(at.equal(each, theirs[1]) for each in this.operands):
        return None
    sums = [] if this.has_ended else [step for step in this.onward() if ops.has(step, Trait.ADDS)]
    if any(at.equal(each, theirs[0]) for step in sums for each in side.operands(step)):
        return None  # it has the path, and does something else to the result first
    if ours := _skip_and_result(this):
        return at.between(*at.steps, "skip", mine=ours[0].name, theirs=theirs[0].name)
    if len(this.operands) > 1:
        return None
    if this.step in sums and not side.side_inputs(this.step) and all(isinstance(x, Step) for x in this.step.args):
        return at.between(*at.steps, "doubled", mine=this.operands[0].name, theirs=theirs[0].name)
    if not this.has_ended and (result := _result_in_block(at, theirs[0])):
        return at.between(result, at.other.step, "no-skip", skip=theirs[0].name)
    return described(at)


def _result_in_block(at: Divergence, skip: Step) -> Step | None:
    """Return a pre-norm sub-layer's result where its block receives it. Its next reader may be in another block."""
    side, result = at.this.side, at.this.operands[0]
    norms = (side.norms[step] for step in reversed(ancestors([result])) if step in side.norms)
    if (norm := next((each for each in norms if at.equal(each.input, skip)), None)) is None:
        return None
    inner = (call for call in reversed(_calls(result)) if call not in _calls(norm.steps[0]))
    return next((each for call in inner for each in steps_in(call.output) if side.origin(each) is result), result)
