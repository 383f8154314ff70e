"""That a model which takes token ids can tell their order, and by the position rather than by the sample."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .. import ops
from ..core.step import Step
from ..core.values import Array
from ..mistakes.report import Phrase, Verdict
from .case import Case
from .grid import Grid
from .owners import NOBODY, Owner
from .probe import uniform
from .replay import kind, operands, values
from .sources import Source


class Signal(NamedTuple):
    """A step that gives tokens something that depends on where they stand."""

    step: Step
    stream: frozenset[Step]
    by_sample: bool
    by_position: bool


def _spread(case: Case, step: Step, owner: Owner, array: Array) -> tuple[float, float]:
    """How far the cells of real tokens differ, for their size: between samples, and between positions."""
    sample, place, array = (np.broadcast_to(each, step.shape) for each in (owner.sample, owner.place, array))
    is_followed = (sample >= 0) | (owner.sample == NOBODY).all()  # one sample beside a larger batch has no label
    real = is_followed & (place >= 0) & ~case.is_padding(owner.sample, owner.place)
    sample, place, array = sample[real], place[real], array[real]
    order = np.lexsort((place, sample))
    _, starts, counts = np.unique(sample[order] << 32 | place[order], return_index=True, return_counts=True)
    if not array.size or np.ptp(counts) or not np.isfinite(array).all():
        return np.nan, np.nan
    rows, size = array[order].reshape(len(starts), -1), max(float(abs(array).max()), 1e-30)
    gaps = []
    for group in (place[order][starts], sample[order][starts]):  # each token against the first of its group
        _, first, member = np.unique(group, return_index=True, return_inverse=True)
        gaps.append(float(abs(rows - rows[first[member]]).max()) / size)
    return gaps[0], gaps[1]


def _signal(case: Case, step: Step, owner: Owner) -> Signal | None:
    for side, axes in ops.wiring(step).values():
        spans = [axis for axis, size in zip(axes, side.shape, strict=True) if size > 1 and isinstance(axis, int)]
        if side in case.owners or side in case.random or side.dtype == "bool" or not any(owner.varies(spans)):
            continue
        array = values(side)
        if side in case.learned and not array.any():  # a table that starts at zero will learn to differ
            array = np.arange(side.size).reshape(side.shape)
        by_sample, by_position = (gap > 1e-6 for gap in _spread(case, step, owner, array))
        by_sample &= side not in case.given
        if by_sample or by_position:
            return Signal(step, owner.stream, by_sample, by_position)
    return None


def find_signals(case: Case) -> Iterator[Signal]:
    """The first of each stream."""
    told: set[Step] = set()
    counts = set(case.live or case.owners)  # a sum that is thrown away tells nothing
    for step, owner in case.owners.items():
        is_open = kind(step) == "elementwise" and step in counts and not owner.is_paired and not owner.stream <= told
        if is_open and len(operands(step)) > 1 and (signal := _signal(case, step, owner)):
            told |= signal.stream
            yield signal


def _biased(case: Case, grid: Grid) -> Step | None:
    """The step that adds a relative position to the scores, as ALiBi and T5 do."""
    response = case.responses.get(grid)
    if response is None or grid.attention.product in case.blamed:
        return None
    for step, bias in response.at_zero.items():
        shown = np.ma.masked_array(bias, response.hidden | case.is_padding(*grid.keys))
        is_learned = any(side in case.learned and side.size >= bias.shape[1] for side in grid.sides(step))
        if is_learned or (shown.max(1) > shown.min(1)).any():
            return step
    return None


def _tells_equal_tokens_apart(case: Case, grids: list[Grid]) -> bool | None:
    """The experiment: one token at every position. Only something that knows the order can make them differ."""
    inputs = case.inputs
    for source in case.sources:
        inputs = uniform(inputs, source) if source.vocabulary else inputs
    for padding in case.paddings:
        inputs = inputs | padding.write(inputs)
    trace, gaps = case.subject.run(inputs, train=False), []
    for attention in (grid.attention for grid in grids):
        for step in (attention.queries, attention.keys, attention.values):
            twin = trace.get(step.name)
            if twin is None or twin.shape != step.shape or step not in case.owners:
                return None
            rounding = 1e-4 if step.dtype in ("float32", "float64") else 0.05
            gaps.append(_spread(case, step, case.owners[step], values(twin))[1] / rounding)
    return None if np.isnan(gaps).any() else max(gaps) > 1


def _by_experiment(case: Case, source: Source, grids: list[Grid]) -> Verdict:
    """For a stream in which the graph shows no positions: a convolution or a recurrence may still bring them."""
    spoilt, first = case.after(case.blamed), grids[0]
    sound = [grid for grid in grids if grid.attention.product not in spoilt]
    differ = _tells_equal_tokens_apart(case, sound or [first])
    if differ is False and first.attention.product not in case.blamed:
        start = min(first.stream, key=lambda step: step.index)
        return Verdict(
            "finding", "position", Phrase("no-position", name=source.name), start, Phrase("mend.no-position")
        )
    if differ and sound:
        return Verdict("passed", "position", Phrase("pass.position"))
    return Verdict("not-checked", "position", Phrase("skip.mend-first" if case.blamed else "skip.tokens"))


def check_positions(case: Case) -> Iterator[Verdict]:
    signals = list(find_signals(case))
    spoilt = case.after(step for step in case.trace.nodes if "scrambled" in step.marks)
    for signal in signals:
        if signal.by_sample and signal.step not in spoilt:
            yield Verdict("finding", "position", Phrase("by-batch"), signal.step)
    streams: dict[tuple[frozenset[Step], Source], list[Grid]] = {}
    for grid in case.grids:
        source = case.source_at(grid.keys[1])
        if grid.is_self and source and source.vocabulary and source.length > 1:
            streams.setdefault((grid.stream, source), []).append(grid)
    for (stream, source), grids in streams.items():
        if any(signal.stream & stream for signal in signals) or any(_biased(case, grid) for grid in grids):
            yield Verdict("passed", "position", Phrase("pass.position"))
        else:
            yield _by_experiment(case, source, grids)
    if case.grids and not streams:
        yield Verdict("not-checked", "position", Phrase("skip.position"))
