"""What `run` and `check` share when they are given a script or a notebook."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from .. import limits
from ..errors import BadInput
from ..text import say
from .common import notify

if TYPE_CHECKING:
    from ..script.moment import Moment
    from ..script.session import Outcome

FileArgument = Annotated[
    str,
    typer.Argument(metavar="FILE", help="A script, a notebook, a scenario, or a shipped lesson (see `trace list`)."),
]
ScriptArguments = Annotated[
    list[str] | None, typer.Argument(metavar="[-- ARGS]", help="The arguments of the script.", show_default=False)
]
ToEndOption = Annotated[
    bool, typer.Option("--to-end", help=f"Let a script run past {limits.SCRIPT_SECONDS} s, and keep what it saves.")
]


def unless_lesson(file: str, context: typer.Context) -> str:
    """Return `file`, or a copy of the shipped script that it names: in the package, that would pass for a library."""
    from ..scenario.shipped import shipped_scripts

    lesson = shipped_scripts().get(file)
    if lesson is None or Path(file).is_file():
        return file
    return str(shutil.copy(lesson, context.with_resource(TemporaryDirectory())))


def is_script(file: str, args: Sequence[str] | None, to_end: bool, overrides: Sequence[str] | None) -> bool:
    """Return whether `file` is a script or a notebook, and refuse the options that only the other kind has."""
    found = file.lower().endswith((".py", ".ipynb"))
    if found and overrides:
        raise BadInput(f"{Path(file).name}: --set changes a scenario. Put a script's own arguments after --.")
    if not found and (args or to_end):
        given = args[0] if args else "--to-end"
        raise BadInput(f"{given}: only a .py or .ipynb file takes this. Change a scenario with --set KEY=VALUE.")
    if found and not os.path.isfile(file):  # noqa: PTH113  (pathlib raises for a name that is too long)
        raise BadInput(f"{file}: there is no such file. Check its name and folder.")
    return found


def named(outcome: Outcome, run: str | None) -> list[Moment]:
    """Return the moment that `--run` names, or all of them."""
    moments = [each for each in outcome.moments if run in (None, each.name)]
    if outcome.moments and not moments:
        names = ", ".join(each.name for each in outcome.moments)
        raise BadInput(f"--run {run}: {outcome.name} has no such moment. It has {names}.")
    return moments


@contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """Send all that a script prints to standard error, also from C and from the programs that it starts."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


@contextmanager
def running(
    file: str, args: Sequence[str], to_end: bool, checks: bool, for_people: bool, lang: str
) -> Iterator[Outcome]:
    """Run a file and print its overview. Inside, the process is still set up as the file left it."""
    from ..script.loops import Loops
    from ..script.overview import overview
    from ..script.session import run
    from ..script.sources import open_file
    from ..views.output import console

    path, loops = Path(file), Loops()
    aside = Path("outputs", f"{path.stem}.shortened").absolute()
    with ExitStack() as undo:
        if not for_people:
            undo.enter_context(_printing_to_stderr())
        parts = open_file(path, args, loops, undo)
        outcome = run(path.name, parts, loops, None if to_end else limits.SCRIPT_SECONDS, checks, aside)
        sys.stdout.flush()
        if outcome.traceback and all(moment.kind != "failed" for moment in outcome.moments):
            notify(outcome.traceback.rstrip())
        elif isinstance(outcome.status, str):
            notify(outcome.status)
        console().print(overview(outcome, lang))
        if not outcome.moments and not outcome.status_code:
            raise BadInput(say(lang, "script.no-model", file=file))
        yield outcome
