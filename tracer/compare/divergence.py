"""Where two runs diverge: walk back from the results that differ, as far as the values that both runs have."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

from .. import ops
from ..core.step import Step
from ..graph import reach
from ..read.curves import Curve
from ..read.rounding import SUM_ORDER
from .by_value import Side, fingerprints_of
from .measure import Tolerance
from .pairs import Difference, agrees, compare

_MAX_BRANCHES = 24  # of each run, that are tried as counterparts


@dataclass(frozen=True)
class Branch:
    """One run's side of a divergence."""

    side: Side
    step: Step  # the first that the other run lacks; or a result, if the other run has all that leads to it
    unmatched: frozenset[Step]  # the units with a way to a result on which no value is found in the other run

    @staticmethod
    def at(side: Side, step: Step) -> Branch:
        return Branch(side, step, frozenset([step]))

    @property
    def has_ended(self) -> bool:
        """Whether `step` is a result whose values the other run has too."""
        return self.step not in self.unmatched

    @property
    def passes_on(self) -> bool:
        """Whether the branch takes its operand straight to the next layer, or returns it."""
        return self.has_ended or self.side.is_layer(self.step)

    @property
    def operands(self) -> list[Step]:
        """The units that `step` was made from. Where the branch has ended, the result stands for itself."""
        return [self.side.origin(self.step)] if self.has_ended else self.side.operands(self.step)

    @property
    def sources(self) -> list[Step]:
        """The operands in the layouts in which `step` reads them."""
        return [self.step.origin] if self.has_ended else self.side.sources(self.step)

    @property
    def curve(self) -> Curve | None:
        """The activation function that `step` is a part of."""
        return next((each for each in self.side.curves if self.step in each.steps and not self.has_ended), None)

    def onward(self) -> list[Step]:
        """Return `step`, and the unmatched units that come of it before the next layer with weights."""

        def readers(step: Step) -> list[Step]:
            return [each for each in self.side.readers(step) if each in self.unmatched and not self.side.is_layer(each)]

        return reach([self.step], readers)


@dataclass(frozen=True)
class Divergence:
    """A branch of each run, made from values that both have."""

    this: Branch
    other: Branch
    tolerance: Tolerance  # the default one: a cause must show whatever the user has set
    names: dict[Step, Step]  # counterparts by name, in both directions

    @property
    def steps(self) -> tuple[Step, Step]:
        return self.this.step, self.other.step

    def flipped(self) -> Divergence:
        return replace(self, this=self.other, other=self.this)

    def between(self, this: Step, other: Step, reason: str, /, **facts: Any) -> Difference:
        """Return the difference between a step of this run and one of the other."""
        letters = {"this": self.this.side.letter, "other": self.other.side.letter}
        a, b = (this, other) if letters["this"] == "A" else (other, this)
        return Difference(a, b, reason, letters | facts)

    def equal(self, x: Step, y: Step) -> bool:
        return x.size == y.size and agrees(compare(x, y, self.tolerance.grown))

    def shares_an_operand(self) -> bool:
        return any(self.equal(x, y) for x in self.this.operands for y in self.other.operands)

    def shares_all_operands(self) -> bool:
        ours, theirs = self.this.operands, self.other.operands
        return len(ours) == len(theirs) and all(any(self.equal(x, y) for y in theirs) for x in ours)


def branches(side: Side, results: list[Step], matched: set[Step]) -> list[Branch]:
    """Return a branch for each unmatched unit that was made from matched values alone, in order.

    A step that only goes about things differently starts none: a value further on matches again.
    """
    lacking = side.activations - matched
    reached = reach(map(side.origin, results), lambda unit: side.operands(unit) if unit in lacking else ())
    unmatched = frozenset(lacking.intersection(reached))
    starts = [unit for unit in side.units if unit in unmatched and unmatched.isdisjoint(side.operands(unit))]
    return [Branch(side, step, unmatched) for step in starts[:_MAX_BRANCHES] or results[:1]]


def closest(ours: list[Branch], theirs: list[Branch], tolerance: Tolerance, names: dict[Step, Step]) -> Divergence:
    """Return the earliest branch of either run with its counterpart. Independent steps may come in any order."""

    def counterpart(places: list[tuple[int, int]]) -> tuple[tuple[bool, int], Divergence]:
        candidates = {place: Divergence(ours[place[0]], theirs[place[1]], tolerance, names) for place in places}
        likeness = {place: _likeness(candidate) for place, candidate in candidates.items()}
        best = max(places, key=likeness.__getitem__)
        return (not likeness[best][0], sum(best)), candidates[best]

    from_ours, from_theirs = [(0, j) for j in range(len(theirs))], [(i, 0) for i in range(len(ours))]
    return min(counterpart(from_ours), counterpart(from_theirs), key=lambda found: found[0])[1]


def _likeness(at: Divergence) -> tuple[bool, ...]:
    """Return the signs that two branches are counterparts, the surest first."""
    x, y = at.steps
    ours, theirs = (
        {each.key for each in fingerprints_of(branch.side.weights(branch.step)) if not each.is_flat}
        for branch in (at.this, at.other)
    )
    same_weights = any(math.isclose(one, two, rel_tol=SUM_ORDER) for one in ours for two in theirs)
    sure = at.names.get(x) is y, same_weights, at.shares_an_operand()
    return any(sure), *sure, ops.kind(x) == ops.kind(y), x.size == y.size
