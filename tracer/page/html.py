"""One self-contained HTML file from a template, the style sheets and the script modules."""

import base64
import hashlib
import re
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

_ASSETS = Path(__file__).parent / "assets"
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "\./([\w-]+)\.js";$', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:async )?(?:function|const|class) (\w+))", re.MULTILINE)
TEMPLATES = Environment(loader=FileSystemLoader(_ASSETS), autoescape=True, undefined=StrictUndefined)


@cache
def script(entry: str = "main") -> str:
    """A module and all that it imports as one script, since a single file cannot import from itself."""
    done: dict[str, str] = {}

    def include(name: str) -> None:
        source = (_ASSETS / f"{name}.js").read_text(encoding="utf-8")
        for _, needed in _IMPORT.findall(source):
            if needed not in done:
                include(needed)
        body = _EXPORT.sub("", _IMPORT.sub(r'const \1 = modules["\2"];', source))
        done[name] = f'modules["{name}"] = (() => {{\n{body}return {{ {", ".join(_EXPORT.findall(source))} }};\n}})();'

    include(entry)
    return "\n".join(['"use strict";', "const modules = {};", *done.values()])


@cache
def _style() -> str:
    return "".join(sheet.read_text(encoding="utf-8") for sheet in sorted(_ASSETS.glob("*.css")))


def _allowed(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def render(template: str, code: str = "", **fields: Any) -> str:
    """The page's policy lets it run this code and use this style, and load nothing at all."""
    scripts = f"script-src {_allowed(code)}; " if code else ""
    policy = f"default-src 'none'; {scripts}style-src {_allowed(_style())}; base-uri 'none'; form-action 'none'"
    return TEMPLATES.get_template(template).render(policy=policy, style=_style(), code=code, **fields)
