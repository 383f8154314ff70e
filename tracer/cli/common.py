"""Options that several commands share, and their two output streams."""

import sys
from enum import StrEnum
from typing import Annotated

import typer

from ..text import printable


class Language(StrEnum):
    en = "en"
    zh = "zh"


class TextOrJson(StrEnum):
    table = "table"
    json = "json"


ScenarioArgument = Annotated[
    str, typer.Argument(metavar="SCENARIO", help="A scenario file, or the name of a shipped one (see `trace list`).")
]
LangOption = Annotated[Language, typer.Option("--lang", case_sensitive=False, help="The language of the lesson text.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change one key of the scenario, as in model.args.dropout=0."),
]
RunOption = Annotated[str | None, typer.Option("--run", metavar="NAME", help="Take only this named run.")]
JsonOption = Annotated[TextOrJson, typer.Option("--format", case_sensitive=False, help="For people or for scripts.")]


def notify(message: str) -> None:
    """Progress, notices and errors go to standard error; results go to standard output."""
    print(printable(message), file=sys.stderr)
