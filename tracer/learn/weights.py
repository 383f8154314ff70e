"""Giving the reference a solution's weights, and saying why where the two have not the same layers."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from ..analysis.computation import kind
from ..api import trace
from ..core.step import Call, Step
from ..core.trace import Trace, ancestors
from ..errors import BadInput
from ..text import both
from ..transfer import copy_weights
from ..transfer.slots import Slot, Slots
from .reference import models
from .solution import Solution
from .trials import Inputs, agree
from .verdict import Stop, Verdict

_FAMILIES = {"token table": "tables", "position table": "positions", "linear layer": "linear", "norm": "norms"}
_POWERS = ("exp", "exp2", "pow")  # of which a softmax can be made


def freeze_tables(model: nn.Module) -> None:
    """A parameter that cannot be learnt is a buffer by another name. Position tables are often kept so."""
    for module in model.modules():
        for name, parameter in list(module.named_parameters(recurse=False)):
            if not parameter.requires_grad:
                delattr(module, name)
                module.register_buffer(name, parameter.detach())


@torch.no_grad()
def randomise(model: nn.Module, width: int, vectors: bool = True) -> None:
    """As built, norms hold ones and zeros and cloned layers are equal, which would hide a mix-up of them."""
    for parameter in model.parameters():
        if parameter.squeeze().dim() > 1:
            parameter.normal_(0, width**-0.5)
        elif vectors:
            parameter.uniform_(0.4, 1).mul_(torch.randn_like(parameter).sign())


def _leaves(output: Tensor) -> Iterator[Tensor]:
    waiting, seen = [output.grad_fn], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
            yield from [node.variable] if hasattr(node, "variable") else []


def _require_registered(solution: Solution, model: nn.Module, run: Trace) -> None:
    """Layers in a plain list, or made inside forward, compute the right thing and are never trained."""
    known = set(model.parameters())
    stray = next((leaf for leaf in _leaves(run.output) if leaf not in known), None)
    if stray is None:
        return
    for module in model.modules():
        for name, held in vars(module).items():
            members = held.values() if isinstance(held, dict) else held if isinstance(held, list | tuple) else ()
            if any(stray in set(member.parameters()) for member in members if isinstance(member, nn.Module)):
                lines = solution.line_in(type(module).__init__, f"self.{name}")
                raise Stop(Verdict.of("wrong.plain-list", lines, name=name))
    values = stray.detach().numpy()
    holders = [step for step in run.nodes if np.array_equal(np.asarray(step.value), values)]
    readers = run.consumers(holders[-1]) if holders else []
    raise Stop(Verdict.of("wrong.unregistered", solution.lines_to(readers[0] if readers else None)))


def share_weights(solution: Solution, model: nn.Module, reference: nn.Module, inputs: Inputs) -> None:
    run = solution.trace(model, inputs)
    _require_registered(solution, model, run)
    layout = Slots(run)
    slots = layout.find()
    if statistics := next((step for step in run.steps if step.op == "batch_norm"), None):
        raise Stop(Verdict.of("wrong.batch-norm", solution.lines_to(statistics)))
    attends = any(isinstance(module, models.DotProductAttention) for module in reference.modules())
    if attends and not any(kind(step) in ("softmax", "attention") or step.op in _POWERS for step in run.steps):
        raise Stop(Verdict.of("wrong.no-softmax"))
    try:
        with solution.code.running():
            copy_weights(model, reference, solution.arguments(inputs), inputs)
    except BadInput as refusal:
        raise Stop(_other_layers(solution, model, run, slots, Slots(trace(reference, **inputs)).find())) from refusal
    if attends and slots and not layout.layers and not agree(run.output, reference(**inputs)):
        raise Stop(Verdict.of("unchecked.layout"))  # which weights make queries, keys and values was only a guess
    # The copy has repeated this mistake in the reference. Tied token tables are the paper's own choice.
    seen = set()
    for slot in slots:
        if slot.weight is not None and slot.family != "token table":
            if slot.weight.min() in seen:
                raise Stop(_used_twice(solution, run, layout.owners(slot.weight)[0]))
            seen.add(slot.weight.min())


def _used_twice(solution: Solution, run: Trace, weight: Step) -> Verdict:
    """Blames the largest part that is called again."""
    use: Step | Call = run.consumers(weight)[-1]
    name, call = weight.module or weight.variable, run.consumers(weight)[-1].call
    while call and call.name != call.module:
        name, use, call = call.module, call, call.parent
    return Verdict.of("wrong.shared", solution.lines_to(use), name=name)


def _other_layers(solution: Solution, model: nn.Module, run: Trace, ours: list[Slot], theirs: list[Slot]) -> Verdict:
    """A mistake only where the solution plainly has more or fewer weights than the formula."""
    if all(slot.family in _FAMILIES for slot in ours):
        for family, key in _FAMILIES.items():
            mine, wanted = ([slot for slot in slots if slot.family == family] for slots in (ours, theirs))
            if _amount(mine) != _amount(wanted):
                odd = [slot for slot in mine if _form(slot) not in map(_form, wanted)] or mine[len(wanted) :]
                lines = solution.lines_to(odd[0].step if odd else None)
                verdict = Verdict.of(f"wrong.{key}", lines, found=_forms(mine), wanted=_forms(wanted))
                used = {step.module for step in ancestors(run.steps[-1]) if step.role == "parameter"}
                owners = (name.rpartition(".")[0] for name, _ in model.named_parameters())
                if unused := [path for path in dict.fromkeys(owners) if path and path not in used]:
                    verdict.hint = both("learn.unused.hint", names=", ".join(unused[:4]))
                    made = f"self.{unused[0].partition('.')[0]} "
                    verdict.lines = lines or solution.line_in(type(model).__init__, made)
                return verdict
    return Verdict.of("unchecked.layout")


def _amount(slots: list[Slot]) -> int:
    return sum(1 if slot.family == "norm" or slot.weight is None else slot.weight.size for slot in slots)


def _form(slot: Slot) -> str:
    """As nn.Linear and nn.Embedding are given their sizes."""
    if slot.family == "norm" or slot.weight is None:
        return ""
    return str(slot.weight.shape[:: -1 if slot.family == "linear layer" else 1])


def _forms(slots: list[Slot]) -> str:
    counts = Counter(map(_form, slots))
    return " + ".join(f"{count} × {form}" if form else str(count) for form, count in counts.items()) or "0"
