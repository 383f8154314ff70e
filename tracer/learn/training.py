"""What the results in eval mode do not show: whether gradients flow, and where dropout stands."""

import math

import numpy as np
import torch
from torch import Tensor

from .. import ops
from ..core.step import Step
from ..core.trace import Trace, ancestors, returned
from ..experiment.recording import trace
from ..read.computation import Computation, drops, factor_of, kind
from ..transfer.slots import name_of
from .reference import Reference
from .solution import Solution
from .trials import Inputs, agree
from .verdict import Stop, Verdict

_CUTS = ("detach", "data", "tensor", "numpy", "from_numpy", "tolist", "item")


def check_gradients(solution: Solution, reference: Reference, inputs: Inputs) -> None:
    run = solution.trace(inputs)
    theirs = {name: tensor.clone().requires_grad_(tensor.is_floating_point()) for name, tensor in inputs.items()}
    expected = reference(**theirs)
    weights = torch.randn_like(expected)
    (expected * weights).sum().backward()
    ours = solution.gradients(inputs, weights)
    used = {name_of(step) for step in run.parameters}
    cut_off = [name for name in solution.shapes if name in used and ours.get(f".{name}") is None]
    cut_off += [name for name in inputs if not _same_gradient(ours.get(name), theirs[name].grad)]
    if cut_off:
        activations = Computation(run).activations
        cuts = [step for step in run.steps if step.op in _CUTS and step in activations]
        raise Stop(Verdict.of("wrong.gradient", solution.lines_to(cuts[0] if cuts else None), name=cut_off[0]))


def _same_gradient(ours: Tensor | None, theirs: Tensor | None) -> bool:
    return theirs is None or (ours is not None and agree(ours, theirs))


def check_dropout(solution: Solution, reference: Reference, inputs: Inputs, rate: float) -> bool:
    """In train mode, with a `rate` too small to drop anything. Gives whether the result is then free of chance."""
    run = solution.trace(inputs)
    fixed = next((step for step in run.steps if drops(step) and _rate_of(step) != rate), None)
    if not (paths := reference.dropouts()):  # an exercise without dropout does not forbid it
        return fixed is None
    if fixed:
        raise Stop(Verdict.of("wrong.fixed-rate", solution.lines_to(fixed)))
    expected = trace(reference, **inputs)
    if not agree(run.output, expected.output):
        return True  # the diff will say more
    dropouts = {step: _sorted(step) for step in _dropouts(run)}
    used = set(ancestors(*returned(run)))
    for path in paths:
        values, after_relu = _sorted(expected[path]), path.endswith("ffn.dropout")  # the two may change places
        placed = [step for step, ours in dropouts.items() if agree(ours.relu() if after_relu else ours, values)]
        if placed and used.isdisjoint(placed):
            raise Stop(Verdict.of("wrong.unused-dropout", solution.lines_to(placed[0])))
        if not placed:
            twin = next((step for step in run.steps if step.role == "op" and agree(_sorted(step), values)), None)
            raise Stop(Verdict.of("wrong.no-dropout", solution.lines_to(twin)))
    by_hand = [step for step in dropouts if not drops(step)]
    if by_hand and not any(_may_rescale(step, rate) for step in run.steps):
        raise Stop(Verdict.of("wrong.not-rescaled", solution.lines_to(by_hand[0])))
    return True


def _may_rescale(step: Step, rate: float) -> bool:
    """In float32, 1 - rate is 1. As a plain number it still shows."""
    numbers = [each for each in (*step.args, *step.kwargs.values()) if isinstance(each, float)]
    return factor_of(step) == 1 or any(math.isclose(abs(each - 1), rate, rel_tol=0.01) for each in numbers)


def _rate_of(step: Step) -> float:
    given = ops.arguments(step)
    return float(given.get("dropout_p") or given["p"])


def _dropouts(run: Trace) -> list[Step]:
    """torch's own, and those written as a product with random numbers."""
    computation = Computation(run)
    return [
        step
        for step in run.steps
        if step in computation.activations
        and (drops(step) or any(kind(each) == "random" for each in computation.fixtures(step)))
    ]


def _sorted(step: Step) -> Tensor:
    """Whatever its layout."""
    return torch.from_numpy(np.sort(np.asarray(step.value, np.float32), axis=None))
