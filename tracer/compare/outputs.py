"""What two runs return: it settles whether two implementations compute the same."""

import reprlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core.step import Call, Opaque, Step, shape_text, steps_in
from ..graph import ancestors
from .by_value import Side
from .decoding import cuts
from .measure import Gap, Tolerance
from .pairs import Difference, Pair, agrees, compare
from .runs import Runs

Leaves = dict[str, Any]


def _leaves(output: Any, path: str = "output") -> Leaves:
    """Return each tensor or plain value of a nested output under its path. A list of numbers is one value."""
    if isinstance(output, dict):
        parts = [(f"{path}[{key!r}]", part) for key, part in output.items()]
    elif type(output) in (tuple, list) and not (output and _is_numeric(output)):
        parts = [(f"{path}[{number}]", part) for number, part in enumerate(output)]
    else:
        return {path: list(output) if type(output) is tuple else output}
    return {key: leaf for place, part in parts for key, leaf in _leaves(part, place).items()}


def _is_numeric(leaf: Any) -> bool:
    return all(isinstance(each, int | float | complex) for each in (leaf if type(leaf) in (tuple, list) else [leaf]))


def _is_cache(leaf: Any) -> bool:
    """Return whether it is a cache object of Hugging Face's, which only holds on to steps of the run."""
    return isinstance(leaf, Opaque) and leaf.type.endswith("Cache")


def _shown(leaf: Any) -> str:
    if isinstance(leaf, Step):
        return f"Tensor{shape_text(leaf)}"
    return leaf.type if isinstance(leaf, Opaque) else reprlib.repr(leaf)


def _counterparts(ours: Leaves, theirs: Leaves, by_size: bool) -> dict[str, str]:
    """Pair paths that are equal, then the other tensors in order of their sizes. Their values have no say."""
    found = {path: path for path in ours if path in theirs}
    left, right = (
        [path for path, leaf in side.items() if isinstance(leaf, Step) and path not in found] for side in (ours, theirs)
    )
    for path in left if by_size else ():
        if other := next((each for each in right if theirs[each].size == ours[path].size), None):
            found[path] = other
            right.remove(other)
    return found or dict(zip(left[:1], right[:1] if by_size else (), strict=False))


@dataclass
class Results:
    """The comparison of all that the top-level calls returned, and of the losses."""

    runs: Runs
    tolerance: Tolerance
    pairs: list[Pair] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    difference: Difference | None = None  # one that no pair of tensors shows
    left_out: list[str] = field(default_factory=list)  # results that need no counterpart
    unread: list[str] = field(default_factory=list)  # results whose contents the traces do not hold
    compared: int = 0

    def __post_init__(self) -> None:
        a, b = self.runs.a, self.runs.b
        if not (done := self._pieces()):
            start = 0 if len(a.calls) == len(b.calls) else -1
            for ours, theirs in zip(a.calls[start:], b.calls[start:], strict=False):
                self._calls(ours, theirs)
                done += [ours, theirs]
        if done and not all(_is_stage(call, side) for side in (a, b) for call in side.calls if call not in done):
            self._differ(a.calls[-1], b.calls[-1], "calls", mine=len(a.calls), theirs=len(b.calls))
        losses = [_losses(side) for side in (a, b)]
        if len(losses[0]) == len(losses[1]):
            self.pairs += [compare(x, y, self.tolerance) for x, y in zip(*losses, strict=True)]
        self.gaps += [pair.gap for pair in self.pairs if pair.gap]
        self.compared += len(self.pairs)
        for pair in self.pairs:
            if pair.status == "different" and agrees(pair) and not self.runs.is_mixed:
                self.difference = self.difference or Difference(*pair.steps, "result-types")

    @property
    def apart(self) -> list[Pair]:
        """The pairs that differ in more than their types."""
        return [pair for pair in self.pairs if pair.status == "different" and not agrees(pair)]

    def reordered(self) -> Difference | None:
        """Return the first result that differs, if the two runs only return the same tensors in other places."""
        ours, theirs = ([pair.steps[number] for pair in self.apart] for number in (0, 1))
        left, places = list(theirs), list[Step]()
        for x in ours if len(ours) > 1 else ():
            y = next((y for y in left if agrees(compare(x, y, self.tolerance, any_layout=False))), None)
            if y is None:
                return None
            left.remove(y)
            places.append(y)
        if not places:
            return None
        return Difference(ours[0], theirs[0], "reordered", {"mine": ours[0].name, "theirs": places[0].name})

    def first_piece(self) -> Difference | None:
        """Return the first result that differs, if one run is given its input in pieces."""
        if not ((pieces := self.runs.pieces) and self.apart):
            return None
        facts = {"this": pieces.letter, "other": "AB"[pieces.letter == "A"], "count": len(pieces.calls)}
        return Difference(*self.apart[0].steps, "pieces", facts)

    def _differ(self, ours: Call, theirs: Call, reason: str, /, **facts: Any) -> None:
        x, y = self.runs.a.result_of(ours), self.runs.b.result_of(theirs)
        if x and y:
            self.difference = self.difference or Difference(x, y, reason, facts)
        else:  # a run without a tensor has no step to point at
            self.unread.append("output")

    def _calls(self, a: Call, b: Call) -> None:
        ours, theirs = _leaves(a.output), _leaves(b.output)
        is_related = bool(self.runs.named)
        paired = _counterparts(ours, theirs, not is_related or type(a.output) is not type(b.output))
        rows = [(path, ours[path], theirs[other]) for path, other in paired.items()]
        rows += [(path, leaf, None) for path, leaf in ours.items() if path not in paired]
        rows += [(path, None, leaf) for path, leaf in theirs.items() if path not in paired.values()]
        before, lone = self.compared + len(self.pairs), []
        for path, x, y in rows:
            if _is_cache(x) or _is_cache(y):
                self.left_out.append(path)
            elif (x is None) != (y is None):
                lone.append(("BA"[y is None], path, x if y is None else y))
            elif x is not None and not self._compare(path, x, y):
                self._differ(a, b, "returned", path=path, mine=_shown(x), theirs=_shown(y))
        # Another implementation may return more, such as its attention weights. The same code may not.
        if not is_related and len({this for this, *_ in lone}) == 1 and self.compared + len(self.pairs) > before:
            self.left_out += [f"{path} ({this})" for this, path, _ in lone]
        elif lone:
            this, path, leaf = lone[0]
            self._differ(a, b, "extra", this=this, other="AB"[this == "A"], path=path, value=_shown(leaf))
        if any(call.seen == "hooks" and not call.returned for call in (a, b)):
            self.unread.append("output")

    def _compare(self, path: str, x: Any, y: Any) -> bool:
        """Compare two results, and return False if they differ in a way that no pair of tensors shows."""
        if isinstance(x, Step) and isinstance(y, Step):
            self.pairs.append(self._tensors(x, y))
            return True
        if isinstance(x, Opaque) and x == y:
            self.unread.append(f"{path} ({x.type})")
            return True
        self.compared += 1
        if x != y and _is_numeric(x) and _is_numeric(y):
            ours, theirs = np.asarray(x), np.asarray(y)
            if ours.shape == theirs.shape and {ours.dtype.kind, theirs.dtype.kind} <= set("fc"):
                self.gaps.append(self.tolerance.gap(ours, theirs))
                return not self.gaps[-1].cells
        return bool(x == y)

    def _tensors(self, x: Step, y: Step) -> Pair:
        """Compare two results. One may be the transpose of the other only where the inputs or axis names say so."""
        pair = compare(x, y, self.tolerance)
        if pair.layout is None or x.shape != y.shape:
            return pair
        renamed = x.axes != y.axes and set(x.axes) == set(y.axes) and None not in x.axes
        given = (compare(*each, self.tolerance) for each in zip(self.runs.a.inputs, self.runs.b.inputs, strict=False))
        if renamed or any(agrees(each) and each.layout and each.layout.reorders for each in given):
            return pair
        return compare(x, y, self.tolerance, any_layout=False)

    def _pieces(self) -> list[Call]:
        """Compare the results of each piece of an input with that part of the whole's, and return those calls."""
        if (pieces := self.runs.pieces) is None:
            return []
        parts, wholes = ([_leaves(call.output) for call in calls] for calls in (pieces.calls, pieces.wholes))
        found = {path: list(_shares([each.get(path) for each in parts], wholes, path)) for path in wholes[-1]}
        if not any(found.values()):
            return []
        paths = parts[-1] | wholes[-1]
        self.left_out += [path for path, leaf in paths.items() if leaf is not None and not found.get(path)]
        for part, whole, cut in (each for shares in found.values() for each in shares):
            x, y = (part, whole) if pieces.letter == "A" else (whole, part)
            if part.value is None or whole.value is None:
                self.pairs.append(Pair(x, y, "not-compared"))
                continue
            self.gaps.append(self.tolerance.gap(part.value, whole.value[cut]))
            self.pairs.append(Pair(x, y, "different" if self.gaps[-1].cells else "same"))
        return pieces.calls + pieces.wholes


def _shares(parts: list[Any], wholes: list[Leaves], path: str) -> Iterator[tuple[Step, Step, tuple[slice, ...]]]:
    """Yield each piece's result with the place that it has in each result that covers it."""
    for whole in (each.get(path) for each in wholes) if cuts(parts, wholes[-1][path]) else ():
        covered = next(filter(None, (cuts(parts[:count], whole) for count in range(len(parts), 0, -1))), [])
        if isinstance(whole, Step):
            yield from ((part, whole, cut) for part, cut in zip(parts, covered, strict=False))


def _is_stage(call: Call, side: Side) -> bool:
    """Return whether an earlier call of another module feeds the last call's results, as an encoder does."""
    last = side.calls[-1]
    results = {step.origin for step in steps_in(call.output)}
    return call.module != last.module and not results.isdisjoint(ancestors(steps_in(last.output)))


def _losses(side: Side) -> list[Step]:
    """Return the numbers, worked out after a call, from which a backward pass set out."""
    reached = [step for step in side.trace.steps if step.call is None and step.size == 1 and step.stored_grad]
    return [step for step in reached if not any(reader.stored_grad for reader in side.trace.consumers(step))]
