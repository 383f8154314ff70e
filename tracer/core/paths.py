"""Paths as they are written into a file that may be handed on: without the folders of their maker's machine."""

import os
import re
from functools import lru_cache
from pathlib import Path, PureWindowsPath

from .step import Source

# An absolute path starts here, and not a URL's path, a relative path's tail or the `/` of `(a)/b`.
_START = r"(?:(?<![A-Za-z0-9_/\\.~…)\]])|(?<=file://))"
_ROOT = re.compile(rf"{_START}(?:/|[A-Za-z]:[/\\]+)(?=[\w.])")
_NAME = r"[^\s/\\'\"`,;:()\[\]]+"
_ANY_HOME = (  # on any machine; a user's name may hold spaces
    rf"(?:[A-Za-z]:[/\\]+Users[/\\]+|(?:/{_NAME}){{,12}}?/(?:home|Users)/)"
    rf"(?:{_NAME}(?: {_NAME}){{1,3}}(?=[/\\])|{_NAME})"
)
_LONGEST = 1024  # characters of a path


def _short_file(file: str) -> str:
    """Return a source file's name, after its packages if it has any: `model.py`, `torch/nn/functional.py`."""
    if not PureWindowsPath(file).root:
        return without_folders(file)
    parts = [PureWindowsPath(file).name]
    for folder in () if file.startswith(("//", "\\\\")) else Path(file).parents:  # a network share is not asked
        if str(folder) in _own_homes() or not os.path.isfile(folder / "__init__.py"):  # noqa: PTH113
            break
        parts.insert(0, folder.name)
    return "/".join(parts)


def _own_homes() -> list[str]:
    home = os.path.expanduser("~")  # noqa: PTH111  (Path.home() may raise)
    return [each for each in (home, os.path.realpath(home)) if os.path.isabs(home) and Path(each).name]  # noqa: PTH117


def without_folders(text: str) -> str:
    """Return `text` with `~` for each home folder in it, and `…` for the other folders of this machine.

    What only looks like a path, such as the division in `x /a/b`, names no folder and stays.
    """
    if not _ROOT.search(text):
        return text
    own = "".join(rf"{re.escape(home)}(?![\w-])|" for home in _own_homes())
    text = re.sub(rf"{_START}(?:{own}{_ANY_HOME})", "~", text)
    done, kept = 0, []
    for root in _ROOT.finditer(text):
        end = None
        for separator in re.compile(r"[/\\]").finditer(text, root.end(), root.end() + _LONGEST):
            if not os.path.isdir(text[root.start() : separator.start()]):  # noqa: PTH112  (Path.is_dir may raise)
                break
            end = separator.start()
        if end and root.start() >= done:
            kept += [text[done : root.start()], "…"]
            done = end
    return "".join(kept) + text[done:]


@lru_cache(maxsize=4096)
def short_line(source: Source) -> Source:
    """Return a source line as a file holds it."""
    return Source(_short_file(source.file), source.line, without_folders(source.text))
