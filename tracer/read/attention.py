"""Attention, recognised from the graph alone: a product, a softmax, and a product that sums over one side of the first.

Nothing here asks whether it is correct, so attention with a wrong scale, mask or softmax axis is found all the same.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from .. import ops
from ..core.step import Step
from ..core.trace import Trace
from .axes.flow import Flow, Mixing, Pairing, is_feature
from .axes.strands import Layout, Strand, strands_of


class Mask(NamedTuple):
    step: Step  # that applies it to the scores
    operand: Step  # the mask, or a bias that is added


@dataclass(frozen=True, eq=False)
class Attention:
    queries: Step  # these three are the operands of the products as they stand, so the keys may be transposed
    keys: Step
    values: Step
    product: Step
    path: tuple[Step, ...]  # after the product, up to and including `scores`
    scores: Step  # what the softmax reads
    masks: tuple[Mask, ...]
    softmax: Step  # where it is written out by hand, its last step
    after: tuple[Step, ...]  # after the softmax, up to and including the operand of the second product
    weights: Step  # the last step before dropout that has the axes of `softmax`
    context: Step
    cross: bool
    query_axis: int | None  # of `softmax` and `weights`; None if it is folded together with another
    key_axis: int | None
    softmax_axes: tuple[int, ...]
    product_axes: tuple[int, int]  # of the queries and of the keys, in `product`
    head_dim: int  # how many numbers each score sums over
    heads: int  # that were split from the features or lie along an axis called `head`

    @property
    def module(self) -> str:
        return self.softmax.module


def find_attention(trace: Trace) -> list[Attention]:
    """In order of execution. Fused attention is found through its reconstructed steps."""
    flow = Flow(trace.contents)
    mixings = [(pairing, mixing) for pairing in flow.pairings for mixing in pairing.mixings]
    latest = _latest_context(trace, {mixing.context for _, mixing in mixings})
    found: dict[Step, Attention] = {}
    for pairing, mixing in mixings:
        with suppress(*ops.FAULTS):  # a file whose arguments contradict its shapes
            if attention := _attention(flow, pairing, mixing, latest):
                found.setdefault(attention.softmax, attention)
    return sorted(found.values(), key=lambda attention: attention.softmax.index)


def discarded_mask(trace: Trace, attention: Attention) -> Step | None:
    """`scores.masked_fill(…)` on a line of its own."""
    for step in (reader for each in (attention.product, *attention.path) for reader in trace.consumers(each)):
        is_unused = not (trace.consumers(step) or step.variable)
        if step.op == "masked_fill" and is_unused and step.index < attention.softmax.index:
            return step
    return None


def _latest_context(trace: Trace, contexts: set[Step]) -> dict[Step, int]:
    """For each step, the last attention that it was computed from. It tells the encoder's stream from the decoder's."""
    latest: dict[Step, int] = {}
    for step in trace.nodes:
        latest[step] = step.index if step in contexts else max((latest.get(s, -1) for s in step.sources), default=-1)
    return latest


def _attention(flow: Flow, pairing: Pairing, mixing: Mixing, latest: dict[Step, int]) -> Attention | None:
    chain: list[Step] = []
    step: Step | None = mixing.weights
    while step in flow.trails and step is not None:
        chain.append(step)
        step = flow.trails[step].before
    chain.reverse()
    located = _softmax(flow, chain)
    if located is None:
        return None
    first, last, normalised = located
    softmax, query, key = chain[last], pairing.query, pairing.key
    layout = flow.layouts[softmax]
    weights = softmax
    for step in chain[last + 1 :]:
        if flow.layouts[step] != layout or not _keeps_weights(step):
            break
        weights = step
    named_heads = {
        s for name, axis in zip(query.step.axes, flow.layouts[query.step], strict=False) if name == "head" for s in axis
    }
    return Attention(
        queries=query.step,
        keys=key.step,
        values=mixing.values.step,
        product=pairing.product,
        path=tuple(chain[1:first]),
        scores=chain[first - 1],
        masks=tuple(mask for step in chain[:first] for mask in _masks(flow, step)),
        softmax=softmax,
        after=tuple(chain[last + 1 :]),
        weights=weights,
        context=mixing.context,
        cross=latest[query.step] != latest[key.step] or not _same_sequence(pairing),
        query_axis=_axis_of(layout, pairing.query_twins),
        key_axis=_axis_of(layout, pairing.key_twins),
        softmax_axes=tuple(axis for axis, strands in enumerate(layout) if normalised.intersection(strands)),
        product_axes=(
            _holder(flow.layouts[chain[0]], pairing.query_twins),
            _holder(flow.layouts[chain[0]], pairing.key_twins),
        ),
        head_dim=math.prod(strand.size for strand in query.inner),
        heads=math.prod(s.size for s in query.outer if is_feature(s, query.inner) or s in named_heads),
    )


def _softmax(flow: Flow, chain: list[Step]) -> tuple[int, int, set[Strand]] | None:
    """The places in the chain of the softmax's first and last steps, and the strands that it normalises."""

    def over(step: Step) -> set[Strand]:
        layout = flow.layouts[flow.wirings[step]["input"].step]
        return set(strands_of(layout[axis] for axis in ops.axes_over(step)))

    def reduction(step: Step, *names: str) -> Step | None:
        """The reduction of the scores that this step takes as its second operand."""
        other = flow.wirings.get(step, {}).get("other")
        source = other.step if other else None
        while source is not None and source in flow.trails and source not in chain:
            if source.op in names:
                return source
            source = flow.trails[source].before
        return None

    for place, step in enumerate(chain):
        if ops.kind_of(step).name == "softmax":
            return place, place, over(step)
        if step.op == "exp":
            shift = reduction(chain[place - 1], "max", "amax", "logsumexp")
            if shift and shift.op == "logsumexp":
                return place - 1, place, over(shift)
            for last in range(place + 1, len(chain)):
                if total := reduction(chain[last], "sum"):
                    return place - bool(shift), last, over(total)
    return None


def _keeps_weights(step: Step) -> bool:
    """A cast, or zeros for the rows that see no key. Dropout written by hand multiplies by a mask of full size."""
    if step.op == "mul":
        return any(source.dtype == "bool" and source.size < step.size for source in step.sources)
    return ops.kind_of(step).name in ("movement", "mask") or step.op in ("exp", "nan_to_num")


def _masks(flow: Flow, step: Step) -> list[Mask]:
    before, wiring = flow.trails[step].before, flow.wirings.get(step, {})
    if before is None:
        return [Mask(step, wiring[ops.ADDEND].step)] if ops.ADDEND in wiring else []
    kind = ops.kind_of(step).name
    others = [use.step for use in wiring.values() if use.step is not before and use.step.shape]
    if kind == "mask":
        return [Mask(step, other) for other in others if other.dtype in ("bool", "uint8")][:1]
    is_scale = step.op in ("mul", "div") and all(other.size == 1 and other.dtype != "bool" for other in others)
    return [Mask(step, other) for other in others] if kind == "elementwise" and not is_scale else []


def _same_sequence(pairing: Pairing) -> bool:
    """Whether queries and keys count positions of one tensor. A scrambling reshape may have moved them anywhere."""
    lines = []
    for side in (pairing.query, pairing.key):
        strands = side.positions + (side.outer if any(is_feature(s, side.inner) for s in side.positions) else [])
        sources = [source for strand in strands for source in (strand.made_of if strand.torn else (strand,))]
        lines.append({strand.root for strand in sources if not strand.blank})
    return not lines[0].isdisjoint(lines[1]) or not all(lines)


def _holder(layout: Layout, twins: list[Strand]) -> int:
    return next(axis for axis, strands in enumerate(layout) if twins[0] in strands)


def _axis_of(layout: Layout, twins: list[Strand]) -> int | None:
    for axis, strands in enumerate(layout):
        if list(strands) == twins or (len(strands) == 1 and twins[0] in strands[0].made_of):
            return axis
    return None
