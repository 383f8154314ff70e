"""The answer to one check."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, Literal, Self, cast

from ..core.step import Source
from ..text import both, catalogue

# `unchecked` says nothing against a solution: we could not tell.
Status = Literal["passed", "wrong", "unfinished", "error", "timeout", "unchecked", "missing"]
Words = dict[str, str]  # by language


def place_of(source: Source) -> str:
    return f"{PurePath(source.file).name}:{source.line}"


@dataclass
class Verdict:
    status: Status
    title: Words
    message: Words
    hint: Words
    code: str | None = None  # a key of the `mistakes` catalogue
    lines: Sequence[Source] = ()  # the student's line at which it showed, then the lines that called that one
    step: str = ""  # the first tensor that differs
    details: dict[str, Any] = field(default_factory=dict)  # by language, a view that takes the place of the above
    blamed: int = 0  # which of the lines to look at first
    call: str = ""  # the sizes on which it showed

    @classmethod
    def of(cls, key: str, lines: Sequence[Source] = (), /, **fields: Any) -> Self:
        """From a table of `verdict` in the `learn` catalogue."""
        status, _, name = key.partition(".")
        entry = catalogue("en", "learn")["verdict"][status][name]
        title, message = (both(f"learn.verdict.{key}.{part}", **fields) for part in ("title", "message"))
        hint = both(f"learn.verdict.{key}.hint", **fields) if "hint" in entry else {}
        return cls(cast(Status, status), title, message, hint, entry.get("code"), lines)

    @property
    def source(self) -> Source | None:
        return self.lines[self.blamed] if self.lines else None

    @property
    def place(self) -> str:
        return place_of(self.source) if self.source else ""

    def heading(self, lang: str) -> str:
        return self.title[lang] + (f" [{self.code}]" if self.code else "")


class Stop(BaseException):
    """Ends a check with a verdict against the solution."""

    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict
