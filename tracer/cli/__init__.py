"""The `trace` command. Each command has a module here, which imports its work only when it runs."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

import typer

from ..errors import BadInput
from .common import notify

# In the order of the help page. Each module has a function called `command`.
COMMANDS = ["run", "show", "diff", "params", "list", "new", "schema", "check", "explain"]
COMMANDS += ["report", "plot", "train", "learn"]


@contextmanager
def _ending_with_its_reader() -> Iterator[None]:
    """As in `trace show … | head`. Left to itself typer would exit with status 1, which means a finding."""
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(0) from None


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
        app.command(name)(_ending_with_its_reader()(module.command))
    app.callback()(lambda: None)
    return app


def main(args: list[str] | None = None) -> None:
    if args is None:  # a process of our own: most of a short run would go on collecting torch's long-lived objects
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        build()(args, prog_name="trace")
    except BadInput as error:
        notify(str(error))
        sys.exit(2)
