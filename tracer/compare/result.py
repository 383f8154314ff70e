"""What a comparison of two traces finds."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

from ..core import shortcuts
from ..core.step import Step
from ..core.trace import Trace
from ..core.values import Array
from ..text import catalogue, say
from .layout import Layout
from .measure import Gap

Status = Literal["same", "different", "not-compared", "only-a", "only-b"]
_OF_WHOLE_CALLS = ("calls", "extra", "returned", "generated", "pieces")  # their steps only mark the place


@dataclass(eq=False)
class Pair:
    """A step of each run that stand for the same thing, or a step that only one run has."""

    a: Step | None
    b: Step | None
    status: Status
    gap: Gap | None = None  # None where the shapes do not fit or a value is missing
    layout: Layout | None = None  # from b's shape to a's, where b's values lie otherwise
    grad_gap: Gap | None = None

    @property
    def step(self) -> Step:
        step = self.a or self.b
        assert step is not None
        return step

    def b_as_a(self) -> Array | None:
        """The value of `b` in the shape of `a`."""
        if self.gap is None or self.b is None or (value := self.b.value) is None:
            return None
        return self.layout(value) if self.layout else value


@dataclass(eq=False)
class First:
    """Where two runs part, and why."""

    a: Step
    b: Step
    code: str | None  # a key of the `mistakes` catalogue; None where no rule explains the difference
    reason: str  # a key of `evidence` in the `diff` catalogue
    facts: dict[str, Any] = field(default_factory=dict)  # the fields of that text
    weights: Pair | None = None  # the weight at fault, where both runs have it
    pair: Pair = field(init=False, repr=False)

    @property
    def is_like_for_like(self) -> bool:
        """Whether `a` and `b` stand for one thing, so that it makes sense to compare their numbers."""
        failed = "failed" in (self.a.role, self.b.role)
        return self.a.op == self.b.op and not failed and self.reason not in _OF_WHOLE_CALLS

    def title(self, lang: str = "en") -> str:
        titles = catalogue(lang, "diff")["title"]
        return say(lang, f"mistakes.{self.code}.title") if self.code else str(titles.get(self.reason, titles["other"]))

    def evidence(self, lang: str = "en") -> str:
        words = say(lang, f"diff.evidence.{self.reason}", **self.facts)
        marked = [letter for letter, step in zip("AB", (self.a, self.b), strict=True) if "scrambled" in step.marks]
        return words + say(lang, "diff.evidence.marked", this=marked[0]) if len(marked) == 1 else words

    def hint(self, lang: str = "en") -> str:
        """The mend: one for this very evidence if there is one, or else the code's."""
        if self.reason in catalogue(lang, "diff")["hint"]:
            return say(lang, f"diff.hint.{self.reason}", **self.facts)
        return say(lang, f"mistakes.{self.code}.hint") if self.code else ""


@dataclass(eq=False, repr=False)
class Diff:
    """`same` is false with no `first` when nothing differs, but the traces hold too little to tell."""

    a: Trace
    b: Trace
    first: First | None
    pairs: list[Pair]  # in order of execution
    aligned_by: Literal["name", "value"]
    gap: Gap | None  # of the result that differs most; None if no numbers were compared
    not_compared: list[str]  # the paths of results that had no counterpart, or whose contents are not recorded
    doubt: str | None  # a key of `verdict` in the `diff` catalogue

    @property
    def same(self) -> bool:
        return not (self.first or self.doubt)

    @property
    def counts(self) -> Counter[Status]:
        return Counter(pair.status for pair in self.pairs)

    def growth(self) -> tuple[Pair, float, float] | None:
        """The operation that adds most to the largest relative error so far, with that error before and after it."""
        worst, steps = 0.0, []
        for pair in self.pairs:
            if pair.gap and pair.step.role == "op" and pair.step.size > 1 and pair.gap.relative > worst:
                steps.append((pair, worst, worst := pair.gap.relative))
        return max(steps, key=lambda step: step[2] - step[1], default=None)

    def verdict(self, lang: str = "en") -> str:
        key = "different" if self.first else self.doubt or f"same-by-{self.aligned_by}"
        words = say(lang, f"diff.verdict.{key}")
        if self.not_compared and not self.first:
            return say(lang, "diff.verdict.but", verdict=words, paths=", ".join(self.not_compared))
        return words

    def _repr_html_(self) -> str:
        return shortcuts.page_html([self.a, self.b], self)

    def __repr__(self) -> str:
        if self.first is None:
            return f"<Diff: {self.verdict()}>"
        return f"<Diff at {self.first.a.name!r} and {self.first.b.name!r}: {self.first.evidence()}>"
