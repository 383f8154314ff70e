"""`dropout`: it has another rate or place than in the reference.

These rules read runs in train mode whose rate is too small to drop anything, so that all their values can be compared.
"""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ... import ops
from ...core.step import Step
from ...core.trace import Trace, returned
from ...core.values import Array
from ...graph import ancestors
from ...read.computation import Computation, drops, factor_of
from ..finding import Finding, Phrase


def other_rates(run: Trace, rate: float) -> Iterator[Finding]:
    """Yield a finding for each dropout that ignores the rate that the model was given."""
    for step in filter(drops, run.steps):
        given = ops.arguments(step)
        if (given.get("dropout_p") or given["p"]) != rate:
            yield _finding("fixed-rate", step)


def misplaced(
    run: Trace, required: Iterable[Step], rate: float, agree: Callable[[Array, Array], bool]
) -> Iterator[Finding]:
    """Yield a finding for each of the reference's `required` dropouts that the run lacks, or applies in vain."""
    dropouts = {step: _sorted(step) for step in _dropouts(run)}
    used = set(ancestors(returned(run)))
    for values in map(_sorted, required):
        follows_relu = values[0] >= 0  # then the two may change places
        placed = [step for step, ours in dropouts.items() if agree(ours.clip(0) if follows_relu else ours, values)]
        if not placed:
            twins = (step for step in run.steps if step.role == "op" and agree(_sorted(step), values))
            yield _finding("no-dropout", next(twins, None))
        elif used.isdisjoint(placed):
            yield _finding("unused-dropout", placed[0])
    if not any(_may_rescale(step, rate) for step in run.steps):
        yield from (_finding("not-rescaled", step) for step in dropouts if not drops(step))


def _finding(name: str, step: Step | None) -> Finding:
    title, message, hint = (Phrase(f"learn.result.wrong.{name}.{part}") for part in ("title", "message", "hint"))
    return Finding("dropout", message, step, hint, heading=title)


def _dropouts(run: Trace) -> list[Step]:
    """Return torch's own dropouts, and those that are written as a product with random numbers."""
    computation = Computation(run)
    steps = (step for step in run.steps if step in computation.activations)
    return [step for step in steps if drops(step) or "random" in map(ops.kind, computation.side_inputs(step))]


def _may_rescale(step: Step, rate: float) -> bool:
    """Return whether a step may divide by 1 - rate. In float32 that is 1, but as a plain number it still shows."""
    numbers = [each for each in (*step.args, *step.kwargs.values()) if isinstance(each, float)]
    return factor_of(step) == 1 or any(math.isclose(abs(each - 1), rate, rel_tol=0.01) for each in numbers)


def _sorted(step: Step) -> Array:
    """Return a step's values in an order that does not depend on their layout."""
    return np.sort(np.asarray(step.value, np.float32), axis=None)
