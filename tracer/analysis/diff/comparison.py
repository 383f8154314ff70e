"""`diff`: one comparison for two runs of one model and for two implementations of it."""

import math
from typing import Any

from ...core.step import Step
from ...core.trace import Trace
from ...core.values import is_float
from ...errors import BadInput
from . import causes
from .by_name import pair_by_name
from .by_value import Matches, Side, pair_by_role
from .measure import Tolerance, rounding
from .outputs import pair_outputs
from .pairs import agrees, compare, in_order_of_execution
from .parting import Branch, Parting, branches, closest
from .result import Diff, First, Pair
from .training import compare_gradients, has_backward, pair_training


def diff(a: Trace, b: Trace, rtol: float | None = None, atol: float | None = None) -> Diff:
    """Whether two runs compute the same, and if not, where they part and why.

    Two values agree if |a - b| ≤ atol + rtol × max(|a|, |b|). With neither given, the tolerance suits their types.
    """
    for name, trace in (("a", a), ("b", b)):
        if not isinstance(trace, Trace):
            given = type(trace).__name__
            raise BadInput(f"{name}: this is a {given}, not a trace. Get one from tracer.trace or tracer.load.")
    for name, bound in (("rtol", rtol), ("atol", atol)):
        if bound is not None and not (isinstance(bound, int | float) and 0 <= bound < math.inf):
            raise BadInput(f"{name}: {bound!r} is not a tolerance. Give a number that is 0 or more, such as 1e-4.")
    return _Comparison(Side(a), Side(b), rtol, atol).result()


def _coarsest(side: Side) -> str:
    return max((step.dtype for step in side.activations if is_float(step.dtype)), key=rounding, default="float32")


def _plain(nested: Any, names: dict[Step, Step] | None = None) -> str:
    """Arguments in a form that can be compared, NaN included. `names` turns one run's steps into the other's."""
    if isinstance(nested, Step):
        return f"#{(names.get(nested, nested) if names else nested).index}"
    if isinstance(nested, slice):
        return _plain((nested.start, nested.stop, nested.step), names)
    if isinstance(nested, dict):
        return _plain([item for item in nested.items() if item[0] not in ("device", "dtype")], names)
    return f"({','.join(_plain(item, names) for item in nested)})" if isinstance(nested, tuple | list) else repr(nested)


class _Comparison:
    def __init__(self, a: Side, b: Side, rtol: float | None, atol: float | None) -> None:
        self.a, self.b = a, b
        self.dtypes = _coarsest(a), _coarsest(b)
        self.usual = Tolerance(floor=rounding(*self.dtypes))
        self.tolerance = Tolerance(rtol, atol, self.usual.floor)
        self.named = pair_by_name(a.trace, b.trace)
        self.names = self.named | {y: x for x, y in self.named.items()}
        self.trained = has_backward(a) and has_backward(b)
        self.failed = bool(a.trace.failure or b.trace.failure)
        self.partial = any(step.stored is None for side in (a, b) for step in side.units)

    def result(self) -> Diff:
        step_by_step = bool(self.named) and (self.partial or self._is_one_program())
        pairs = self._pairs_by_name(any_layout=not step_by_step)
        if step_by_step and not self.partial and any(self._is_other_table(pair) for pair in pairs):
            step_by_step, pairs = False, self._pairs_by_name(any_layout=True)
        if step_by_step:
            first = self._first_step(pairs) or self._failure()
            sure = all(pair.status != "not-compared" for pair in pairs)
        else:
            pairs, first, sure = self._by_results(pairs)
        paired = {step for pair in pairs for step in (pair.a, pair.b)} | ({first.a, first.b} if first else set())
        pairs += [Pair(step, None, "only-a") for step in self._listed(self.a) if step not in paired]
        pairs += [Pair(None, step, "only-b") for step in self._listed(self.b) if step not in paired]
        if first:
            known = next((pair for pair in pairs if (pair.a, pair.b) == (first.a, first.b)), None)
            first.pair = known or compare(first.a, first.b, self.tolerance)
            pairs += [] if known else [first.pair]
        aligned_by = "name" if self.named else "value"
        return Diff(self.a.trace, self.b.trace, sure and not first, first, in_order_of_execution(pairs), aligned_by)

    def _listed(self, side: Side) -> list[Step]:
        return side.trace.steps if self.named else side.units

    def _pairs_by_name(self, any_layout: bool) -> list[Pair]:
        pairs, made = [], dict[tuple[Step, Step], Pair]()
        for x in self.a.trace.nodes:
            if y := self.named.get(x):
                if known := made.get((x.origin, y.origin)):
                    pairs.append(Pair(x, y, known.status, known.gap, known.layout, known.grad_gap))
                else:
                    pairs.append(made.setdefault((x.origin, y.origin), compare(x, y, self.tolerance, any_layout)))
                    compare_gradients(pairs[-1], self.tolerance)
        return pairs

    # One program, run twice: every step must agree.

    def _is_one_program(self) -> bool:
        ours, theirs = ([step for step in side.trace.nodes if step.role == "op"] for side in (self.a, self.b))
        if not self.trained:  # a loss that only one run works out is no part of the model
            ours, theirs = ([step for step in steps if step.call] for steps in (ours, theirs))
        return len(ours) == len(theirs) and all(
            self.named.get(x) is y
            and (x.op, _plain((x.args, x.kwargs), self.named)) == (y.op, _plain((y.args, y.kwargs)))
            for x, y in zip(ours, theirs, strict=True)
        )

    @staticmethod
    def _is_other_table(pair: Pair) -> bool:
        """A buffer or a constant is a part of the code: it may be longer, or hold -1e9 for -inf, and do the same."""
        return pair.step.role in ("buffer", "constant") and pair.step.phase == "forward" and not agrees(pair)

    def _first_step(self, pairs: list[Pair]) -> First | None:
        differing = [pair for pair in pairs if pair.status == "different" and pair.step.phase == "forward"]
        differing = [pair for pair in differing if pair.step.role not in ("buffer", "constant")]
        if self.dtypes[0] != self.dtypes[1]:  # then every step differs, and a cause in what was given says more
            given = [pair for pair in differing if pair.step.role in ("input", "parameter") and pair.gap]
            differing = [pair for pair in given if not agrees(pair)] or differing
        trained = self._first_in_training(pairs) if self.trained else None
        if not differing or (trained and trained.a.index < differing[0].step.index):
            return trained
        first = self._explain_step(differing[0])
        if first.reason == "values" and all(self._is_rounding(pair) for pair in differing):
            return trained
        return first

    def _is_rounding(self, pair: Pair) -> bool:
        assert pair.a and pair.b
        return compare(pair.a, pair.b, self.tolerance.grown, any_layout=False).status == "same"

    def _explain_step(self, pair: Pair) -> First:
        x, y = pair.a, pair.b
        assert x and y
        retyped = x.dtype != y.dtype and is_float(x.dtype) and is_float(y.dtype)
        if retyped and (agrees(compare(x, y, self.usual)) or pair.gap is None):
            return self._precision()
        if x.origin in self.a.inputs or x.role == "input":
            return First(x, y, "input", "input")
        if x.role == "parameter":
            reader = next((step for step in self.a.units if x in self.a.weights(step) and step in self.named), x)
            return First(reader, self.named[reader], "weights", "weight", {"name": x.name}, pair)
        this, other = Branch(self.a, "A", x, frozenset([x])), Branch(self.b, "B", y, frozenset([y]))
        first = causes.explain(Parting(this, other, self.usual, self.names), (causes.dropout, causes.non_finite))
        return first or First(x, y, None, "values" if not self.partial else "first-recorded", {"op": x.op})

    def _first_in_training(self, pairs: list[Pair]) -> First | None:
        """The backward pass runs from the last step to the first, and the update follows it."""
        for pair in reversed(pairs):
            x, y = pair.a, pair.b
            if x and y and agrees(pair) and not x.is_alias and pair.grad_gap and pair.grad_gap.cells:
                pair.status = "different"
                return First(x, y, None, "gradient")
        return pair_training(self.a, self.b, self.named, self.tolerance)[1]

    # Different code: the results must agree.

    def _by_results(self, named: list[Pair]) -> tuple[list[Pair], First | None, bool]:
        """Gives the pairs, the first difference, and whether enough was recorded to call the runs the same."""
        pairs, first, outputs = self._search(named, self.tolerance)
        if isinstance(first, Parting) and not self.tolerance.is_set:
            # No rule applies. It may be rounding that has grown, unless a layer's values are far apart on the way.
            grown = self._search([], self.tolerance.grown)
            layers = pair_by_role(self.a, self.b, self._cleared(first), self.tolerance.grown)
            if grown[1] is not None or all(map(agrees, layers)):
                pairs, first, outputs = grown
        if isinstance(first, Parting):
            first = self._precision() if self._is_only_coarser(first, outputs) else causes.unexplained(first)
        first = first or self._failure()
        if not first and self.dtypes[0] != self.dtypes[1] and not self.tolerance.is_set:
            first = self._precision()
        if self.trained:
            trained, differing = pair_training(self.a, self.b, self.named, self.tolerance)
            pairs, first = pairs + trained, first or differing
        taken = {(pair.a, pair.b) for pair in named} if self.named else set()
        seen = {step for pair in named for step in (pair.a, pair.b)}
        pairs = named + [pair for pair in pairs if (pair.a, pair.b) not in taken and not {pair.a, pair.b} & seen]
        return pairs, first, bool(outputs) and all(pair.status != "not-compared" for pair in outputs)

    def _cleared(self, parting: Parting) -> set[Step]:
        return {*self.a.units, *self.b.units} - parting.this.suspects - parting.other.suspects

    def _search(self, named: list[Pair], tolerance: Tolerance) -> tuple[list[Pair], First | Parting | None, list[Pair]]:
        a, b = self.a, self.b
        outputs = pair_outputs(a, b, tolerance)
        apart = [pair for pair in outputs if pair.status == "different" and not agrees(pair)]
        if self.named and not apart and not self.failed:
            return outputs, None, outputs
        matches = Matches(a, b, named, tolerance)
        pairs = matches.pairs + outputs + ([] if self.named else pair_by_role(a, b, matches.steps, tolerance))
        ends = [[pair.a for pair in apart if pair.a], [pair.b for pair in apart if pair.b]]
        if self.partial:
            return pairs, First(ends[0][0], ends[1][0], None, "first-recorded") if apart else None, outputs
        if self.failed:
            ends = [side.units[-1:] if not side.trace.failure else [] for side in (a, b)]
            ends = [found or _unread(side) for found, side in zip(ends, (a, b), strict=True)]
        if not (ends[0] and ends[1]):
            return pairs, None, outputs
        ours, theirs = branches(a, "A", ends[0], matches.steps), branches(b, "B", ends[1], matches.steps)
        parting = closest(ours, theirs, self.usual, self.names)
        if self.failed:  # a run that stops halfway has suspects that are merely unfinished
            return pairs, causes.explain(parting, causes.SURE_RULES), outputs
        return pairs, causes.explain(parting) or parting, outputs

    def _is_only_coarser(self, parting: Parting, outputs: list[Pair]) -> bool:
        x, y = parting.this.step, parting.other.step
        near = all(pair.gap and pair.gap.relative <= self.usual.grown.share(*self.dtypes) for pair in outputs)
        return self.dtypes[0] != self.dtypes[1] and (near or (self.named.get(x) is y and x.op == y.op))

    def _precision(self) -> First:
        """At the first step that the coarser run computes in its coarse type."""
        ours_is_coarser = rounding(self.dtypes[0]) > rounding(self.dtypes[1])
        coarse, fine = (self.a, self.b) if ours_is_coarser else (self.b, self.a)
        dtype = max(self.dtypes, key=rounding)
        step = next((each for each in coarse.units if each.dtype == dtype and each.role == "op"), coarse.units[0])
        near = (
            each.steps[0] for own in coarse.prints if own.steps == (step,) for each in fine.index.near(own, self.usual)
        )
        twin = self.names.get(step) or next(near, fine.units[0])
        x, y = (step, twin) if ours_is_coarser else (twin, step)
        return First(x, y, "precision", "precision", {"mine": self.dtypes[0], "theirs": self.dtypes[1]})

    def _failure(self) -> First | None:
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


def _unread(side: Side) -> list[Step]:
    """The loose ends of a run that raised."""
    return [unit for unit in side.units if not side.readers(unit)]
