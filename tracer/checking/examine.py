"""Checking an experiment, or a call in Python."""

from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from typing import Any

import torch

from ..capture.state import reachable
from ..core.trace import Trace
from ..errors import BadInput
from ..experiment import Experiment
from ..experiment.lab import Lab
from ..experiment.opening import open_case
from ..mistakes.case import Assumptions
from ..mistakes.finding import Finding
from ..mistakes.report import Report
from ..mistakes.rules import apply, conclude_run, rules
from ..mistakes.run import Recorded, Run
from ..read.loss import predicted_input
from ..read.sequences.inputs import input_values
from ..read.sequences.results import find_results
from ..text import say
from ..views.check import check_report
from ..views.output import to_string
from .loop import LoopWatcher

_REPEATS = 3  # of a training step: an update by hand shows only at the pass after it


def examine(
    experiment: Experiment,
    assumptions: Assumptions | None = None,
    codes: Collection[str] | None = None,
    others: Collection[Finding] = (),
) -> Report:
    """Run the rules of all codes, or of just these. A finding counts as a consequence only of the rules that ran.

    `others` are conclusions about the run around this call, which join the report.
    The report is empty if the model gives no tensor, or if it raises: then the report's trace has a `failure`.
    """
    chosen = rules() if codes is None else {code: rules()[code] for code in codes}
    lab = Lab(experiment)
    original = lab.run()
    if original.failure or not find_results(original, experiment.is_function):
        return Report(original, [])
    return Report(original, apply(open_case(lab, original, assumptions or Assumptions()), chosen, others))


def _as_run(experiment: Experiment, trace: Trace) -> Run:
    """Return the run of one call. A training step is repeated, as a loop would repeat it."""
    if all(step.role != "gradient" for step in trace.nodes):
        return Run([Recorded("forward", trace)])
    watcher = LoopWatcher()
    with experiment.trial() as inputs, torch.enable_grad(), ExitStack() as undo:
        watcher.attach(undo)
        roots = {"function": getattr(experiment.model, "function", None), "inputs": inputs}
        watcher.begin(experiment.model, (item for _, item in reachable(roots)))
        with suppress(Exception):  # it may use up its inputs
            for _ in range(_REPEATS):
                experiment.call(inputs)
    return Run([Recorded("step", trace)], watcher.history, was_cut=True)


class _Printable(Report):
    def __repr__(self) -> str:
        return to_string(check_report(self, "en")).rstrip()


def check(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Look for mistakes in the call `f(*args, **kwargs)` of a module or a function, and leave all state as it was.

    If the call raises, so does this.
    """
    experiment = Experiment.of(f, args, kwargs)
    trace = experiment.run()
    predicted = predicted_input(trace, input_values(trace))
    others = [] if trace.failure else conclude_run(_as_run(experiment, trace))
    report = examine(experiment, Assumptions([predicted] if predicted else []), others=others)
    if failure := report.trace.failure:
        with experiment.trial() as inputs:
            experiment.call(inputs)  # so that the user gets their own exception, with its traceback
        raise BadInput(f"The model raises when it is run step by step: {failure.type}: {failure.message}")
    if not report.entries:
        raise BadInput(f"There is nothing to check. {say('en', 'view.no-output')}")
    return _Printable(report.trace, [each.for_script() for each in report.entries])
