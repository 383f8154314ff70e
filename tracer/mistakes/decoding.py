"""A generation that reads the next token at another position than the newest, or chooses along the wrong axis."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np

from .. import ops
from ..core.step import Step
from ..core.values import Array
from ..graph import ancestors, descendants
from ..read.sequences.replay import CannotReplay, Replayer
from ..read.turns import Turn, find_turns, new_tokens, picks
from .finding import Finding, Phrase
from .run import Run

_CODE = "decoding"


def in_run(run: Run) -> Iterator[Finding]:
    for moment in run.of_kind("generate"):
        found = [each for pair in pairwise(find_turns(moment.trace)) if (each := _judged(*pair))]
        faults = [each for each in found if each.step]
        if len(faults) == len(found):  # a position that is right in one turn may be right for reasons unknown to us
            yield from faults[:1]
        elif not faults:
            yield found[0]


def _judged(turn: Turn, following: Turn) -> Finding | None:
    if not turn.layers or (added := new_tokens(turn.ids, following.ids)) is None:
        return None
    tokens, allowed = added
    if finding := _wrong_axis(turn, tokens):
        return finding
    length = max(allowed) + 1 if turn.ids.shape != following.ids.shape else turn.ids.shape[-1]  # else it is a buffer
    reads = {step: place for step, place in _single_positions(turn, length) if turn.chose(step, tokens) or _is_id(step)}
    if not reads:
        return None
    if not allowed.isdisjoint(reads.values()):
        return Finding(_CODE, Phrase("decoding.pass.read"), level="passed")
    used = [step for step in reads if turn.chose(step, tokens) or np.isin(tokens, np.asarray(step.value)).all()]
    if not used:
        return None
    return Finding(_CODE, Phrase("decoding.read", read=reads[used[0]], length=length, newest=min(allowed)), used[0])


def _is_id(step: Step) -> bool:
    return step.dtype == "int64"


def _wrong_axis(turn: Turn, tokens: Array) -> Finding | None:
    """Find a softmax or a choice that leads to the next token, and runs along another axis than the vocabulary's."""
    logits = turn.layers[-1]
    size, after = logits.shape[-1], descendants([logits], turn.steps)
    choices = [step for step in turn.steps if step in after and (ops.kind(step) == "softmax" or picks(step))]
    for step in (each for each in choices if turn.chose(each, tokens)):
        given, over = step.sources[0], ops.axes_over(step)
        if given.shape[-1:] != (size,) or size == 1 or not over:
            continue
        if any(given.shape[axis] == size for axis in over):
            return None
        facts = {"op": step.op, "axis": over[0], "count": given.shape[over[0]], "shape": given.shape, "size": size}
        return Finding(_CODE, Phrase("decoding.axis", **facts), step, Phrase("decoding.mend.axis"))
    return None


def _refuse(step: Step, given: Mapping[Step, Array]) -> Array:
    raise CannotReplay(step.name)


def _single_positions(turn: Turn, length: int) -> Iterator[tuple[Step, int]]:
    """Yield each step that keeps one position of the model's last result that has them all, with that position."""
    made = (step for step in ancestors(turn.layers[-1:], turn.data.__contains__) if ops.kind(step) != "movement")
    start = next((step for step in [*made][::-1] if step in turn.data and length in step.shape[:-1]), None)
    if start is None or length == 1:
        return
    axes = [axis for axis, size in enumerate(start.shape[:-1]) if size == length]
    if len(axes) > 1:  # there are as many samples as positions
        axes = [axis for axis, name in enumerate(start.axes) if axis in axes and name == "position"]
    places = {start: np.indices(start.shape, sparse=True)[axes[0]]} if len(axes) == 1 else {}
    for step in turn.steps:
        known = {each: np.broadcast_to(places[each], each.shape) for each in step.sources if each in places}
        if not known or not step.size:
            continue
        first = next(iter(known.values()))
        if ops.kind(step) == "movement":
            try:
                moved = Replayer(_refuse).move(step, known)
            except CannotReplay:
                continue
            if moved.min() == moved.max() >= 0:
                yield step, int(moved.max())
            elif moved.min() >= 0:
                places[step] = moved
        elif first.shape == step.shape:
            places[step] = first
        elif (first == first[..., :1]).all() and first.shape[:-1] in (step.shape, step.shape[:-1]):
            places[step] = first[..., 0] if first.shape[:-1] == step.shape else first[..., :1]
