"""The `trace` command. Each command has a module here, which imports its work only when it runs."""

import io
import os
import sys
from importlib import import_module

import typer

from ..errors import BadInput
from .common import notify

# In the order of the help page. Each module has a function called `command`.
COMMANDS = ("run", "show", "diff", "params", "list", "new", "schema", "check", "explain")
COMMANDS += ("report", "plot", "train", "learn")


def build() -> typer.Typer:
    app = typer.Typer(
        help="See every tensor inside a Transformer. Start with `trace list` and `trace run ffn`.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in COMMANDS:
        try:
            module = import_module(f".{name}", __name__)
        except ModuleNotFoundError:  # TEMPORARY, until every command exists
            continue
        app.command(name)(module.command)
    app.callback()(lambda: None)
    return app


def main(args: list[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        try:
            build()(args, prog_name="trace")
        finally:
            sys.stdout.flush()
    except BadInput as error:
        notify(str(error))
        sys.exit(2)
    except BrokenPipeError:  # the reader has seen enough, as in `trace show … | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(0)
