"""Where two runs part: walk back from the results that differ, as far as the values that both runs have."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from ..core.step import Step
from ..read.computation import kind
from .by_value import Side, prints_of
from .measure import Tolerance
from .pairs import agrees, compare
from .result import First

_CANDIDATES = 24  # first suspects of a run that are tried as counterparts


@dataclass(frozen=True)
class Branch:
    """One run's side of a parting."""

    side: Side
    letter: str
    step: Step  # the first that the other run lacks; or a result, if the other run has all that leads to it
    suspects: frozenset[Step]

    @staticmethod
    def at(side: Side, letter: str, step: Step) -> Branch:
        return Branch(side, letter, step, frozenset([step]))

    @property
    def operands(self) -> list[Step]:
        """What `step` was made from. A result that is no suspect stands for its own value."""
        return self.side.operands(self.step) if self.step in self.suspects else [self.side.origin(self.step)]

    def onward(self) -> set[Step]:
        """`step`, and the suspects that come of it before the next layer with weights."""
        found, waiting = {self.step}, [self.step]
        while waiting:
            fresh = [each for each in self.side.readers(waiting.pop()) if each in self.suspects and each not in found]
            fresh = [each for each in fresh if not self.side.is_layer(each)]
            found.update(fresh)
            waiting += fresh
        return found


@dataclass(frozen=True)
class Parting:
    """Rules are written for a fault in `this` branch, and are tried both ways round."""

    this: Branch
    other: Branch
    tolerance: Tolerance  # the default one: a cause must show whatever the user has set
    names: dict[Step, Step]  # counterparts by name, in both directions

    def flipped(self) -> Parting:
        return replace(self, this=self.other, other=self.this)

    def first(self, this: Step, other: Step, code: str | None, reason: str, /, **facts: Any) -> First:
        a, b = (this, other) if self.this.letter == "A" else (other, this)
        return First(a, b, code, reason, {"this": self.this.letter, "other": self.other.letter, **facts})

    def equal(self, x: Step, y: Step) -> bool:
        return x.size == y.size and agrees(compare(x, y, self.tolerance.grown))

    def shares_an_operand(self) -> bool:
        return any(self.equal(x, y) for x in self.this.operands for y in self.other.operands)


def suspects(side: Side, results: Iterable[Step], matched: set[Step]) -> frozenset[Step]:
    """The units with a way to a result on which no value is found in the other run.

    A step that only goes about things differently is no suspect: a value further on matches again.
    """
    waiting = [side.origin(result) for result in results]
    found: set[Step] = set()
    while waiting:
        unit = waiting.pop()
        if unit not in found and unit not in matched and unit in side.activations:
            found.add(unit)
            waiting += side.operands(unit)
    return frozenset(found)


def branches(side: Side, letter: str, results: list[Step], matched: set[Step]) -> list[Branch]:
    """One for each suspect that was made from matched values alone, in order."""
    found = suspects(side, results, matched)
    starts = [unit for unit in side.units if unit in found and found.isdisjoint(side.operands(unit))]
    return [Branch(side, letter, step, found) for step in starts[:_CANDIDATES] or results[:1]]


def closest(ours: list[Branch], theirs: list[Branch], tolerance: Tolerance, names: dict[Step, Step]) -> Parting:
    """The earliest branch of either run with its counterpart. Runs may take independent steps in different orders."""

    def counterpart(places: list[tuple[int, int]]) -> tuple[tuple[bool, int], Parting]:
        partings = {place: Parting(ours[place[0]], theirs[place[1]], tolerance, names) for place in places}
        likeness = {place: _likeness(parting) for place, parting in partings.items()}
        best = max(places, key=likeness.__getitem__)
        return (not likeness[best][0], sum(best)), partings[best]

    from_ours, from_theirs = [(0, j) for j in range(len(theirs))], [(i, 0) for i in range(len(ours))]
    return min(counterpart(from_ours), counterpart(from_theirs), key=lambda found: found[0])[1]


def _likeness(parting: Parting) -> tuple[bool, ...]:
    x, y = parting.this.step, parting.other.step
    named = parting.names.get(x) is y
    keys = [
        {each.key for each in prints_of(branch.side.weights(branch.step)) if not each.is_flat}
        for branch in (parting.this, parting.other)
    ]
    same_weights = any(abs(one - two) < 1e-9 * one for one in keys[0] for two in keys[1])
    same_operand = parting.shares_an_operand()
    return (
        named or same_weights or same_operand,
        named,
        same_weights,
        same_operand,
        kind(x) == kind(y),
        x.size == y.size,
    )
