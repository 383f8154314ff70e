"""Checking an experiment, or a call in Python."""

from collections.abc import Callable, Collection
from typing import Any

from ..errors import BadInput
from ..experiment import Experiment
from ..experiment.lab import Lab
from ..experiment.opening import open_case
from ..mistakes.case import Assumptions
from ..mistakes.finding import Finding
from ..mistakes.report import Report
from ..mistakes.rules import apply, rules
from ..read.sequences.results import find_results
from ..text import say
from ..views.check import check_report
from ..views.output import to_string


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


class _Printable(Report):
    def __repr__(self) -> str:
        return to_string(check_report(self, "en")).rstrip()


def check(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Look for mistakes in the call `f(*args, **kwargs)` of a module or a function, and leave all state as it was.

    If the call raises, so does this.
    """
    experiment = Experiment.of(f, args, kwargs)
    report = examine(experiment)
    if failure := report.trace.failure:
        with experiment.trial() as inputs:
            experiment.call(inputs)  # so that the user gets their own exception, with its traceback
        raise BadInput(f"The model raises when it is run step by step: {failure.type}: {failure.message}")
    if not report.entries:
        raise BadInput(f"There is nothing to check. {say('en', 'view.no-output')}")
    return _Printable(report.trace, report.entries)
