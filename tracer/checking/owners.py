"""Which token each cell of each step belongs to.

A cell of the residual stream belongs to the token at its place, whatever it has gathered from others. So a cell
that changes when *another* token does shows a flow between the two. Axis names cannot say this once a reshape has
gone wrong, so each cell is followed on its own.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from .. import ops
from ..core.step import Step
from ..core.trace import Trace
from ..core.values import Array
from ..read.attention import Attention
from .replay import CannotReplay, kind, move, operands, use_of
from .sources import Source, input_steps

NOBODY = -1  # a constant, or a learned token
POOLED = -2  # a sum over the whole sequence, or the whole batch
LOST = -3  # we cannot tell
SPAN = 2**22  # a place is SPAN times the number of the source, plus the position
_PLACES = 2**28


@dataclass(frozen=True)
class Owner:
    """The arrays have the step's rank, and size 1 along each axis where they do not vary."""

    sample: Array
    place: Array
    stream: frozenset[Step]  # the inputs of vectors, and the lookups of ids, that these tokens came in by
    is_paired: bool = False  # scores and weights: a cell belongs to a query, but is about a key too
    awaits_positions: bool = False  # an image that is not yet cut into tokens

    def varies(self, axes: Iterable[int]) -> tuple[bool, bool]:
        """Whether cells along these axes belong to several samples, and to several positions."""
        over = tuple(axes)
        return varies(self.sample, over), varies(self.place, over)


def varies(labels: Array, axes: tuple[int, ...]) -> bool:
    return bool(((labels >= 0) & (labels != labels.max(axes, keepdims=True))).any())


def _compact(labels: Array) -> Array:
    for axis, size in enumerate(labels.shape):
        if size > 1 and ((first := labels.take([0], axis)) == labels).all():
            labels = first
    return labels


def _pool(labels: Array, axes: tuple[int, ...], several: int = POOLED) -> Array:
    """The owner of a combination of the cells along these axes."""
    high, low = labels.max(axes, keepdims=True), labels.min(axes, keepdims=True)
    differ = ((labels >= 0) & (labels != high)).any(axes, keepdims=True)
    if differ.any() and np.ptp(high[differ]):  # merged patches: each sum covers only some of the tokens
        several = LOST
    return np.where(low < NOBODY, low, np.where(differ, several, high))


def wire(labels: Array, use: ops.Use, result: Step) -> Array:
    """An operand's labels, on the axes of the result."""
    rank = len(result.shape)
    targets = [label.axis if isinstance(label, ops.Moved) else label for label in use.axes]
    summed = tuple(axis for axis, target in enumerate(targets) if target is None or target >= rank)
    kept = {axis: target for axis, target in enumerate(targets) if target is not None and target < rank}
    resized = tuple(axis for axis, target in kept.items() if labels.shape[axis] not in (1, result.shape[target]))
    labels = _pool(_pool(labels, summed), resized, LOST)
    shape = [1] * rank
    for axis, target in kept.items():
        shape[target] = labels.shape[axis]
    return labels.transpose([*sorted(kept, key=kept.__getitem__), *summed]).reshape(shape)


def _meet(a: Array, b: Array, is_outer: bool) -> Array:
    """A token outweighs anything that is not one. Of two tokens, the first counts, unless each meets every other."""
    both = (a >= 0) & (b >= 0)
    merged = np.where(both | ((a < 0) & (b < 0)), np.minimum(a, b), np.maximum(a, b))
    return np.where(both & (a % SPAN != b % SPAN), LOST if is_outer else a, merged)


def _joined(parts: Sequence[Owner], sample: Array, place: Array) -> Owner:
    placed = [part for part in parts if (part.place >= 0).any()] or parts
    stream = frozenset().union(*(part.stream for part in placed))
    awaits = all(part.awaits_positions for part in parts)
    return Owner(_compact(sample), _compact(place), stream, parts[0].is_paired, awaits)


def _lost(step: Step, parts: dict[Step, Owner]) -> Owner:
    """An operation that the table lacks is taken to leave tokens where they are, if their axes keep their sizes."""
    source, owner = next(iter(parts.items()))

    def kept(labels: Array) -> Array:
        sizes = zip(labels.shape, source.shape, step.shape, strict=False)
        fits = len(source.shape) == len(step.shape) and all(size == 1 or old == new for size, old, new in sizes)
        return labels if fits else np.full((1,) * len(step.shape), LOST)

    sample = kept(owner.sample)
    if kind(step) == "movement" and (owner.sample.size,) == owner.sample.shape[:1] == step.shape[:1]:
        sample = owner.sample.reshape(-1, *[1] * len(step.shape[1:]))  # a row from each sample: x[range(n), last]
    return replace(owner, sample=sample, place=kept(owner.place))


def _moved(step: Step, parts: dict[Step, Owner]) -> Owner:
    codes = move(step, {source: (x.sample - LOST) * _PLACES + x.place - LOST for source, x in parts.items()})
    codes = _compact(codes)
    sample, place = (np.where(codes < 0, NOBODY, each + LOST) for each in np.divmod(codes, _PLACES))
    return _joined(list(parts.values()), sample, place)


def _combined(step: Step, parts: dict[Step, Owner]) -> Owner:
    """The oldest operand comes first: in a residual sum, that is the stream itself."""
    uses = sorted((use for use in ops.wiring(step).values() if use.step in parts), key=lambda use: use.step.index)
    if not uses:
        return _lost(step, parts)
    uses.sort(key=lambda use: use.step.shape != step.shape)
    meet = partial(_meet, is_outer=kind(step) == "product" or uses[0].step.shape != step.shape)
    sample = reduce(meet, (wire(parts[use.step].sample, use, step) for use in uses))
    place = reduce(meet, (wire(parts[use.step].place, use, step) for use in uses))
    return _joined([parts[use.step] for use in uses], sample, place)


def _born(owner: Owner, step: Step) -> Owner:
    """The rows that a linear layer reads from an image are its tokens."""
    axes = [axis for axis in (1, 0) if len(step.shape) == 3 and not owner.varies([axis])[0]]
    if not axes:
        return owner
    place = np.arange(step.shape[axes[0]]) + _PLACES // 2  # past the places of every source
    return Owner(_pool(owner.sample, (axes[0],)), np.expand_dims(place, (1 - axes[0], 2)), owner.stream)


def _attended(attention: Attention, step: Step, owners: dict[Step, Owner]) -> Owner | None:
    """Scores and context belong to the query. A learned query takes its sample from the keys."""
    is_product = step is attention.product
    sides = (attention.queries, attention.keys) if is_product else (weights_operand(attention), attention.values)
    uses = [use for use in (use_of(step, side) for side in sides) if use and use.step in owners]
    if not uses:
        return None
    first, samples = uses[0], [wire(owners[use.step].sample, use, step) for use in uses]
    place = wire(owners[first.step].place, first, step)
    place = place if first.step is sides[0] else np.full_like(place, NOBODY)
    sample = np.where(samples[0] == NOBODY, samples[-1], samples[0])
    return replace(_joined([owners[first.step]], sample, place), is_paired=is_product)


def weights_operand(attention: Attention) -> Step:
    """The weights as the second product reads them."""
    return (attention.softmax, *attention.after)[-1]


def _derive(step: Step, parts: dict[Step, Owner]) -> Owner | None:
    parts = {source: owner for source, owner in parts.items() if owner.is_paired} or parts
    if not parts or step.dtype == "bool" or not step.size:
        return None
    data = {source: owner for source, owner in parts.items() if ("int" in source.dtype) == ("int" in step.dtype)}
    if kind(step) == "movement" and data:
        try:
            return _moved(step, data)
        except CannotReplay:
            return _lost(step, data)
    if step.op == "one_hot":
        (owner,) = parts.values()
        return replace(owner, sample=owner.sample[..., None], place=owner.place[..., None])
    owner = _combined(step, parts)
    if kind(step) in ("embedding", "movement") or not owner.stream:
        return replace(owner, stream=frozenset([step]))
    return _born(owner, step) if owner.awaits_positions and kind(step) == "linear" else owner


def batches(sources: Sequence[Source]) -> dict[int, range]:
    """Return the labels of the samples for each batch size among the inputs, as for 9 images and 5 texts.

    A single sample beside a larger batch is shared by all of that batch, and has no label.
    """
    sizes = sorted({source.samples for source in sources} - {1}, reverse=True) or [1]
    return {size: range(sum(sizes[:place]), sum(sizes[: place + 1])) for place, size in enumerate(sizes)}


def among(sample: Array, batch: range) -> Array:
    found: Array = (sample >= batch.start) & (sample < batch.stop)
    return found


def _in_one_batch(parts: dict[Step, Owner], labels: Iterable[range]) -> dict[Step, Owner]:
    """Return the operands' owners with only the samples of the largest batch, where several batches meet."""
    stop = next((x.stop for x in labels if any(among(part.sample, x).any() for part in parts.values())), 0)
    return {step: replace(x, sample=np.where(x.sample < stop, x.sample, NOBODY)) for step, x in parts.items()}


def find_owners(trace: Trace, sources: Sequence[Source], attentions: Sequence[Attention]) -> dict[Step, Owner]:
    """Steps that no token reaches, and masks, have no entry."""
    inputs, owners = input_steps(trace), {}
    labels = batches(sources)
    for number, source in enumerate(sources):
        step, nobody = inputs[source.name], np.full((1,) * len(source.shape), NOBODY)
        batch = labels.get(source.samples)
        sample = source.index_along(source.batch_axis) + batch.start if batch else nobody
        is_image = source.position_axis is None
        place = nobody if is_image else source.index_along(source.position_axis) + number * SPAN
        owners[step] = Owner(sample, place, frozenset([] if source.vocabulary else [step]), awaits_positions=is_image)
    ends = {step: attention for attention in attentions for step in (attention.product, attention.context)}
    for step in trace.nodes:
        if step.role == "op":
            parts = {source: owners[source] for source in operands(step) if source in owners}
            parts = _in_one_batch(parts, labels.values()) if len(labels) > 1 else parts
            owner = _attended(ends[step], step, parts) if step in ends else _derive(step, parts)
            if owner is not None:
                owners[step] = owner
    return owners
