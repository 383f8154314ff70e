"""`trace show`."""

from pathlib import Path
from typing import Annotated

import typer

from ..errors import BadInput
from .common import LangOption, Language, notify
from .present import DepthOption, Format, OnlyOption, SliceOption, ValuesOption, View, point_out_trouble


def command(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A .trace file.")],
    format: Annotated[
        Format | None, typer.Option(case_sensitive=False, help="By default a table, or what the ending of -o says.")
    ] = None,
    only: OnlyOption = None,
    depth: DepthOption = None,
    values: ValuesOption = False,
    part: SliceOption = None,
    output: Annotated[Path | None, typer.Option("-o", "--output", help="Write the view to this file.")] = None,
    lang: LangOption = Language.en,
) -> None:
    """Print a saved trace."""
    from ..core.trace import load

    if file.suffix.lower() in (".yaml", ".yml"):
        raise BadInput(f"{file}: this is a scenario, not a trace. `trace run {file}` runs it and saves its trace.")
    trace = load(file)
    ending = output.suffix.lower().lstrip(".") if output else ""
    if output and (ending == "trace" or (output.exists() and output.samefile(file))):
        raise BadInput(f"{output}: a view is text, and would take the place of a trace. Name another file.")
    chosen = format or Format.__members__.get(ending, Format.table)
    View(chosen, only or (), depth, values, part, lang).show([trace], output)
    point_out_trouble(trace, lang)
    if output:
        notify(f"Wrote {output}")
