"""`check` for a script: the rules run on the model calls that its moments caught, as they were then."""

import io
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial

from ..checking import Assumptions, examine
from ..core.trace import Trace
from ..core.values import Array
from ..experiment import Experiment
from ..experiment.lab import Lab
from ..mistakes.finding import Finding, Phrase
from ..mistakes.report import Report
from ..mistakes.rules import apply, conclude_run
from ..mistakes.run import Recorded, Run
from ..read.attention import find_attention
from ..read.loss import padded_inputs, predicted_input
from ..text import both
from .inference import SAMPLES, integer_inputs, with_few_samples
from .moment import Moment
from .session import Outcome

_BEST_FIRST = ("step", "eval", "forward", "generate")  # a call with a loss says most about a model


def check_moments(outcome: Outcome, moments: Sequence[Moment]) -> list[Report]:
    """Return a report for each thing that was called: for those with attention, if any has it.

    What the moments say about the loss, the loop and decoding is in the first.
    """
    calls: dict[object, tuple[Moment, Experiment]] = {}
    for kind in _BEST_FIRST:
        for moment in (each for each in moments if each.kind == kind):
            known = {_design(each) for _, each in calls.values()}  # a model that is loaded again is no second one
            calls |= {key: (moment, each) for key, each in moment.experiments.items() if _design(each) not in known}
    with redirect_stdout(io.StringIO()):  # what the model prints has been printed once
        chosen = [each for each in calls.values() if len(calls) > 1 and _attends(*each)]
        of_run, examined = conclude_run(as_run(outcome, moments)), chosen or [*calls.values()]
        trained = {each for each, _ in calls.values() if each.kind == "step"}
        if outcome.has_more_models or trained - {each for each, _ in examined}:
            of_run.append(Finding("models", Phrase("script.more-models"), level="not-checked"))
        reports: list[Report] = []
        for report in (_check(*each, [] if at else of_run) for at, each in enumerate(examined)):
            told = {(each.code, each.source) for earlier in reports for each in earlier.findings}
            if not (report.findings and told.issuperset((each.code, each.source) for each in report.findings)):
                reports.append(report)
    for report in reports if len(reports) > 1 else ():  # two calls of one moment need names of their own
        report.trace.meta["run"] += f"-{report.trace.modules[''].type}"
    return reports


def _design(experiment: Experiment) -> tuple[object, ...]:
    return type(experiment.model).__name__, *(each.shape for each in experiment.model.parameters())


def as_run(outcome: Outcome, moments: Sequence[Moment]) -> Run:
    return Run([*map(_recorded, moments)], outcome.loop, outcome.was_cut or outcome.ending != "finished")


def _recorded(moment: Moment) -> Recorded:
    experiment = moment.experiments.get(moment.generator)
    again = partial(_again, experiment) if experiment else None
    return Recorded(moment.kind, moment.trace, moment.source, again, moment.follows_training, moment.loss_lines)


def _again(experiment: Experiment, arrays: Mapping[str, Array]) -> Trace:
    with experiment.as_it_was():
        return Lab(experiment).run(dict(arrays))


def _attends(moment: Moment, experiment: Experiment) -> bool:
    with experiment.as_it_was():
        return bool(find_attention(experiment.run(with_few_samples(moment.trace, experiment.inputs))))


def _trains_every_weight(trace: Trace) -> bool:
    names = {each.owner for module in trace.modules.values() for each in module.parameters.values() if each.trainable}
    return names <= {step.name for step in trace.parameters if step.stored_grad}


def _check(moment: Moment, experiment: Experiment, of_run: list[Finding]) -> Report:
    trace, inputs = moment.trace, experiment.inputs
    predicted = predicted_input(trace, ids := integer_inputs(inputs))
    assumptions = Assumptions([predicted] if predicted else [], padded_inputs(trace, ids))
    with experiment.as_it_was():
        for tried in {id(each): each for each in (with_few_samples(trace, inputs), inputs)}.values():
            report = examine(replace(experiment, inputs=tried), assumptions, others=of_run)
            if not report.trace.failure:  # a model with its batch size written into it needs the whole batch
                break
    if not report.entries:
        failure = report.trace.failure
        why = Phrase("script.raises-alone", error=failure.message) if failure else Phrase("view.no-output")
        report.entries = apply(None, {}, [*of_run, Finding("model", why, level="not-checked")])
    if _trains_every_weight(trace):  # also those that the script uses outside this call, such as a separate head
        report.entries = [each for each in report.entries if each.code != "no-gradient" or each.level != "remark"]
    report.entries = [each.for_script() for each in report.entries]
    fields = {"callable": type(experiment.model).__name__, "place": moment.source.place, "count": SAMPLES}
    title = both("script.checked" if tried is inputs else "script.checked-few", **fields)
    report.trace.meta.update(name=trace.meta["name"], run=moment.name, title=title, findings=report.for_trace())
    return report
