"""Random numbers in eval mode."""

from collections.abc import Iterator

from .. import ops
from ..core.step import Step
from .case import Case
from .finding import Finding, found, not_checked, passed
from .weights import is_fresh_weight

_KEYS = {"dropout": "dropout", "attention": "dropout-kernel"}


def _is_asked_for(run: Case, step: Step) -> bool:
    """Return whether a function wants these random numbers: it turns train mode on, or it draws them itself."""
    if not run.is_function or step.call is None:
        return run.is_function
    if step.module and ops.kind(step) in _KEYS:
        return step.call.training
    trains = any(call.training for call in run.trace.calls)
    return trains or not (step.module or (run.lab.is_method and ops.kind(step) in _KEYS))


def alone(case: Case) -> Iterator[Finding]:
    if case.randomness is None:
        yield not_checked("dropout", "eval-raises")
        return
    run, step = case.randomness
    if run.has_nan:
        yield not_checked("dropout", "mend-first")
    elif step is None:
        trains = run.is_function and any(call.training for call in run.trace.calls)
        yield not_checked("dropout", "own-mode") if trains else passed("dropout")
    elif not is_fresh_weight(run, step):
        is_meant = _is_asked_for(run, step)
        key = _KEYS.get(ops.kind(step), "random")
        yield not_checked("dropout", "own-mode") if is_meant else found("dropout", key, step, op=step.op)
