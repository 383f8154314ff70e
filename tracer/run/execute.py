"""Running scenarios: from a validated scenario to a trace with its notes and verdicts."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import torch

from ..core.trace import Trace
from ..errors import BadInput, suggest
from ..experiment.recording import record
from ..scenario.judge import annotate
from ..scenario.schema import Scenario
from .code import code_of, user_code
from .diagnosis import diagnose
from .prepare import Prepared, prepare


def execute(scenario: Scenario) -> Trace:
    """A model that raised gives a trace with a `failure`; an input that a library's model refused raises BadInput."""
    return execute_all([scenario])[0]


def execute_all(scenarios: Sequence[Scenario]) -> list[Trace]:
    """A trace for each. A run that is not among them is run too, if an expectation looks into it."""
    traces = {id(scenario): _record(prepare(scenario)) for scenario in scenarios}
    wanted = [traces[id(scenario)] for scenario in scenarios]
    if len(wanted) > 1 and any(scenario.loss or scenario.generate for scenario in scenarios):
        from .contrast import contrast

        wanted[-1].meta["tables"] += contrast(wanted)

    def trace_of(scenario: Scenario) -> Trace:
        if id(scenario) not in traces:
            traces[id(scenario)] = _record(prepare(scenario))
        return traces[id(scenario)]

    for scenario in scenarios:
        annotate(scenario, trace_of)
    return wanted


def scenario_meta(scenario: Scenario) -> dict[str, Any]:
    """What a trace says about where it came from."""
    meta = {"name": scenario.name, "run": scenario.run, "seed": scenario.seed, "scenario": scenario.resolved()}
    return meta | ({"title": scenario.title.both()} if scenario.title else {})


def _job(prepared: Prepared) -> Any:
    """What takes the place of a plain forward pass, if anything."""
    if prepared.scenario.loss:
        from .backward import Backward

        return Backward(prepared)
    if prepared.scenario.generate:
        from .generation import Generation

        return Generation(prepared)
    return None


def _check_keep(prepared: Prepared) -> None:
    paths = [path for path, _ in prepared.model.named_modules(remove_duplicate=False)]
    for glob in prepared.scenario.keep:
        if not any(fnmatchcase(path, glob) for path in paths):
            hint = suggest(glob, paths) or " `trace params` shows the modules."
            raise prepared.scenario.blame("keep", f"no module's path matches {glob!r}.{hint}")


def _name_axes(scenario: Scenario, trace: Trace) -> None:
    """A trace judges the given `axes` and `labels` when it is first read."""
    try:
        _ = trace.contents
    except BadInput as error:
        if found := re.match(r"(axes|labels)\.(.+?): (.*)", str(error)):
            raise scenario.blame(f"inputs.{found[2]}.{found[1]}", found[3]) from None
        raise


def _record(prepared: Prepared) -> Trace:
    scenario, model = prepared.scenario, prepared.model
    _check_keep(prepared)
    job = _job(prepared)
    recording = record(model, axes=prepared.axes, labels=prepared.labels, keep=scenario.keep, values=scenario.values)
    raised = None
    try:
        with code_of(model), torch.set_grad_enabled(scenario.mode == "train"), recording as trace:
            try:
                job.run() if job else model(**prepared.inputs)
            except (Exception, SystemExit) as error:
                raised = error
                raise
    except (Exception, SystemExit) as error:
        if error is not raised or isinstance(error, BadInput):  # else it is the model's, and the trace has it
            raise
    _name_axes(scenario, trace)
    if (fault := diagnose(scenario, trace)) and trace.failure:
        if user_code(type(model)) is None:
            raise fault
        # The fault may as well lie in the user's model, so they get the trace too.
        trace.contents.failure = trace.failure._replace(message=f"{trace.failure.message}\n{fault}")
    trace.meta.update(scenario_meta(scenario), tables=[])
    if job and trace.failure is None:
        job.finish(trace)
    return trace
