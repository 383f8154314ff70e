"""The result of one check, and the exceptions that end a check early."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, Literal, Self, cast

from ..core.step import Source
from ..mistakes.finding import Finding, Phrase
from ..text import LANGUAGES, catalogue

# `unchecked` says nothing against a solution: we could not tell.
Status = Literal["passed", "wrong", "unfinished", "error", "timeout", "unchecked", "missing"]


def place_of(source: Source | None) -> str:
    return f"{PurePath(source.file).name}:{source.line}" if source else ""


class Written(Phrase):
    """A phrase that is written out in every language."""

    def __init__(self, words: Callable[[str], str]) -> None:
        self.words: dict[str, str] = {lang: words(lang) for lang in LANGUAGES}

    def text(self, lang: str) -> str:
        return self.words[lang]


@dataclass
class Result:
    status: Status
    finding: Finding  # its lines are the student's
    tensor: str = ""  # the name and shape of the first tensor that differs
    failure: dict[str, Any] = field(default_factory=dict)  # by language, the exception and the operands that raised it
    inside: Source | None = None  # where the mistake showed, if that is in an earlier step that is right
    call: str = ""  # the sizes on which it showed

    def __post_init__(self) -> None:
        """Keep only the finding's words and lines, since a result goes to another process and its trace does not."""
        found = self.finding
        evidence, hint, title = map(Written, (found.evidence, found.hint, found.title))
        self.finding = Finding(found.code, evidence, mend=hint, heading=title, lines=found.lines)

    @classmethod
    def of(cls, key: str, lines: Sequence[Source] = (), /, **fields: Any) -> Self:
        """Return the result that the `learn` catalogue describes under `result.STATUS.NAME`."""
        status, _, name = key.partition(".")
        entry = catalogue("en", "learn")["result"][status][name]
        words = {part: Phrase(f"learn.result.{key}.{part}", **fields) for part in entry}
        found = Finding(
            entry.get("code"), words["message"], None, words.get("hint"), heading=words["title"], lines=lines
        )
        return cls(cast(Status, status), found)

    @property
    def place(self) -> str:
        return place_of(self.finding.source)

    def heading(self, lang: str) -> str:
        return self.finding.title(lang) + (f" [{self.finding.code}]" if self.finding.code else "")


class Stop(BaseException):
    """Ends a check with a result other than a pass. It gets past a student's `except Exception`."""

    def __init__(self, result: Result) -> None:
        self.result = result


class Fault(Stop):
    """Ends a check with a result from the catalogue. A solution's process can send this kind."""

    def __init__(self, key: str, lines: Sequence[Source] = (), /, **fields: Any) -> None:
        super().__init__(Result.of(key, lines, **fields))
        self.key, self.lines, self.fields = key, lines, fields
