"""A model that cannot tell the order of its tokens, tells it by the sample, or starts counting again with a cache."""

from collections.abc import Iterator

import numpy as np

from ..core.step import Step
from ..core.trace import Trace
from ..graph import ancestors
from ..read.rounding import rounding
from ..read.sequences.changes import twin_of
from ..read.sequences.grid import Grid
from ..read.sequences.inputs import TokenInput
from ..read.sequences.positions import Signal, find_signals, relative_bias, spread
from ..read.sequences.replay import values
from .case import Case
from .finding import Finding, Rank, found, not_checked, passed

_CODE = "position"


def _tells_apart(case: Case, grid: Grid, equal: Trace) -> bool | None:
    """Return whether the operands of an attention differ by position in a run on equal tokens, or None if unknown."""
    gaps = []
    for step in (grid.attention.queries, grid.attention.keys, grid.attention.values):
        if (twin := twin_of(step, equal)) is None or step not in case.tokens:
            return None
        gaps.append(spread(case, step, case.tokens[step], values(twin))[1] / (5 * rounding(step.dtype, depth=2)))
    return None if np.isnan(gaps).any() else max(gaps) > 1


def _by_experiment(case: Case, sequence: TokenInput, grids: list[Grid]) -> Finding:
    """Judge a sequence for which the graph shows no positions: a convolution or a recurrence may still bring them."""
    drawn = case.randomness[1] if case.randomness else None
    noisy = case.after(filter(None, [drawn and case.trace.get(drawn.name)]))
    equal = case.lab.with_equal_tokens(case)
    for grid in [each for each in grids if each.attention.product not in noisy] or grids[:1]:
        differ, product = _tells_apart(case, grid, equal), grid.attention.product
        if differ is not False:
            why = "mend-first" if product in noisy else "tokens" if differ is None else None
            return (not_checked(_CODE, why) if why else passed(_CODE)).assuming(ancestors([product]), Rank.EXPERIMENT)
    finding = found(_CODE, "no-position", min(grids[0].embeddings, key=lambda step: step.index), name=sequence.name)
    return finding.assuming([grids[0].attention.product], Rank.EXPERIMENT)


def _with_cache(signals: list[Signal], twice: Trace) -> Iterator[Finding]:
    """Where the positions are mixed in, the two calls that were fed one token must differ."""
    for signal in signals:
        site = signal.step.module, signal.step.source, signal.step.op
        first, second = ([x for x in twice if x.top_call == n and (x.module, x.source, x.op) == site] for n in (1, 2))
        if signal.by_position and first and second and not signal.by_sample:
            restarts = np.array_equal(values(first[-1]), values(second[-1]))
            yield found(_CODE, "restart", signal.step) if restarts else passed(_CODE, "cache")


def alone(case: Case) -> Iterator[Finding]:
    signals = list(find_signals(case))
    scrambled = case.after(step for step in case.trace.nodes if "scrambled" in step.marks)
    yield from (found(_CODE, "by-batch", x.step) for x in signals if x.by_sample and x.step not in scrambled)
    groups: dict[tuple[frozenset[Step], TokenInput], list[Grid]] = {}
    for grid in case.grids:
        sequence = case.sequence_at(grid.keys[1])
        if grid.is_self and sequence and sequence.vocabulary and sequence.length > 1:
            groups.setdefault((grid.embeddings, sequence), []).append(grid)
    for (embeddings, sequence), grids in groups.items():
        if any(signal.embeddings & embeddings for signal in signals):
            yield passed(_CODE)
        elif biased := next((grid for grid in grids if relative_bias(case, grid)), None):
            yield passed(_CODE).assuming([biased.attention.product], Rank.EXPERIMENT)
        else:
            yield _by_experiment(case, sequence, grids)
    if case.grids and not groups:
        yield not_checked(_CODE, "position")
    if case.assumptions.decode_twice:
        yield from _with_cache(signals, case.assumptions.decode_twice())
