"""The two runs of a comparison, and what can be said of them as a whole."""

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property

from ..core.step import Step
from ..core.trace import Trace
from ..core.values import is_float
from ..read.rounding import rounding
from .by_name import pair_by_name
from .by_value import Side
from .decoding import find_pieces
from .divergence import Branch, Divergence
from .measure import Tolerance
from .pairs import Difference, Pair, compare
from .training import compare_gradients, pair_training


def _coarsest(side: Side) -> str:
    dtypes = {step.dtype for step in side.activations if is_float(step.dtype)}
    return max(sorted(dtypes), key=rounding, default="float32")


class Runs:
    def __init__(self, a: Trace, b: Trace, rtol: float | None, atol: float | None) -> None:
        self.a, self.b = sides = Side(a, "A"), Side(b, "B")
        self.dtypes = _coarsest(self.a), _coarsest(self.b)
        self.usual = Tolerance(None, None, max(self.dtypes, key=rounding), max(self.a.depth, self.b.depth))
        self.tolerance = replace(self.usual, rtol=rtol, atol=atol)
        self.pieces = find_pieces(self.a, self.b, self.tolerance)
        self.named = pair_by_name(a, b)
        self.names = self.named | {y: x for x, y in self.named.items()}  # in both directions
        self.failed = bool(a.failure or b.failure)
        self.is_mixed = self.dtypes[0] != self.dtypes[1]
        self.is_partial = any(step.stored is None for side in sides for step in side.activations)
        self.trained = all(
            any(step.stored_grad is not None or step.role == "gradient" for step in trace.nodes) for trace in (a, b)
        )
        self._pairs: list[Pair] = []

    def at(self, x: Step, y: Step) -> Divergence:
        """Return the divergence at a step of A and one of B."""
        return Divergence(Branch.at(self.a, x), Branch.at(self.b, y), self.usual, self.names)

    def pairs_by_name(self, any_layout: bool) -> list[Pair]:
        """Return the pairs that names give, as first compared. A value under several names is compared once."""
        made: dict[Hashable, Pair] = {}
        for x in () if self._pairs else self.a.trace.nodes:
            if y := self.named.get(x):
                values = (x.stored or x, y.stored or y, x.stored_grad, y.stored_grad)
                if values not in made:
                    made[values] = compare(x, y, self.tolerance, any_layout)
                    compare_gradients(made[values], self.tolerance)
                self._pairs.append(replace(made[values], a=x, b=y))
        return self._pairs

    @cached_property
    def training(self) -> tuple[list[Pair], Difference | None]:
        """The pairs of gradients and of updated weights, and the first of them that differs."""
        return pair_training(self.a, self.b, self.named, self.tolerance) if self.trained else ([], None)

    def failure(self) -> Difference | None:
        for side, other in ((self.a, self.b), (self.b, self.a)):
            if failure := side.trace.failure:
                second = other.trace.failure
                steps = failure.step, second.step if second else self._next_in(other, failure.step, side)
                x, y = steps if side is self.a else reversed(steps)
                facts = {"this": side.letter, "type": failure.type, "message": failure.message.partition("\n")[0]}
                return Difference(x, y, "failed-both" if second else "failed", facts)
        return None

    def _next_in(self, other: Side, failed: Step, side: Side) -> Step:
        """Return what the other run does where this one raised: it reads the latest value that both have."""
        for own in reversed([each for each in side.fingerprints if len(each.steps) == 1]):
            for near in other.index.near(own, self.usual):
                if readers := other.readers(near.steps[0]):
                    return next((step for step in readers if step.op == failed.op), readers[0])
        return next(iter(other.units or other.trace.steps), failed)
