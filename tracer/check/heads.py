"""The axes of attention: that the keys of a query are the positions of its sample, and share one softmax."""

from collections.abc import Iterator

import numpy as np

from .. import ops
from ..analysis.findings import Phrase, Verdict
from ..core.step import Step
from ..core.values import Array
from .case import Case
from .grid import Grid, to_rows
from .owners import varies
from .replay import kind

_RESHAPES = ("view", "reshape", "view_as", "reshape_as", "unflatten", "flatten")


def _way_in(case: Case, operand: Step) -> list[Step]:
    """An operand of attention, and the steps that shaped it, back to its projection."""
    way = [operand]
    while kind(way[-1]) in ("movement", "elementwise", "norm") and (earlier := case.data_of(way[-1])):
        way.append(earlier[0])
    return way


def _regrouping(steps: list[Step]) -> Step | None:
    """The first of these steps that deals features out anew."""
    reshapes = [step for step in steps if step.op in _RESHAPES]
    marked = [step for step in reshapes if "scrambled" in step.marks]
    return next(iter(marked or [step for step in reshapes if step.shape[-1:] != step.sources[0].shape[-1:]]), None)


def _repeats_some_and_lacks_others(sample: Array, place: Array) -> bool:
    """In a row of tokens. Grouped queries repeat tokens and windows lack some, but neither does both."""
    if place.min() < 0:
        place = np.where(place < 0, -1 - np.arange(place.shape[1]), place)
    tokens = np.sort(place + (sample.astype(np.int64) << 32), axis=1)
    distinct = 1 + (np.diff(tokens, axis=1) != 0).sum(1)
    return bool(((distinct < tokens.shape[1]) & (distinct < len(np.unique(place)))).any())


def _own_rows(case: Case, product: Step, operand: Step, summed: bool) -> tuple[Array, Array] | None:
    """An operand's tokens, with a column for each cell that the product sums over, or else keeps apart."""
    owner, uses = case.owners.get(operand), list(ops.wiring(product).values())
    use = next((use for use in uses if use.step is operand), None)
    if owner is None or use is None:
        return None
    others = {label for other in uses if other is not use for label in other.axes}
    sums = [isinstance(label, int) and label >= len(product.shape) for label in use.axes]
    axes = [axis for axis, label in enumerate(use.axes) if (sums[axis] if summed else label not in others)]
    shape = tuple(
        size if axis in axes else max(owner.sample.shape[axis], owner.place.shape[axis])
        for axis, size in enumerate(operand.shape)
    )
    return to_rows(owner.sample, shape, axes), to_rows(owner.place, shape, axes)


def _split(case: Case, grid: Grid) -> Verdict | None:
    attention = grid.attention
    product = attention.product
    rows = {
        attention.keys: grid.keys,
        attention.queries: _own_rows(case, product, attention.queries, summed=False),
        attention.values: _own_rows(case, attention.context, attention.values, summed=True),
    }
    culprits = []
    for operand, tokens in rows.items():
        if tokens is None or not (step := _regrouping(_way_in(case, operand)[::-1])):
            continue
        mixes = varies(tokens[0], (1,)) and (varies(tokens[1], (1,)) or "scrambled" in step.marks)
        is_whole = tokens[0].shape[1] >= len(np.unique(tokens[0])) * len(np.unique(tokens[1]))
        was_tidy = _is_tidy(case, _way_in(case, operand)[-1])
        if _repeats_some_and_lacks_others(*tokens) or (mixes and was_tidy and not is_whole):
            culprits.append(step)
    if not culprits:
        return None
    step = min(culprits, key=lambda each: each.index)
    return Verdict("finding", "heads-scrambled", Phrase("split", before=step.sources[0].shape, after=step.shape), step)


def _is_tidy(case: Case, step: Step) -> bool:
    """Whether samples and positions lie along separate axes."""
    owner = case.owners.get(step)
    return owner is not None and not any(all(owner.varies([axis])) for axis in range(len(step.shape)))


def _way_out(case: Case, context: Step) -> list[Step]:
    """The context, and the steps that shape it until something is computed from it."""
    way = [context]
    while onward := [step for step in case.trace.consumers(way[-1]) if kind(step) in ("movement", "attention")]:
        way.append(onward[0])
    return way


def _merge(case: Case, grid: Grid) -> Verdict | None:
    way = _way_out(case, grid.attention.context)
    last, step = way[-1], _regrouping(way[1:])
    owner = case.owners.get(last)
    if step is None or owner is None or not last.shape:
        return None
    features = len(last.shape) - 1
    is_flattened = last.size == last.shape[-1] * len(np.unique(owner.sample)) and not owner.varies([features])[0]
    is_channels_first = any(kind(reader) == "convolution" for reader in case.trace.consumers(last))
    has_features = any(size > 1 and not any(owner.varies([axis])) for axis, size in enumerate(last.shape))
    is_read_by_row = not has_features or any(kind(reader) == "linear" for reader in case.trace.consumers(last))
    if any(owner.varies([features])) and is_read_by_row and not (is_flattened or is_channels_first):
        return Verdict(
            "finding", "heads-scrambled", Phrase("merge", before=step.sources[0].shape, after=step.shape), step
        )
    return None


def _samples(case: Case, grid: Grid) -> Verdict | None:
    asking, asked = grid.queries[0], grid.keys[0]
    if not ((asked >= 0) & (asking >= 0) & (asked != asking)).any():
        return None
    source = case.source_at(grid.keys[1])
    if source and not varies(grid.keys[1], (1,)):
        phrase = Phrase("along-batch", name=source.name, samples=source.samples, length=source.length)
    else:
        phrase = Phrase("across-batch")
    return Verdict("finding", "batch-leak", phrase, grid.attention.product)


def _softmax(grid: Grid) -> Verdict | None:
    attention = grid.attention
    softmax, cells = attention.softmax, grid.cells[attention.softmax]
    row_of = np.full(attention.product.size + 1, -1)
    row_of[grid.order] = np.arange(len(grid.order))[:, None]
    rows = row_of[cells]
    if not varies(rows, tuple(attention.softmax_axes)):
        return None
    right = [axis for axis, size in enumerate(softmax.shape) if size > 1 and not varies(rows, (axis,))]
    asking = np.append(grid.queries[1], -1)[rows]
    over = "queries" if varies(asking, tuple(attention.softmax_axes)) else "other"
    fields = {
        "axis": ", ".join(map(str, attention.softmax_axes)),
        "right": right[0] if right else len(softmax.shape) - 1,
    }
    return Verdict("finding", "softmax-axis", Phrase("softmax", over=Phrase(f"over.{over}"), **fields), softmax)


def check_heads(case: Case) -> Iterator[Verdict]:
    """An attention with a fault here is not examined further: its masks would seem wrong too."""
    for grid in case.grids:
        attention = grid.attention
        fault = _split(case, grid) or _samples(case, grid)
        if not fault:
            is_followed = (grid.keys[1] >= 0).any()
            yield (
                Verdict("passed", "heads-scrambled", Phrase("pass.heads"))
                if is_followed
                else Verdict("not-checked", "heads-scrambled", Phrase("skip.tokens"))
            )
            if merge := _merge(case, grid):
                case.blamed.add(merge.step or attention.context)
                yield merge
        for verdict in (fault, _softmax(grid)):
            if verdict:
                case.blamed.add(attention.product)
                yield verdict
        yield Verdict("passed", "softmax-axis", Phrase("pass.softmax"))
