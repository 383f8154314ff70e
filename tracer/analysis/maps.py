"""Attention as the page and the figures show it: maps by layer, and the cells that a mask hides."""

from collections import Counter
from typing import NamedTuple

from ..core.step import Step
from ..core.trace import Trace
from ..ops import kind_of
from .attention import Attention

HIDDEN = -9000  # a score at or below this counts as masked: masks fill in or add -10,000 or less


class Layer(NamedTuple):
    """The weights of one attention. While generating it runs once for each token, and has several `calls`."""

    calls: list[Step]
    axes: list[int]  # of the queries and the keys
    cross: bool


def layers(trace: Trace, found: list[Attention]) -> list[Layer]:
    by_place: dict[object, Layer] = {}
    within_call: Counter[object] = Counter()
    for attention in found:
        step, rank = attention.weights, len(attention.weights.shape)
        if rank < 2:
            continue
        within_call[step.module, step.top_call] += 1
        place = (step.module, within_call[step.module, step.top_call], rank) if trace.meta.get("generation") else step
        query, key = attention.query_axis, attention.key_axis
        axes = [rank - 2, rank - 1] if query is None or key is None else [query, key]
        by_place.setdefault(place, Layer([], axes, attention.cross)).calls.append(step)
    return list(by_place.values())


def masking_scores(trace: Trace, found: list[Attention]) -> dict[Step, Step]:
    """For each step from a mask to the weights, the scores that show which of its cells are hidden."""
    scores = {}
    for attention in found:
        if attention.masks:
            start = min(mask.step.index for mask in attention.masks)
            scores |= {step: step for step in attention.path if step.index >= start}
            later = [attention.softmax, attention.weights]
            later += [step for step in trace.consumers(attention.weights) if kind_of(step).name == "dropout"]
            scores |= {step: attention.scores for step in later if step.shape == attention.scores.shape}
    return scores
