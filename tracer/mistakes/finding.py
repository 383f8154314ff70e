"""What `check`, `diff`, `learn` and `train` conclude, and how consequences are told from causes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum, auto
from typing import Any, Literal, Self

from ..core.step import Source, Step
from ..read.nan_origin import place
from ..text import catalogue, say

Level = Literal["finding", "remark", "passed", "not-checked"]
# What a model may do on purpose. On a pretrained model these are remarks.
CHOICES = ("scale", "position", "norm", "no-gradient")


class Rank(IntEnum):
    """How much a conclusion takes for granted. Of two that would explain each other, the lower is the cause."""

    GRAPH = auto()  # read from the operations, with nothing assumed
    MASK_DIRECTION = auto()  # assumes that the mask takes effect
    EMPTY_ROW = auto()  # and that it points the right way
    MASK_LEAK = auto()  # and that it leaves each query a key
    EXPERIMENT = auto()  # assumes that the steps before it are right
    SYMPTOM = auto()  # any mistake anywhere may cause it, so beside one it is a remark


class Phrase:
    """A text of the catalogues, as in `check.pass.finite`, that is not yet in any language. A field may be one too."""

    def __init__(self, key: str, /, **fields: Any) -> None:
        self.key, self.fields = key, fields

    def text(self, lang: str) -> str:
        fields = {name: item.text(lang) if isinstance(item, Phrase) else item for name, item in self.fields.items()}
        return say(lang, self.key, **fields)

    def for_script(self) -> "Phrase":
        """Return this text as it reads where there is no scenario, if the `script` catalogue words it otherwise."""
        fields = {name: item.for_script() if isinstance(item, Phrase) else item for name, item in self.fields.items()}
        key = self.key.replace(".", "_")
        return Phrase(f"script.instead.{key}" if key in catalogue("en", "script")["instead"] else self.key, **fields)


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
    spoils: Collection[Step] = ()  # what rests on one of these steps is a consequence, not another mistake
    explains: Collection[str] = ()  # codes whose findings may all follow from this one
    repeats: list[Step] = field(default_factory=list)  # later steps with the same mistake
    lines: Sequence[Source] = ()  # the line at fault, then those that called it; by default the step's
    rests_on: Collection[Step] = ()  # the steps that must be right for this conclusion to hold
    rank: Rank = Rank.GRAPH
    can_be_declared: bool = True  # as intended, which takes a scenario

    def assuming(self, steps: Collection[Step], rank: Rank, spoils: Collection[Step] = ()) -> Self:
        return replace(self, rests_on=steps, rank=rank, spoils=spoils)

    def for_script(self) -> Self:
        mend = self.mend and self.mend.for_script()
        return replace(self, phrase=self.phrase.for_script(), mend=mend, can_be_declared=False)

    def as_remark(self, why: str) -> Self:
        return replace(self, level="remark", mend=Phrase(f"check.remark.{why}"))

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

    def advice(self, lang: str = "en") -> list[str]:
        """Return the hint and, for what may be a design choice, how to declare it as one."""
        is_choice = self.level == "finding" and self.code in CHOICES and self.can_be_declared
        return [self.hint(lang), *([say(lang, "check.declare", code=self.code)] if is_choice else [])]

    def describe(self, lang: str = "en") -> str:
        """Return the evidence and, if a step is at fault, its place and the advice."""
        if self.step is None:
            return self.evidence(lang)
        where = say(lang, "check.where", place=place(self.step)) if self.step.source else ""
        return say(lang, "check.gap").join(filter(None, [self.evidence(lang), where, *self.advice(lang)]))

    @property
    def message(self) -> str:
        return self.describe()

    def __repr__(self) -> str:
        return f"<{self.level} [{self.code}] {self.message}>"


def found(code: str, key: str, step: Step, /, **fields: Any) -> Finding:
    """Return a mistake whose evidence is `check.KEY`. Its mend is `check.mend.KEY`, if the catalogue has that."""
    has_mend = key.partition(".")[0] in catalogue("en", "check")["mend"]
    return Finding(code, Phrase(f"check.{key}", **fields), step, Phrase(f"check.mend.{key}") if has_mend else None)


def passed(code: str, key: str | None = None, /, **fields: Any) -> Finding:
    return Finding(code, Phrase(f"check.pass.{key or code}", **fields), level="passed")


def not_checked(code: str | None, why: str, /, **fields: Any) -> Finding:
    return Finding(code, Phrase(f"check.skip.{why}", **fields), level="not-checked")
