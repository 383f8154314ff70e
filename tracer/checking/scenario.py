"""Checking a scenario."""

from contextlib import suppress

from ..core.trace import returned
from ..errors import BadInput
from ..mistakes.report import Report
from ..run.code import code_of
from ..run.decoders import StatefulDecoder, choose_decoder
from ..run.execute import execute, scenario_meta
from ..run.generation import Generation
from ..run.prepare import Prepared, prepare
from ..run.target import Target
from ..scenario.schema import Scenario
from ..text import say
from .examine import examine
from .subject import Subject, untouched


def _cached_decoder(prepared: Prepared) -> StatefulDecoder | None:
    """If the model can decode token by token."""
    with suppress(BadInput), untouched(prepared.model):
        target = Target(prepared, "check", next(iter(prepared.scenario.check.causal), None))
        decoder = choose_decoder(prepared, target)
        return decoder if isinstance(decoder, StatefulDecoder) else None
    return None


def check_scenario(scenario: Scenario) -> Report:
    """If the model raises, the report has no verdict and its trace has a `failure`."""
    prepared, declared = prepare(scenario), scenario.check
    if scenario.generate:
        generation = Generation(prepared)
        if generation.prompt.shape[1] == 1:  # too short to show anything, so what it generates stands in
            prepared.inputs.pop(generation.target.name, None)
        generation.complete_inputs()
    with code_of(prepared.model):
        subject = Subject(
            prepared.model,
            prepared.inputs,
            causal=declared.causal,
            padding=declared.padding,
            intended=declared.intended,
            pretrained=scenario.model.pretrained is not None,
            axes=prepared.axes,
            labels=prepared.labels,
            seed=scenario.seed,
            decoder=_cached_decoder(prepared),
        )
        report = examine(subject)
    if report.trace.failure:
        diagnosed = execute(scenario)  # which names the key at fault, where it can
        return Report(diagnosed if diagnosed.failure else report.trace, [])
    if not returned(report.trace):
        raise scenario.blame("model", f"there is nothing to check. {say('en', 'view.no-output')}")
    report.trace.meta.update(scenario_meta(scenario), findings=report.for_trace())
    return report
