"""The two runs of a comparison, and what can be said of them as a whole."""

from dataclasses import replace

from ..core.step import Step
from ..core.trace import Trace
from ..core.values import is_float
from ..read.rounding import rounding
from .by_name import pair_by_name
from .by_value import Side
from .decoding import find_pieces
from .measure import Tolerance
from .pairs import agrees, compare
from .result import First


def _coarsest(side: Side) -> str:
    dtypes = {step.dtype for step in side.activations if is_float(step.dtype)}
    return max(sorted(dtypes), key=rounding, default="float32")


class Runs:
    def __init__(self, a: Trace, b: Trace, rtol: float | None, atol: float | None) -> None:
        self.a, self.b = sides = Side(a), Side(b)
        self.dtypes = _coarsest(self.a), _coarsest(self.b)
        self.usual = Tolerance(None, None, max(self.dtypes, key=rounding), max(self.a.depth, self.b.depth))
        self.tolerance = replace(self.usual, rtol=rtol, atol=atol)
        self.pieces = find_pieces(self.a, self.b, self.tolerance)
        self.named = pair_by_name(a, b)
        self.names = self.named | {y: x for x, y in self.named.items()}  # in both directions
        self.is_mixed = self.dtypes[0] != self.dtypes[1]
        self.is_partial = any(step.stored is None for side in sides for step in side.activations)
        self.trained = all(
            any(step.stored_grad is not None or step.role == "gradient" for step in trace.nodes) for trace in (a, b)
        )

    def precision(self) -> First:
        """At the first operation that both runs have, each in its own type."""
        a, b = self.a, self.b
        firsts = [next((step for step in side.units if step.role == "op"), side.trace.steps[0]) for side in (a, b)]
        if self.named:
            pairs = ((x, self.named[x]) for x in a.units if x in self.named)
        else:
            near = ((x.steps[0], y.steps[0]) for x in a.prints for y in b.index.near(x, self.usual))
            pairs = ((x, y) for x, y in near if agrees(compare(x, y, self.usual)))
        x, y = next(((x, y) for x, y in pairs if x.dtype != y.dtype and x.role == y.role == "op"), firsts)
        return First(x, y, "precision", "precision", {"mine": x.dtype, "theirs": y.dtype})

    def failure(self) -> First | None:
        for letter, side, other in (("A", self.a, self.b), ("B", self.b, self.a)):
            if failure := side.trace.failure:
                twin = other.trace.failure.step if other.trace.failure else self._next_in(other, failure.step, side)
                x, y = (failure.step, twin) if letter == "A" else (twin, failure.step)
                facts = {"this": letter, "type": failure.type, "message": failure.message.partition("\n")[0]}
                return First(x, y, None, "failed-both" if other.trace.failure else "failed", facts)
        return None

    def _next_in(self, other: Side, failed: Step, side: Side) -> Step:
        """What the other run does where this one raised: it reads the latest value that both have."""
        for own in reversed([each for each in side.prints if len(each.steps) == 1]):
            for near in other.index.near(own, self.usual):
                if readers := other.readers(near.steps[0]):
                    return next((step for step in readers if step.op == failed.op), readers[0])
        return next(iter(other.units or other.trace.steps), failed)
