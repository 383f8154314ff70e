"""Comparing one step of each run."""

from dataclasses import astuple

import numpy as np

from ..core.step import STATE_ROLES, Step
from .measure import Tolerance, nearest_layout
from .result import Pair


def compare(a: Step, b: Step, tolerance: Tolerance, any_layout: bool = True) -> Pair:
    if all(step.origin.role in (*STATE_ROLES, "input") and step.phase == "forward" for step in (a, b)):
        tolerance = tolerance.given
    retyped = a.dtype != b.dtype and not tolerance.is_set
    x, y = a.value, b.value
    if x is None or y is None:
        reshaped = a.size != b.size if any_layout else a.shape != b.shape
        return Pair(a, b, "different" if retyped or reshaped or _summaries_differ(a, b, tolerance) else "not-compared")
    gap, layout = tolerance.gap(x, y) if x.shape == y.shape else None, None
    nearest = nearest_layout(x, y) if any_layout and (gap is None or gap.cells) else None
    if nearest and (gap is None or nearest.reorders):
        moved = tolerance.gap(x, nearest(y))
        if gap is None or not moved.cells:
            gap, layout = moved, nearest
    return Pair(a, b, "different" if gap is None or gap.cells or retyped else "same", gap, layout)


def agrees(pair: Pair) -> bool:
    """In its values, whatever their types."""
    return pair.gap is not None and not pair.gap.cells


def _summaries_differ(a: Step, b: Step, tolerance: Tolerance) -> bool:
    """Summaries can show that two values differ, though never that they are the same."""
    if a.summary is None or b.summary is None:
        return False
    x, y = (np.array(astuple(summary), dtype=float) for summary in (a.summary, b.summary))
    bound = 2 * tolerance.share(a.dtype, b.dtype) * np.abs([x[:2], y[:2]]).max() + (tolerance.atol or 0.0)
    return bool((np.abs(x[:4] - y[:4]) > bound).any() or (x[5:] != y[5:]).any())


def in_order_of_execution(pairs: list[Pair]) -> list[Pair]:
    """By the order of `a`. A step that only `b` has follows the pair that came before it in `b`."""
    place: dict[Pair, tuple[int, int]] = {pair: (pair.a.index, -1) for pair in pairs if pair.a}
    latest = -1
    for index, pair in sorted(((pair.b.index, pair) for pair in pairs if pair.b), key=lambda entry: entry[0]):
        latest = pair.a.index if pair.a else latest
        place.setdefault(pair, (latest, index))
    return sorted(pairs, key=place.__getitem__)
