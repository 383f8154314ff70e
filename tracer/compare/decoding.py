"""Runs that go token by token: the tokens that they choose, and inputs that come in pieces, as with a cache."""

from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from ..core.step import Call, Step, steps_in
from .by_value import Side
from .measure import Tolerance
from .pairs import Difference


class Pieces(NamedTuple):
    """One run's calls are given, piece by piece, an input that the other run's last call is given whole."""

    letter: str  # of the run that is fed in pieces
    calls: list[Call]
    wholes: list[Call]  # the other run's calls: one, or one for each longer beginning of the input
    inputs: set[Step]  # the pieces, and the other run's arguments that hold them


def cuts(parts: list[Any], whole: Any) -> list[tuple[slice, ...]]:
    """Return the place of each part in `whole`, if all are tensors whose shapes join into it along one axis."""
    if not all(isinstance(each, Step) and len(each.shape) == len(whole.shape) for each in (whole, *parts)):
        return []
    for axis, size in enumerate(whole.shape):
        others = {each.shape[:axis] + each.shape[axis + 1 :] for each in (whole, *parts)}
        ends = [0, *accumulate(part.shape[axis] for part in parts)]
        if len(others) == 1 and ends[-1] == size:
            return [(*[slice(None)] * axis, slice(*span)) for span in pairwise(ends)]
    return []


def find_pieces(a: Side, b: Side, tolerance: Tolerance) -> Pieces | None:
    """Look among the calls of the module that each run calls last. An input that was not recorded may be in pieces."""
    ours, theirs = ([call for call in side.calls if call.module == side.calls[-1].module] for side in (a, b))
    for letter, calls, wholes in ((a.letter, ours, theirs), (b.letter, theirs, ours)):
        if len(calls) < 2 or len(wholes) not in (1, len(calls)):
            continue
        for name in calls[0].arguments:
            parts: list[Any] = [call.arguments.get(name) for call in calls]
            for key, whole in wholes[-1].arguments.items():
                places = cuts(parts, whole)
                if places and all(
                    not (part.stored and whole.stored) or tolerance.given.agree(part.value, whole.value[cut])
                    for part, cut in zip(parts, places, strict=True)
                ):
                    given = steps_in([parts, [call.arguments.get(key) for call in wholes]])
                    return Pieces(letter, calls, wholes, {step.origin for step in given})
    return None


class Tokens(NamedTuple):
    """Two runs that chose different tokens."""

    difference: Difference
    starts: list[int]  # for each run, the top-level call that chose its first token
    ends: list[int]  # and the one that chose the first token that differs


def other_tokens(a: Side, b: Side) -> Tokens | None:
    entries = [side.trace.meta.get("generation") for side in (a, b)]
    if not (entries[0] and entries[1]):
        return None
    texts = [side.trace.meta.get("generated") or [] for side in (a, b)]
    ids = [[entry["id"] for entry in each] for each in entries if each]
    if ids[0] == ids[1] and texts[0] == texts[1]:
        return None
    agreed = next((n for n, (x, y) in enumerate(zip(*ids, strict=False)) if x != y), min(map(len, ids)) - 1)
    starts, ends = ([each[n]["top_call"] for each in entries if each] for n in (0, agreed))
    x, y = (side.result_of(side.calls[min(end, len(side.calls)) - 1]) for side, end in zip((a, b), ends, strict=True))
    shown = next(((ours, theirs) for ours, theirs in zip(*texts, strict=False) if ours != theirs), ids)
    facts = {"mine": repr(shown[0]), "theirs": repr(shown[1])}
    return Tokens(Difference(x, y, "generated", facts), starts, ends) if x and y else None
