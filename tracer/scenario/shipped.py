"""The scenarios and scripts that come with the package, and their teaching order."""

import ast
import re
import tomllib
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from ..text import LANGUAGES
from .document import parse

FOLDER = Path(str(files("tracer.scenarios")))


class Group(NamedTuple):
    title: dict[str, str]  # by language
    names: list[str]


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(FOLDER.glob("*.yaml"))}


def shipped_scripts() -> dict[str, Path]:
    """Return the lessons that need a loop of their own, which a scenario cannot hold."""
    return {path.stem: path for path in sorted(FOLDER.glob("[!_]*.py"))}


def task_of(script: Path, lang: str) -> str:
    """Return a script's title and, on the next lines, its task. Its docstring has a paragraph for each language."""
    docstring = ast.get_docstring(ast.parse(script.read_bytes())) or ""
    return dict[str, str](zip(LANGUAGES, docstring.split("\n\n"), strict=True))[lang]


def groups() -> list[Group]:
    """Return the groups of scenarios as `order.toml` lists them."""
    entries = tomllib.loads((FOLDER / "order.toml").read_text(encoding="utf-8"))["group"]
    return [Group({"en": entry["en"], "zh": entry["zh"]}, entry["scenarios"]) for entry in entries]


def title_of(path: Path, lang: str) -> str:
    """Parse the title alone, which keeps `trace list` quick."""
    if path.suffix == ".py":
        return task_of(path, lang).partition("\n")[0]
    found = re.search(r"^title:.*(\n .*)*", path.read_text(encoding="utf-8"), re.MULTILINE)
    title = parse(found[0], path.name).plain()["title"] if found else ""
    return str(title[lang] if isinstance(title, dict) else title)
