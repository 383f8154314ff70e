"""Comparing one step of each run."""

from dataclasses import astuple, dataclass, field
from typing import Any, Literal

import numpy as np

from ..core.step import STATE_ROLES, Step
from ..core.values import Array
from .layout import Layout
from .measure import Gap, Tolerance, nearest_layout

Status = Literal["same", "different", "not-compared", "only-a", "only-b"]


@dataclass(eq=False)
class Pair:
    """A step of each run that stand for the same thing, or a step that only one run has."""

    a: Step | None
    b: Step | None
    status: Status
    gap: Gap | None = None  # None where the shapes do not fit or a value is missing
    layout: Layout | None = None  # from b's shape to a's, where b's values lie otherwise
    grad_gap: Gap | None = None

    @property
    def step(self) -> Step:
        step = self.a or self.b
        assert step is not None
        return step

    @property
    def steps(self) -> tuple[Step, Step]:
        assert self.a and self.b, "only one run has this step"
        return self.a, self.b

    def b_as_a(self) -> Array | None:
        """Return the value of `b` in the shape of `a`."""
        if self.gap is None or self.b is None or (value := self.b.value) is None:
            return None
        return self.layout(value) if self.layout else value


@dataclass
class Difference:
    """A step of each run, and what was measured there."""

    a: Step
    b: Step
    reason: str  # a key of `evidence` in the `diff` catalogue
    facts: dict[str, Any] = field(default_factory=dict)  # the fields of that text
    weights: Pair | None = None  # a weight that these steps read and that differs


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
    """Return whether two steps have the same values, whatever their types."""
    return pair.gap is not None and not pair.gap.cells


def _summaries_differ(a: Step, b: Step, tolerance: Tolerance) -> bool:
    """Return whether the summaries show that two values differ. They can never show that two are the same."""
    if a.summary is None or b.summary is None:
        return False
    x, y = (np.array(astuple(summary), dtype=float) for summary in (a.summary, b.summary))
    bound = 2 * tolerance.share(a.dtype, b.dtype) * np.abs([x[:2], y[:2]]).max() + (tolerance.atol or 0.0)
    return bool((np.abs(x[:4] - y[:4]) > bound).any() or (x[5:] != y[5:]).any())


def in_order_of_execution(pairs: list[Pair]) -> list[Pair]:
    """Return the pairs in the order of `a`. A step that only `b` has follows the pair that came before it in `b`."""
    place: dict[Pair, tuple[int, int]] = {pair: (pair.a.index, -1) for pair in pairs if pair.a}
    latest = -1
    for index, pair in sorted(((pair.b.index, pair) for pair in pairs if pair.b), key=lambda entry: entry[0]):
        latest = pair.a.index if pair.a else latest
        place.setdefault(pair, (latest, index))
    return sorted(pairs, key=place.__getitem__)
