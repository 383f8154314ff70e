"""`trace new`."""

import os
import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from ..errors import BadInput, suggest
from ..files import NEW, replacing
from .common import LangOption, Language, notify


def command(
    file: Annotated[
        str | None, typer.Argument(metavar="FILE", help="The file to write. Without one, the scenario is printed.")
    ] = None,
    like: Annotated[
        str | None,
        typer.Option(
            "--from", metavar="NAME", help="Start from a class, as in model.py:Net, or copy a shipped lesson."
        ),
    ] = None,
    lang: LangOption = Language.en,
) -> None:
    """Write a commented scenario to start from. It never overwrites a file."""
    from ..scenario.shipped import FOLDER, shipped, shipped_scripts
    from ..text import catalogue, say

    known, fault = shipped() | shipped_scripts(), None
    code, _, local = (like or "").rpartition(":")
    if code:
        from ..run.starter import starter

        shown = Path(os.path.relpath(code, Path(file or "").parent)).as_posix()
        (text, fault), like = starter(Path(code), local, f"{shown}:{local}", lang), None
    elif like is not None and like not in known:
        hint = suggest(like, known) or " A class of your own is written like model.py:Net."
        raise BadInput(f"--from: no shipped scenario is called {like!r}.{hint} See `trace list`.")
    else:
        text = known[like].read_text(encoding="utf-8") if like else catalogue(lang, "scenario")["starter"]
    if fault:
        notify(say(lang, "scenario.guess-fails", fault=fault))
    if file is None:
        if sys.stdout.isatty():
            print(text, end="")
        else:  # `> FILE` must give a scenario, which is UTF-8 whatever the console's encoding
            sys.stdout.buffer.write(text.encode())
        return
    if not file or file.endswith(("/", os.sep)) or Path(file).name in ("", ".."):
        raise BadInput(f"{file!r} names no file. Give one, as in `trace new mine.yaml`.")
    endings = (".py",) if like in shipped_scripts() else (".yaml", ".yml")
    path = Path(file if file.lower().endswith(endings) else f"{file}{endings[0]}")
    named = {
        name for name in re.findall(r"\w[\w/-]*\.(?:py|safetensors)\b", text) if like and (FOLDER / name).is_file()
    }
    if os.path.lexists(path):
        raise BadInput(f"{path}: this file exists, and is left as it is. Choose another name.")
    copies = {path.parent / name: (FOLDER / name).read_bytes() for name in sorted(named)}
    for target, content in copies.items():
        if os.path.lexists(target) and not (target.is_file() and target.read_bytes() == content):
            raise BadInput(
                f"{target}: this file exists, and differs from the one that {like} needs, so nothing was written. "
                f"Move it, or write the scenario to another folder, as in `trace new {like}/{like}.yaml --from {like}`."
            )
    for target, content in (copies | {path: text.encode()}).items():
        if not os.path.lexists(target):
            with replacing(target, NEW) as out:
                out.write(content)
    notify(say(lang, "scenario.written", path=path))
