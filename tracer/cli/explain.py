"""`trace explain`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ..errors import BadInput, suggest
from ..text import printable, say
from .common import JsonOption, LangOption, Language, TextOrJson
from .sources import open_trace, step_named


def command(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A .trace file.")],
    step: Annotated[str, typer.Argument(metavar="STEP", help='A name that `trace show` lists; "" is the output.')],
    index: Annotated[
        list[str] | None, typer.Argument(metavar="INDEX", help="The cell, as in 0,2,1. Leave it out for a scalar.")
    ] = None,
    format: JsonOption = TextOrJson.table,
    lang: LangOption = Language.en,
) -> None:
    """Show the arithmetic behind one number."""
    from ..read.explain import explain, parse_index
    from ..views.explain import explanation, explanation_data, further_command
    from ..views.output import console, to_json

    if option := next((word for word in (str(file), step, *(index or ())) if word.startswith("--")), None):
        name = option.partition("=")[0]
        hint = suggest(name, ("--format", "--lang", "--help")) or " The options are --format and --lang."
        raise BadInput(f"There is no option {name}.{hint}")
    trace = open_trace(file)
    chosen = step_named(trace, step, str(file))
    found = explain(trace, chosen, parse_index(chosen, ",".join(index or ())))
    if format is TextOrJson.json:
        sys.stdout.write(to_json(explanation_data(found, lang)))
    else:
        console().print(explanation(trace, found, lang))
        if further := further_command(found, str(file), lang):  # on one line, however long, so that it can be copied
            print(printable(say(lang, "explain.further", command=further)))
    raise typer.Exit(int(found.status == "differs"))
