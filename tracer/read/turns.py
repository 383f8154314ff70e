"""A recorded generation, cut into its turns: the model reads some ids, gives logits, and a token is picked."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from .. import ops
from ..core.step import Step
from ..core.trace import Trace
from ..core.values import Array
from ..graph import ancestors, chain, descendants
from ..ops import Trait
from .sequences.inputs import members
from .sequences.replay import values


def is_real(step: Step) -> bool:
    return "float" in step.dtype or "complex" in step.dtype


def picks(step: Step) -> bool:
    """Return whether a step chooses indices, as argmax, topk and multinomial do."""
    is_choice = ops.kind(step) in ("reduction", "selection", "random")
    return is_choice and step.dtype == "int64" and any(map(is_real, step.sources)) and not ops.has(step, Trait.COUNTS)


@dataclass(eq=False)
class Turn:
    lookup: Step  # the embedding of its tokens
    steps: list[Step]  # from the previous turn's logits to the next turn's lookup

    @cached_property
    def ids(self) -> Array:
        return values(ops.arguments(self.lookup)["input"]).astype(np.int64)

    @cached_property
    def data(self) -> set[Step]:
        """The real numbers that were computed from its tokens."""
        return descendants([self.lookup], filter(is_real, self.steps))

    @cached_property
    def layers(self) -> list[Step]:
        """The linear layers that its tokens go through. The last one gives the logits."""
        products = (step for step in self.steps if step in self.data and ops.kind(step) in ("linear", "product"))
        weights = {step: ancestors(set(step.sources) - self.data, lambda x: len(x.sources) == 1) for step in products}
        return [step for step, found in weights.items() if any(each.role == "parameter" for each in found)]

    @property
    def arguments(self) -> dict[str, Step]:
        """The tensors that its top-level call was given, by name."""
        calls = chain(self.lookup.call, lambda call: call and call.parent)
        given = members("", calls[-1].arguments if calls[-1] else {})
        return {name: item.origin for name, item in given if isinstance(item, Step)}

    def chose(self, after: Step, tokens: Array) -> bool:
        """Return whether these tokens are among the indices that were picked from a step."""
        chosen = descendants(filter(picks, descendants([after], self.steps)), self.steps)
        return any(step.dtype == "int64" and np.isin(tokens, values(step)).all() for step in chosen)


def turns_at(trace: Trace, lookups: list[Step]) -> list[Turn]:
    """Return a turn for each of these lookups."""
    turns, start = [], 0
    for lookup, end in zip(lookups, [*(each.index for each in lookups[1:]), None], strict=True):
        turns.append(turn := Turn(lookup, [step for step in trace.nodes[start:end] if not step.is_alias]))
        start = (turn.layers or [lookup])[-1].index + 1
    return turns


def new_tokens(old: Array, new: Array) -> tuple[Array, set[int]] | None:
    """Return the tokens that `new` adds to `old`, and the positions of `old` at which they may have been predicted."""
    if old.ndim != new.ndim:
        return None
    found = []
    for axis in reversed(range(old.ndim)):
        x, y = np.moveaxis(old, axis, 0), np.moveaxis(new, axis, 0)
        if x.shape[1:] != y.shape[1:]:
            continue
        if len(y) <= len(x) + 1 and np.array_equal(y[:-1], x[len(x) - len(y) + 1 :]):  # it grows, or slides
            found.append((y[-1], {len(x) - 1}))
        if x.shape == y.shape and len(changed := np.flatnonzero((x != y).reshape(len(x), -1).any(1))) == 1:  # a buffer
            found.append((y[changed[0]], {int(changed[0]) - 1, int(changed[0])}))
    return (found[0][0], set[int]().union(*(places for _, places in found))) if found else None


def _likeness_to_tokens(turns: list[Turn]) -> tuple[int, ...]:
    """Return the signs that a table is given tokens and not positions, the surest first."""
    first = np.atleast_1d(turns[0].ids)
    counts = first.shape[-1] > 1 and bool((np.diff(first) == 1).all())
    counts |= bool((np.diff([turn.ids.flat[-1] for turn in turns]) == 1).all())
    added = ((old, new_tokens(old.ids, new.ids)) for old, new in pairwise(turns))
    picked = sum(old.chose(old.lookup, found[0]) for old, found in added if found)
    return not counts, picked, first.ndim, ops.arguments(turns[0].lookup)["weight"].shape[0]


def find_turns(trace: Trace) -> list[Turn]:
    """Return a turn for each time that the generation looks its tokens up."""
    tables: dict[object, list[Step]] = {}
    for step in trace.nodes:
        if ops.kind(step) == "embedding" and step.size:
            caller = step.call.source if step.call and step.call.parent else None
            tables.setdefault((ops.arguments(step)["weight"], step.source, caller), []).append(step)
    series = (turns_at(trace, lookups) for lookups in tables.values() if len(lookups) > 1)
    return max((turns for turns in series if turns[0].layers and turns[1].layers), key=_likeness_to_tokens, default=[])
