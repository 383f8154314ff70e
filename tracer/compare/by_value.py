"""Pairing the steps of two implementations by their values, whatever their names and layouts."""

import math
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .. import ops
from ..core.step import Call, Step, steps_in
from ..core.trace import Trace
from ..core.values import Array
from ..read.computation import Computation
from ..read.curves import Curve, find_curves
from ..read.rounding import SUM_ORDER
from .measure import Tolerance, magnitudes, nearest_layout
from .pairs import Pair, agrees, compare

_NEIGHBOURS = 12  # on each side of a fingerprint. It keeps the work linear where many steps look alike
_TRIES = 4


@dataclass(eq=False)
class Fingerprint:
    """Two numbers, which no layout changes, of one step or of the steps that one line makes in a loop over heads."""

    steps: tuple[Step, ...]
    mean: float
    rms: float

    @property
    def key(self) -> float:
        return self.mean + self.rms  # a softmax fixes the first, and a norm the second

    @property
    def size(self) -> int:
        return self.steps[0].size * len(self.steps)

    @property
    def is_flat(self) -> bool:
        return math.isclose(self.mean, self.rms, rel_tol=SUM_ORDER)

    def value(self) -> Array:
        return np.stack([np.asarray(step.value) for step in self.steps])


def fingerprints_of(steps: Iterable[Step]) -> list[Fingerprint]:
    return [
        Fingerprint((step,), *magnitudes(value)) for step in steps if step.size and (value := step.value) is not None
    ]


class Index:
    """Fingerprints, sorted so that the near ones are found without looking at the rest."""

    def __init__(self, fingerprints: list[Fingerprint]) -> None:
        self.by_size: defaultdict[int, list[Fingerprint]] = defaultdict(list)
        for each in sorted(fingerprints, key=lambda each: each.key):
            self.by_size[each.size].append(each)

    def near(self, wanted: Fingerprint, tolerance: Tolerance) -> list[Fingerprint]:
        row = self.by_size[wanted.size]
        middle = bisect_left(row, wanted.key, key=lambda each: each.key)
        around = row[max(middle - _NEIGHBOURS, 0) : middle + _NEIGHBOURS]
        share = tolerance.share(*{each.steps[0].dtype for each in (wanted, *around)})
        reach = (4 * share + 1e-12) * wanted.key + 2 * (tolerance.atol or 0.0)
        found = [other for other in around if abs(wanted.key - other.key) <= reach]
        return sorted(found, key=lambda other: abs(wanted.key - other.key))


class Side(Computation):
    """One of the two runs."""

    def __init__(self, trace: Trace, letter: str) -> None:
        super().__init__(trace)
        self.letter = letter

    @cached_property
    def fingerprints(self) -> list[Fingerprint]:
        singles = fingerprints_of(self.units)
        loops: defaultdict[Hashable, list[Fingerprint]] = defaultdict(list)
        for each in singles:
            step = each.steps[0]
            loops[self.place(step), re.sub(r"\d+", "", step.module), step.op, step.variable, step.shape].append(each)
        return singles + [_joined(parts) for parts in loops.values() if len(parts) > 1]

    @cached_property
    def index(self) -> Index:
        return Index(self.fingerprints)

    @cached_property
    def curves(self) -> list[Curve]:
        return find_curves(self)

    @property
    def depth(self) -> int:
        """The number of computed values along the longest path through the run."""
        return max((self.level(unit)[0] for unit in self.units), default=1)

    def result_of(self, call: Call) -> Step | None:
        """Return the first tensor that a top-level call returned, or else the last step that it made."""
        made = (step for step in reversed(self.trace.steps) if step.top_call <= self.calls.index(call) + 1)
        return next(steps_in(call.output), None) or next(made, None)


def _joined(parts: list[Fingerprint]) -> Fingerprint:
    mean, square = np.mean([(part.mean, part.rms**2) for part in parts], axis=0)
    return Fingerprint(tuple(part.steps[0] for part in parts), float(mean), math.sqrt(square))


class Matches:
    """The units of each run whose values the other run has too."""

    def __init__(self, a: Side, b: Side, known: list[Pair], tolerance: Tolerance) -> None:
        self.tolerance = tolerance
        self.pairs: list[Pair] = []
        self.steps = {step for pair in known if agrees(pair) for step in (pair.a, pair.b) if step}
        for ours, theirs in ((a, b), (b, a)):
            for each in ours.fingerprints:
                if not self.steps.issuperset(each.steps):
                    near = sorted(theirs.index.near(each, tolerance), key=lambda other: other.steps[0] in self.steps)
                    any(self._match(*((each, other) if ours is a else (other, each))) for other in near[:_TRIES])
        for side in (a, b):  # a step that changes nothing, as a factor on zeros does, is not where the runs part
            for unit in side.units:
                given = side.sources(unit)
                is_next = unit not in self.steps and len(given) == 1 and side.origin(given[0]) in self.steps
                if is_next and unit.stored and np.array_equal(np.asarray(unit.value), np.asarray(given[0].value)):
                    self.steps.add(unit)

    def _match(self, a: Fingerprint, b: Fingerprint) -> bool:
        if a.is_flat and ops.kind(a.steps[0]) != ops.kind(b.steps[0]):  # a constant matches by chance
            return False
        if len(a.steps) == len(b.steps) == 1:
            if not agrees(pair := compare(a.steps[0], b.steps[0], self.tolerance)):
                return False
            self.pairs.append(pair)
        else:
            x, y = a.value(), b.value()
            layout = nearest_layout(x, y)
            if layout is None or not self.tolerance.agree(x, layout(y)):
                return False
            self.pairs += [Pair(x, y, "same") for x in a.steps for y in b.steps[: 1 if a.steps[1:] else None]]
        self.steps.update(a.steps, b.steps)
        return True


def pair_by_role(a: Side, b: Side, matched: set[Step], tolerance: Tolerance) -> list[Pair]:
    """Pair what is not matched by value: layers with the same weights, and norms and softmaxes if equally many."""
    roles: defaultdict[Hashable, tuple[list[Step], list[Step]]] = defaultdict(lambda: ([], []))
    for number, side in enumerate((a, b)):
        for step in side.units:
            if step not in matched and ops.kind(step) in ("linear", "embedding", "norm", "softmax"):
                weights = fingerprints_of(side.weights(step)) if ops.kind(step) in ("linear", "embedding") else []
                signs = tuple(f"{each.key:.6g}" for each in weights if each.rms)
                roles[ops.kind(step), step.size, signs][number].append(step)
    alike = [zip(ours, theirs, strict=True) for ours, theirs in roles.values() if len(ours) == len(theirs)]
    return [pair for steps in alike for x, y in steps if (pair := compare(x, y, tolerance)).gap]
