"""`trace train`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..errors import BadInput
from ..text import say
from .common import LangOption, Language, RunOption, ScenarioArgument, SetOption, notify, progress

if TYPE_CHECKING:
    from ..scenario.schema import Scenario

INTERRUPTED = 130  # what a shell reports after Ctrl-C
ANNOUNCED = 10  # about this many epochs get a line of their own


def command(
    scenario: ScenarioArgument,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="The .safetensors file to write. By default in outputs/.")
    ] = None,
    overrides: SetOption = None,
    run: RunOption = None,
    lang: LangOption = Language.en,
) -> None:
    """Teach a scenario's model to translate, score it, and save a checkpoint. Try `trace train translate`."""
    from ..scenario.loader import load_scenario

    if output and output.suffix.lower() != ".safetensors":
        raise BadInput(f"-o {output}: on `train`, -o names the checkpoint. Give a name that ends in .safetensors.")
    scenarios = load_scenario(scenario, overrides or (), run)
    for each in scenarios:
        path = output or Path("outputs", f"{each.name}.safetensors")
        if each.run and (len(scenarios) > 1 or not output):
            path = path.with_suffix(f".{each.run}.safetensors")
        _train(each, path, lang)


def _train(scenario: Scenario, path: Path, lang: str) -> None:
    from rich.console import Group

    from ..train import report
    from ..train.loop import count_updates
    from ..train.session import Session
    from ..views.output import console, number

    session, out = Session(scenario, path), console()
    out.print(Group(*report.opening(session, lang)))

    def announce(epoch: int, loss: float) -> None:
        if epoch == 1 or epoch % max(session.settings.epochs // ANNOUNCED, 1) == 0:
            notify(say(lang, "training.train.epoch", epoch=epoch, loss=number(loss)))

    updates = count_updates(session.data, session.settings, session.settings.epochs - len(session.losses))
    try:
        with progress(say(lang, "training.train.progress"), updates) as advance:
            session.train(advance, announce)
    except KeyboardInterrupt:
        if not session.unfinished.exists() and session.saved != path:
            notify(say(lang, "training.train.nothing_kept"))
        raise typer.Exit(INTERRUPTED) from None
    if session.interrupted:
        notify(say(lang, "training.train.interrupted", epoch=len(session.losses)))
    if session.saved != path:
        notify(say(lang, "training.train.untouched", path=path))
    try:
        out.print(Group(*report.results(session, lang)))
    finally:
        notify("\n".join(report.next_steps(session, lang)))
    if session.interrupted:
        raise typer.Exit(INTERRUPTED)
