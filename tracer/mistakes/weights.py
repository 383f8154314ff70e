"""A layer that is built inside `forward`, with new random weights at every call."""

from collections.abc import Iterator

from .. import ops
from ..core.step import Step
from .case import Case
from .finding import Finding, found


def is_fresh_weight(run: Case, drawn: Step) -> bool:
    """Return whether a layer takes these random numbers for its weight. A plain function may build its model."""
    if drawn in run.given or drawn in run.learned or (run.is_function and not (drawn.module or run.lab.is_method)):
        return False
    made = run.after([drawn]) - run.given - run.learned
    layers = (step for step in run.live if ops.kind(step) in ("linear", "embedding", "convolution"))
    return any(not made.isdisjoint(layer.sources) for layer in layers)


def alone(case: Case) -> Iterator[Finding]:
    run, step = case.randomness or (case, None)
    if step and not run.has_nan and is_fresh_weight(run, step):
        yield found("weights", "fresh-layer", step)
