"""What `trace check` concluded: findings, remarks, what passed and what could not be checked."""

from dataclasses import dataclass, field
from typing import Any, Literal

from ..core.step import Step
from ..core.trace import Trace
from ..read.nan_origin import Origin, place
from ..text import LANGUAGES, say

Level = Literal["finding", "remark", "passed", "not-checked"]
# What a model may do on purpose. On a pretrained model these are remarks.
CHOICES = ("scale", "position", "norm", "no-gradient")


class Phrase:
    """A text of the `check` catalogue, not yet in any language. A field may be a phrase too."""

    def __init__(self, key: str, /, **fields: Any) -> None:
        self.key, self.fields = key, fields

    def text(self, lang: str) -> str:
        fields = {name: item.text(lang) if isinstance(item, Phrase) else item for name, item in self.fields.items()}
        return say(lang, f"check.{self.key}", **fields)


@dataclass
class Verdict:
    level: Level
    code: str
    phrase: Phrase | Origin
    step: Step | None = None  # the first step at fault
    mend: Phrase | None = None  # where the code's own hint would not do
    repeats: list[Step] = field(default_factory=list)  # later steps with the same verdict
    why_remark: Phrase | None = None

    def evidence(self, lang: str) -> str:
        return self.phrase.text(lang) if isinstance(self.phrase, Phrase) else self.phrase.describe(lang)

    def title(self, lang: str) -> str:
        cause = self.phrase.key if isinstance(self.phrase, Phrase) else self.phrase.cause
        return say(lang, "check.masked-row" if cause in ("blind", "masked-row") else f"mistakes.{self.code}.title")

    def hint(self, lang: str) -> str:
        if self.why_remark:
            return self.why_remark.text(lang)
        if isinstance(self.phrase, Origin):
            return self.phrase.mend(lang)
        return self.mend.text(lang) if self.mend else say(lang, f"mistakes.{self.code}.hint")

    def advice(self, lang: str) -> list[str]:
        """The mend, then how to declare a choice."""
        is_choice = self.level == "finding" and self.code in CHOICES
        return [self.hint(lang), *([say(lang, "check.declare", code=self.code)] if is_choice else [])]

    def message(self, lang: str) -> str:
        where = say(lang, "check.where", place=place(self.step)) if self.step and self.step.source else ""
        return say(lang, "check.gap").join(filter(None, [self.evidence(lang), where, *self.advice(lang)]))


@dataclass
class Report:
    trace: Trace  # of the scenario's own inputs
    verdicts: list[Verdict]

    def at(self, level: Level) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if verdict.level == level]

    @property
    def findings(self) -> list[Verdict]:
        return self.at("finding")

    def for_trace(self) -> list[dict[str, Any]]:
        """Findings and remarks as a trace file keeps them, in `meta["findings"]`."""
        return [
            {"code": each.code, "step": each.step.name if each.step else None, "level": each.level}
            | {lang: each.message(lang) for lang in LANGUAGES}
            for each in self.findings + self.at("remark")
        ]
