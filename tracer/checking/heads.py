"""The axes of attention: that the keys of a query are the positions of its sample, and share one softmax."""

from collections.abc import Iterator

import numpy as np

from .. import ops
from ..core.step import Step
from ..core.values import Array
from ..mistakes.report import Phrase, Verdict
from .case import Case
from .grid import Grid, to_rows
from .owners import among, batches, varies
from .replay import kind, summed_axes, use_of

_RESHAPES = ("view", "reshape", "view_as", "reshape_as", "unflatten", "flatten")
Tokens = tuple[Array, Array]  # the sample and the place of each cell of a table


def _way_in(case: Case, operand: Step) -> list[Step]:
    """The steps that shaped an operand of attention, from its projection on."""
    way = [operand]
    while kind(way[-1]) in ("movement", "elementwise", "norm") and (earlier := case.data_of(way[-1])):
        way.append(earlier[0])
    return way[::-1]


def _way_out(case: Case, context: Step) -> list[Step]:
    """The context, and the steps that shape it until something is computed from it."""
    way = [context]
    while onward := [step for step in case.trace.consumers(way[-1]) if kind(step) in ("movement", "attention")]:
        way.append(onward[0])
    return way


def _regroupings(steps: list[Step]) -> list[Step]:
    """Those of these steps that deal features out anew."""
    reshapes = [step for step in steps if step.op in _RESHAPES]
    marked = [step for step in reshapes if "scrambled" in step.marks]
    return marked or [step for step in reshapes if step.shape[-1:] != step.sources[0].shape[-1:]]


def _scrambled(key: str, step: Step) -> Verdict:
    return Verdict("finding", "heads-scrambled", Phrase(key, before=step.sources[0].shape, after=step.shape), step)


def _is_tidy(case: Case, step: Step) -> bool:
    """Whether samples and positions lie along separate axes."""
    owner = case.owners.get(step)
    return owner is not None and not any(all(owner.varies([axis])) for axis in range(len(step.shape)))


def _tokens(case: Case, product: Step, operand: Step, summed: bool) -> Tokens | None:
    """An operand's tokens, with a column for each cell that the product sums over, or else for each of its own rows."""
    owner, use = case.owners.get(operand), use_of(product, operand)
    if owner is None or use is None:
        return None
    shared = {label for other in ops.wiring(product).values() if other != use for label in other.axes}
    axes = summed_axes(product, operand) if summed else [axis for axis, x in enumerate(use.axes) if x not in shared]
    varying = np.broadcast_shapes(owner.sample.shape, owner.place.shape)
    shape = tuple(size if axis in axes else varying[axis] for axis, size in enumerate(operand.shape))
    return to_rows(owner.sample, shape, axes), to_rows(owner.place, shape, axes)


def _is_jumble(sample: Array, place: Array, was_tidy: bool) -> bool:
    """Whether a row of tokens is no sequence.

    Grouped queries repeat tokens and windows leave some out, but only a wrong reshape does both. It may also make
    a row of bits of several samples.
    """
    place = np.where(place < 0, -1 - np.arange(place.shape[1]), place)
    distinct = 1 + (np.diff(np.sort(place + (sample << 32), axis=1), axis=1) != 0).sum(1)
    positions = len(np.unique(place))
    if ((distinct < place.shape[1]) & (distinct < positions)).any():
        return True
    is_whole_batch = place.shape[1] >= len(np.unique(sample)) * positions
    return was_tidy and varies(sample, (1,)) and varies(place, (1,)) and not is_whole_batch


def _is_sequence(tokens: Tokens | None) -> bool:
    """Whether each row holds positions in their order."""
    return tokens is not None and tokens[1].shape[1] > 1 and bool((np.diff(tokens[1]) == 1).all())


def _split(case: Case, grid: Grid) -> Verdict | None:
    attention, faults = grid.attention, []
    sequences = {
        attention.queries: _tokens(case, attention.product, attention.queries, summed=False),
        attention.keys: grid.keys,
        attention.values: _tokens(case, attention.context, attention.values, summed=True),
    }
    for operand, tokens in sequences.items():
        way = _way_in(case, operand)
        vectors = None if operand is attention.values else _tokens(case, attention.product, operand, summed=True)
        # A missing transpose fits if a head is as wide as the sequence is long. Channel attention turns the values too.
        is_turned = tokens and _is_sequence(vectors) and not varies(tokens[1], (1,))
        if is_turned and _is_sequence(sequences[attention.values]):
            phrase, mend = Phrase("untransposed"), Phrase("mend.untransposed")
            return Verdict("finding", "heads-scrambled", phrase, attention.product, mend)
        if tokens is None or not (steps := _regroupings(way)):
            continue
        if vectors and any(varies(labels, (1,)) for labels in vectors):  # a reshape stands in for Kᵀ
            faults.append(_scrambled("transposed", steps[-1]))
        elif _is_jumble(*tokens, _is_tidy(case, way[0])) or ("scrambled" in steps[0].marks and varies(tokens[0], (1,))):
            faults.append(_scrambled("split", steps[0]))
    return next(iter(faults), None)


def _merge(case: Case, grid: Grid) -> Verdict | None:
    way = _way_out(case, grid.attention.context)
    last, steps = way[-1], _regroupings(way[1:])
    owner = case.owners.get(last)
    if not steps or owner is None or not last.shape:
        return None
    features = len(last.shape) - 1
    samples, positions = owner.varies([features])
    is_flattened = last.size == last.shape[-1] * len(np.unique(owner.sample)) and not samples
    is_read_by_row = any(kind(reader) == "linear" for reader in case.trace.consumers(last))
    is_channels_first = len(np.unique(owner.place)) == last.shape[-1] and not is_read_by_row
    rows_are_mixed = (samples or positions) and not is_flattened and not is_channels_first
    rows_are_misplaced = len(last.shape) > 2 and _is_tidy(case, way[0]) and not _is_tidy(case, last)
    return _scrambled("merge", steps[0]) if rows_are_mixed or (rows_are_misplaced and min(last.shape) > 1) else None


def _samples(case: Case, grid: Grid) -> Verdict | None:
    asking, asked = grid.queries[0], grid.keys[0]
    if not any((among(asked, x) & among(asking, x) & (asked != asking)).any() for x in batches(case.sources).values()):
        return None
    source = case.source_at(grid.keys[1])
    if source and not varies(grid.keys[1], (1,)):
        phrase = Phrase("along-batch", name=source.name, samples=source.samples, length=source.length)
    else:
        phrase = Phrase("across-batch")
    return Verdict("finding", "batch-leak", phrase, grid.attention.product)


def _softmax(grid: Grid) -> Verdict | None:
    attention, softmax, over = grid.attention, grid.attention.softmax, grid.attention.softmax_axes
    row_of = np.full(attention.product.size + 1, -1)
    row_of[grid.order] = np.arange(len(grid.order))[:, None]
    rows = row_of[grid.cells[softmax]]
    if not varies(rows, over):
        return None
    right = [axis for axis, size in enumerate(softmax.shape) if size > 1 and not varies(rows, (axis,))]
    what = Phrase("over.queries" if varies(np.append(grid.queries[1], -1)[rows], over) else "over.other")
    phrase = Phrase("softmax", axis=", ".join(map(str, over)), over=what, right=right[0] if right else rows.ndim - 1)
    return Verdict("finding", "softmax-axis", phrase, softmax)


def check_heads(case: Case) -> Iterator[Verdict]:
    """It blames the product of an attention whose axes are wrong. Its masks would seem wrong too, so they wait."""
    for grid in case.grids:
        before = _split(case, grid) or _samples(case, grid)
        for fault in filter(None, (before, _softmax(grid))):
            case.blamed.add(grid.attention.product)
            yield fault
        if not before and (merge := _merge(case, grid)) and merge.step:
            case.blamed.add(merge.step)
            yield merge
        if grid.order.shape[1] == 1:
            yield from (Verdict("not-checked", x, Phrase("skip.one-key")) for x in ("softmax-axis", "heads-scrambled"))
            continue
        yield Verdict("passed", "softmax-axis", Phrase("pass.softmax"))
        if (grid.keys[1] >= 0).any():
            yield Verdict("passed", "heads-scrambled", Phrase("pass.heads"))
        else:
            yield Verdict("not-checked", "heads-scrambled", Phrase("skip.tokens"))
