"""Giving the reference a solution's weights, and saying why where the two have not the same layers."""

from collections import Counter
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from .. import ops
from ..core.step import Call, Step
from ..core.trace import Trace
from ..errors import BadInput
from ..experiment.recording import trace
from ..graph import ancestors
from ..mistakes.finding import Phrase
from ..ops import Trait
from ..transfer.copying import Plan
from ..transfer.slots import Slot, Slots
from .reference import models
from .result import Fault
from .solution import Solution
from .trials import Inputs, agree

_FAMILIES = {"token table": "tables", "position table": "positions", "linear layer": "linear", "norm": "norms"}


def randomise(solution: Solution, width: int, vectors: bool = True) -> dict[str, Tensor]:
    """Give the solution random weights, and return them.

    As built, norms hold ones and zeros and cloned layers are equal, which would hide a mix-up of them.
    """
    weights = {}
    for name, shape in solution.shapes.items():
        if sum(size > 1 for size in shape) > 1:
            weights[name] = torch.randn(shape) * width**-0.5
        elif vectors:
            weights[name] = torch.empty(shape).uniform_(0.4, 1) * torch.randn(shape).sign()
    solution.set_weights(weights)
    return weights


class _Layout(Slots):
    """Slots that are looked for only once."""

    _found = cached_property(Slots.find)

    def find(self) -> list[Slot]:
        return self._found


def _layout_of(reference: nn.Module, inputs: Inputs) -> _Layout:
    return _Layout(trace(reference, **inputs))


class Pairing:
    """Says which of a solution's weights is which in the reference."""

    def __init__(self, layout: Slots, reference: nn.Module, inputs: Inputs) -> None:
        self.plan = Plan(layout, _layout_of(reference, inputs))
        self.reference, self.pairs = reference, list(self.plan.pairs())

    def copy(self) -> None:
        """Give the reference the weights that the solution's trace shows."""
        self.plan.written[:] = False
        for ours, theirs in self.pairs:
            self.plan.take(ours, theirs)
        for name, weight in self.reference.named_parameters():
            weight.copy_(torch.from_numpy(self.plan.new[self.plan.target.spans[name]]).view_as(weight))

    def copy_only(self, weights: dict[str, Tensor]) -> None:
        """Give the reference these weights and no number from the trace, which could make its result trivial."""
        numbers = self.plan.old
        numbers[:] = np.nan
        for name, span in self.plan.source.spans.items():
            if name in weights:
                numbers[span] = weights[name].flatten().numpy()
        for slot in (ours for ours, _ in self.pairs if ours):
            if slot.family != "norm" and np.isfinite(numbers[np.unique(slot.matrix)]).sum() < slot.matrix.size:
                raise Fault("unchecked.layout")  # a matrix that repeats numbers, or has some of its own
            for addresses, neutral in ((slot.weight, 1), (slot.bias, 0)):  # a gain or bias may be a constant
                if addresses is not None:
                    numbers[addresses] = np.nan_to_num(numbers[addresses], nan=neutral)
        self.copy()


def share_weights(solution: Solution, reference: nn.Module, inputs: Inputs) -> Pairing:
    run = solution.trace(inputs)
    layout = _Layout(run)
    slots = layout.find()
    if statistics := next((step for step in run.steps if ops.has(step, Trait.RUNNING_STATISTICS)), None):
        raise Fault("wrong.batch-norm", solution.lines_to(statistics))
    attends = any(isinstance(module, models.DotProductAttention) for module in reference.modules())
    if attends and not any(map(_may_be_softmax, run.steps)):
        raise Fault("wrong.no-softmax")
    try:
        pairing = Pairing(layout, reference, inputs)
        pairing.copy()
    except BadInput as refusal:
        raise _other_layers(solution, run, slots, _layout_of(reference, inputs).find()) from refusal
    if attends and slots and not layout.layers and not agree(run.output, reference(**inputs)):
        raise Fault("unchecked.layout")  # which weights make queries, keys and values was only a guess
    # The copy has repeated this mistake in the reference. Tied token tables are the paper's own choice.
    seen = set()
    for slot in slots:
        if slot.weight is not None and slot.family != "token table":
            if slot.weight.min() in seen:
                raise _used_twice(solution, run, layout.weights_at(slot.weight)[0])
            seen.add(slot.weight.min())
    return pairing


def _may_be_softmax(step: Step) -> bool:
    return ops.kind(step) in ("softmax", "attention") or ops.has(step, Trait.EXPONENTIAL | Trait.POWER)


def _used_twice(solution: Solution, run: Trace, weight: Step) -> Fault:
    """Return a fault that blames the largest part that is called again."""
    use: Step | Call = run.consumers(weight)[-1]
    name, call = weight.module or weight.variable, run.consumers(weight)[-1].call
    while call and call.name != call.module:
        name, use, call = call.module, call, call.parent
    return Fault("wrong.shared", solution.lines_to(use), name=name)


def _other_layers(solution: Solution, run: Trace, ours: list[Slot], theirs: list[Slot]) -> Fault:
    """Return why the weights have no match. It is a mistake only if they are plainly more or fewer than needed."""
    if all(slot.family in _FAMILIES for slot in ours):
        for family, key in _FAMILIES.items():
            mine, wanted = ([slot for slot in slots if slot.family == family] for slots in (ours, theirs))
            if _amount(mine) != _amount(wanted):
                odd = [slot for slot in mine if _form(slot) not in map(_form, wanted)] or mine[len(wanted) :]
                lines = solution.lines_to(odd[0].step if odd else None)
                fault = Fault(f"wrong.{key}", lines, found=_forms(mine), wanted=_forms(wanted))
                used = {step.module for step in ancestors(run.steps[-1:]) if step.role == "parameter"}
                owners = (name.rpartition(".")[0] for name in solution.shapes)
                if unused := [path for path in dict.fromkeys(owners) if path and path not in used]:
                    fault.result.finding.mend = Phrase("learn.unused.hint", names=", ".join(unused[:4]))
                    fault.result.finding.lines = lines or solution.line_that_makes(unused[0].partition(".")[0])
                return fault
    return Fault("unchecked.layout")


def _amount(slots: list[Slot]) -> int:
    return sum(1 if slot.family == "norm" or slot.weight is None else slot.weight.size for slot in slots)


def _form(slot: Slot) -> str:
    """Return a weight's sizes in the order in which nn.Linear and nn.Embedding take them."""
    if slot.family == "norm" or slot.weight is None:
        return ""
    return str(slot.weight.shape[:: -1 if slot.family == "linear layer" else 1])


def _forms(slots: list[Slot]) -> str:
    counts = Counter(map(_form, slots))
    return " + ".join(f"{count} × {form}" if form else str(count) for form, count in counts.items()) or "0"
