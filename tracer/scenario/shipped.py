"""The scenarios that come with the package, and their teaching order."""

import re
import tomllib
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from .document import parse

FOLDER = Path(str(files("tracer.scenarios")))


class Group(NamedTuple):
    title: dict[str, str]  # by language
    names: list[str]


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(FOLDER.glob("*.yaml"))}


def groups() -> list[Group]:
    """Return the groups of scenarios as `order.toml` lists them."""
    entries = tomllib.loads((FOLDER / "order.toml").read_text(encoding="utf-8"))["group"]
    return [Group({"en": entry["en"], "zh": entry["zh"]}, entry["scenarios"]) for entry in entries]


def title_of(path: Path, lang: str) -> str:
    """Parse the title alone, which keeps `trace list` quick."""
    found = re.search(r"^title:.*(\n .*)*", path.read_text(encoding="utf-8"), re.MULTILINE)
    title = parse(found[0], path.name).plain()["title"] if found else ""
    return str(title[lang] if isinstance(title, dict) else title)
