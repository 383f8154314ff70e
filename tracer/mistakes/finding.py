"""What `check`, `diff`, `learn` and `train` conclude, and how consequences are told from causes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ..core.step import Source, Step
from ..text import say

Level = Literal["finding", "remark", "passed", "not-checked"]


class Phrase:
    """A text of the catalogues, as in `check.pass.finite`, that is not yet in any language. A field may be one too."""

    def __init__(self, key: str, /, **fields: Any) -> None:
        self.key, self.fields = key, fields

    def text(self, lang: str) -> str:
        fields = {name: item.text(lang) if isinstance(item, Phrase) else item for name, item in self.fields.items()}
        return say(lang, self.key, **fields)


@dataclass(eq=False)
class Finding:
    """What one rule concluded. Most are mistakes; `level` says if it is a remark, a pass, or could not be checked."""

    code: str | None  # a key of the `mistakes` catalogue; None for a difference that no rule explains
    phrase: Phrase  # the evidence
    step: Step | None = None  # the first step at fault
    mend: Phrase | None = None  # where the code's own hint would not do
    level: Level = "finding"
    heading: Phrase | None = None  # where the code's own title would not do
    reference: Step | None = None  # the step of the other run, in a comparison
    spoils: Collection[Step] = ()  # what goes wrong at or after these steps is a consequence, not another mistake
    repeats: list[Step] = field(default_factory=list)  # later steps with the same mistake
    lines: Sequence[Source] = ()  # the line at fault, then those that called it; by default the step's

    @property
    def source(self) -> Source | None:
        return self.lines[0] if self.lines else self.step.source if self.step else None

    @property
    def file(self) -> str | None:
        return self.source.file if self.source else None

    @property
    def line(self) -> int | None:
        return self.source.line if self.source else None

    def title(self, lang: str = "en") -> str:
        return (self.heading or Phrase(f"mistakes.{self.code}.title")).text(lang)

    def evidence(self, lang: str = "en") -> str:
        return self.phrase.text(lang)

    def hint(self, lang: str = "en") -> str:
        return self.mend.text(lang) if self.mend else say(lang, f"mistakes.{self.code}.hint") if self.code else ""
