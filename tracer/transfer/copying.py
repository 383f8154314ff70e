"""`copy_weights`: pair the two models' slots, work out every new weight, and only then write."""

from collections.abc import Iterator, Mapping
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from torch import nn

from ..core.values import Array
from ..errors import BadInput
from ..experiment import Experiment
from ..experiment.recording import trace
from .slots import Slot, Slots, name_of

_SAME_MODEL = "Give both models the same layers and sizes"


def copy_weights(source: nn.Module, target: nn.Module, inputs: Any, target_inputs: Any = None) -> dict[str, list[str]]:
    """Give `target` the weights of `source`, matched by what they are used for and not by name.

    Each model runs once on its inputs: a dict of keyword arguments, a tuple of positional ones, or one tensor.
    Returns, for each weight that was written, the names of those that it came from. Where the match is ambiguous
    or impossible this raises `BadInput`, and `target` is as it was.
    """
    given = _slots("source", source, inputs)
    wanted = _slots("target", target, inputs if target_inputs is None else target_inputs)
    plan = Plan(given, wanted)
    for ours, theirs in plan.pairs():
        plan.take(ours, theirs)
    with torch.no_grad():
        for step in wanted.tensors:
            if (name := name_of(step)) in plan.origins:
                values = torch.from_numpy(plan.new[wanted.spans[name]])
                getattr(target.get_submodule(step.module), str(step.variable)).copy_(values.view(step.shape))
    return {name: list(origins) for name, origins in plan.origins.items()}


def _slots(name: str, model: nn.Module, inputs: Any) -> Slots:
    if not isinstance(model, nn.Module):
        raise BadInput(f"{name}: a model must be a torch.nn.Module, and this is a {type(model).__name__}.")
    given = inputs if isinstance(inputs, tuple) else (inputs,)
    args, kwargs = ((), dict(inputs)) if isinstance(inputs, Mapping) else (given, {})
    try:
        # The arguments keep their places, since a hook may read them by position.
        with Experiment(model, {"args": args, "kwargs": kwargs}).trial(train=False) as copies, torch.no_grad():
            slots = Slots(trace(model, *copies["args"], **copies["kwargs"]))
    except Exception as error:
        what = f"the {name} raised {type(error).__name__} on its inputs: {error}"
        raise _refusal(what, "Make it run first") from error
    if unread := next((step for step in slots.tensors if step.value is None), None):
        raise _refusal(f"the {name}'s {name_of(unread)} has no values that can be read", "Use plain dense weights")
    return slots


def _refusal(what: str, way_out: str) -> BadInput:
    return BadInput(f"Cannot copy the weights: {what}. {way_out}. Nothing was changed.")


def _numbers(slots: Slots, dtype: type) -> Array:
    return np.concatenate([np.empty(0, dtype), *(np.asarray(step.value, dtype).ravel() for step in slots.tensors)])


class Plan:
    """The new numbers of the target's weights, and the weights of the source that each came from."""

    def __init__(self, source: Slots, target: Slots) -> None:
        self.source, self.target = source, target
        wide = any(step.dtype == "float64" for step in (*source.tensors, *target.tensors))
        self.old, self.new = (_numbers(side, np.float64 if wide else np.float32) for side in (source, target))
        self.written = np.zeros(self.new.size, bool)
        self.origins: dict[str, dict[str, None]] = {}

    @staticmethod
    def describe(side: Slots, slot: Slot) -> str:
        if slot.weight is None:
            return f"the norm in {slot.step.module or 'the model'}"
        role = f", for the {slot.role}" if slot.role else ""
        return f"{side.names(slot.weight)[0]} {slot.weight.shape}{role}"

    def pairs(self) -> Iterator[tuple[Slot | None, Slot]]:
        given, wanted = self.source.find(), self.target.find()
        for family in dict.fromkeys(slot.family for slot in given + wanted):
            ours, theirs = ([slot for slot in slots if slot.family == family] for slots in (given, wanted))
            if family == "norm" and len(ours) != len(theirs) and all(map(self._is_fresh, ours)):
                yield from ((None, slot) for slot in theirs)
                continue
            for number, (x, y) in enumerate(zip_longest(ours, theirs), 1):
                if x is None or y is None:
                    side, name, slot = (self.source, "source", x) if x else (self.target, "target", y)
                    what = f"the source uses {len(ours)} {family}(s) and the target {len(theirs)}"
                    raise _refusal(f"{what}, so the {name}'s {self.describe(side, slot)} is left over", _SAME_MODEL)
                self._check(number, x, y)
                yield x, y

    def _is_fresh(self, norm: Slot) -> bool:
        return all(at is None or (self.old[at] == usual).all() for at, usual in ((norm.weight, 1), (norm.bias, 0)))

    def _check(self, number: int, x: Slot, y: Slot) -> None:
        ours, theirs = self.describe(self.source, x), self.describe(self.target, y)
        reshaped = x.weight is not None and y.weight is not None and x.weight.shape != y.weight.shape
        if reshaped or (x.role and y.role and x.role != y.role):
            what = f"{x.family} {number} in order of use is {ours} in the source, but {theirs} in the target"
            raise _refusal(what, _SAME_MODEL)
        for side, slot in ((self.source, x), (self.target, y)):
            if slot.lookalikes and ours != theirs:
                both = f"{self.describe(side, slot)} and {self.describe(side, slot.lookalikes[0])}"
                what = f"it is ambiguous which is which of {both}: they have one shape and are used alike"
                raise _refusal(what, "Give them the same names in both models, or copy them by hand")

    def take(self, x: Slot | None, y: Slot) -> None:
        for part, neutral in (("weight", 1.0), ("bias", 0.0)):
            ours, theirs = getattr(x, part, None), getattr(y, part)
            values = np.asarray(neutral) if ours is None else self.old[ours]
            if part == "bias" and ours is not None:  # several that are added up give their sum to the first
                values = np.pad(values.sum(0, keepdims=True), [(0, 0 if theirs is None else len(theirs) - 1), (0, 0)])
            if theirs is not None:
                self._write(values, ours, theirs)
            elif ours is not None and (values != neutral).any():
                what = f"the source's {self.source.names(ours)[0]} is not all {neutral:g}, and the target has no {part}"
                raise _refusal(f"{what} beside {self.describe(self.target, y)}", "Give it one, or copy the other way")

    def _write(self, values: Array, ours: Array | None, theirs: Array) -> None:
        names, before = self.target.names(theirs), self.new[theirs]
        if ours is not None and values.shape != theirs.shape:
            what = f"{self.source.names(ours)[0]} has {ours.size} numbers and {names[0]} has {theirs.size}"
            raise _refusal(what, _SAME_MODEL)
        if (self.written[theirs] & (before != values) & ~np.isnan(before)).any():
            what = f"the target uses {names[0]} in two places, where the source has different weights"
            raise _refusal(what, "Tie the weights in both models, or in neither")
        self.new[theirs], self.written[theirs] = values, True
        for name in names:
            given = ours
            if ours is not None and ours.shape == theirs.shape and len(names) > 1:
                span = self.target.spans[name]
                given = ours[(theirs >= span.start) & (theirs < span.stop)]
            self.origins.setdefault(name, {}).update(dict.fromkeys([] if given is None else self.source.names(given)))
