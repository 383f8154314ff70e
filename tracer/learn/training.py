"""What the results in eval mode do not show: whether gradients flow, and where dropout stands."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from .. import ops
from ..experiment.recording import trace
from ..mistakes.dropout import misplaced, other_rates
from ..mistakes.finding import Finding
from ..ops import Trait
from ..read.computation import Computation
from ..transfer.slots import name_of
from .reference import Reference
from .result import Fault, Result, Stop
from .solution import Solution
from .trials import Inputs, agree


def check_gradients(solution: Solution, reference: Reference, inputs: Inputs) -> None:
    """Require a gradient at each weight that is used, and the reference's gradient at each input."""
    theirs = {name: tensor.clone().requires_grad_(tensor.is_floating_point()) for name, tensor in inputs.items()}
    expected = reference(**theirs)
    weights = torch.randn_like(expected)
    if expected.requires_grad:  # token ids have no gradient
        (expected * weights).sum().backward()
    ours = solution.gradients(inputs, weights)
    without = [name for name in solution.shapes if ours.get(f".{name}") is None]
    different = [name for name in inputs if not _same_gradient(ours.get(name), theirs[name].grad)]
    if not (without or different):
        return
    run = solution.trace(inputs)
    if cut_off := [name for name in without if name in map(name_of, run.parameters)] + different:
        activations = Computation(run).activations
        cuts = (step for step in run.steps if ops.has(step, Trait.DETACHES | Trait.LITERAL) and step in activations)
        raise Fault("wrong.gradient", solution.lines_to(next(cuts, None)), name=cut_off[0])


def _same_gradient(ours: Tensor | None, theirs: Tensor | None) -> bool:
    return theirs is None or (ours is not None and agree(ours, theirs))


def check_dropout(solution: Solution, reference: Reference, inputs: Inputs, rate: float) -> bool:
    """Check a run in train mode, whose `rate` is too small to drop anything. Return whether it is free of chance."""
    run = solution.trace(inputs)
    if not (paths := reference.dropouts()):  # an exercise without dropout does not forbid it
        return not any(other_rates(run, rate))
    _refuse(solution, other_rates(run, rate))
    expected = trace(reference, **inputs)
    if agree(run.output, expected.output):  # or else the diff will say more
        _refuse(solution, misplaced(run, [expected[path] for path in paths], rate, agree))
    return True


def _refuse(solution: Solution, findings: Iterator[Finding]) -> None:
    if first := next(findings, None):
        raise Stop(Result("wrong", replace(first, lines=solution.lines_to(first.step))))
