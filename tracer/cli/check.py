"""`trace check`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ..errors import BadInput
from ..files import TRACE, require_free
from .common import (
    JsonOption,
    LangOption,
    Language,
    RunOption,
    ScenarioArgument,
    SetOption,
    TextOrJson,
    notify,
    progress,
)
from .present import point_out_trouble


def command(
    scenario: ScenarioArgument,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="A .trace file for the checked run, with its findings.")
    ] = None,
    overrides: SetOption = None,
    run: RunOption = None,
    format: JsonOption = TextOrJson.table,
    lang: LangOption = Language.en,
) -> None:
    """Look for mistakes in a scenario's model, with no reference to compare it with."""
    from ..scenario.loader import load_scenario

    if scenario.lower().endswith(".trace"):
        raise BadInput(f"{scenario}: `check` runs experiments on the model, which a trace lacks. Give its scenario.")
    if output and output.suffix.lower() != ".trace":
        raise BadInput(f"-o {output}: this names a trace file, which ends in .trace. To keep the report, use `> FILE`.")
    scenarios, reports = load_scenario(scenario, overrides or (), run), []
    several = len(scenarios) > 1
    paths = [output.with_suffix(f".{each.run}.trace") if several else output for each in scenarios] if output else []
    for path in paths:
        require_free(path, TRACE)
    with progress("Checking", len(scenarios)) as advance:
        from ..checking import check_scenario
        from ..views.check import check_data, check_report
        from ..views.output import console, to_json

        for each in scenarios:
            reports.append(check_scenario(each))
            advance()
    if failed := next((report.trace for report in reports if report.trace.failure), None):
        point_out_trouble(failed, lang)
        raise typer.Exit(2)
    for path, report in zip(paths, reports, strict=False):
        report.trace.save(path)
        notify(f"Saved {path}")
    if format is TextOrJson.json:
        sys.stdout.write(to_json(check_data(reports, lang)))
    else:
        for number, report in enumerate(reports):
            console().print(*[""] * bool(number), check_report(report, lang), sep="\n")
    raise typer.Exit(1 if any(report.findings for report in reports) else 0)
