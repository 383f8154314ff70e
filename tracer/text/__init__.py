"""Everything that we say in two languages: a folder per language, with a TOML file per topic."""

import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Any, Literal

Lang = Literal["en", "zh"]
LANGUAGES: tuple[Lang, ...] = ("en", "zh")
_COUNTED = re.compile(r"(\{(\w+)[^{}]*\}[ a-z]+)\[s\]")
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


@cache
def catalogue(lang: str, topic: str) -> dict[str, Any]:
    return tomllib.loads((Path(__file__).parent / lang / f"{topic}.toml").read_text(encoding="utf-8"))


def say(lang: str, key: str, /, *values: Any, **fields: Any) -> str:
    """Return the text at `topic.name` (or `topic.table.name`), with its `{fields}` filled in.

    A noun written as `step[s]` loses its ending when the field before it is 1.
    """
    topic, *names = key.split(".")
    entry: Any = catalogue(lang, topic)
    for name in names:
        entry = entry[name]
    text = _COUNTED.sub(lambda found: found[1] + "s" * (str(fields[found[2]]) != "1"), str(entry))
    return text.format(*values, **fields)


def both(key: str, /, **fields: Any) -> dict[str, str]:
    """Return what `say` gives in each language, for text that a trace carries."""
    return {lang: say(lang, key, **fields) for lang in LANGUAGES}


def printable(text: str) -> str:
    """Return text that cannot steer a terminal: control characters, but for line ends and tabs, are spelt out."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)
