"""The finding of a comparison, and the stages that decide between two of them."""

from collections.abc import Iterable, Iterator
from enum import IntEnum, auto

from ..compare import Difference, Pair
from ..text import catalogue, say
from .finding import Finding, Phrase

_OF_WHOLE_CALLS = ("calls", "extra", "returned", "generated", "pieces")  # their steps only mark the place


class Stage(IntEnum):
    """What a cause is about. A difference at one stage shows at the later ones too, so the earliest is reported."""

    # What the runs were given
    TYPES = auto()
    INPUTS = auto()
    CHANCE = auto()
    # Attention, in its own order
    OPERANDS = auto()  # which tensors are the queries and keys
    GROUPS = auto()  # which key and value head each query head reads
    ROTATION = auto()  # of the queries and keys, by position
    SPLIT = auto()  # where their numbers stand
    SCALE = auto()
    MASK_SENSE = auto()  # whether a mask marks what to hide or what to show
    MASK_EFFECT = auto()  # whether it hides
    MASKED_COLUMNS = auto()
    MASKED_CELLS = auto()
    MASKED_ROWS = auto()
    BIAS = auto()
    SOFTMAX = auto()
    MERGE = auto()
    # Any other step
    FORMULA = auto()  # of a norm that both runs have
    LAYOUT = auto()  # of the numbers that it reads
    RESHAPE = auto()  # that leads up to it
    POSITIONS = auto()  # that it adds or looks up
    STEP = auto()  # one that the other run lacks, or has with other settings
    WEIGHTS = auto()
    RESULT = auto()
    FUNCTION = auto()  # that it applies to each number
    # What remains once rounding is allowed for
    ROUNDING = auto()
    UNEXPLAINED = auto()


class Cause(Finding):
    """Where two runs first differ, and why. `a` and `b` are a step of each."""

    pair: Pair  # of `a` and `b`; `diff` sets it

    def __init__(self, found: Difference, code: str | None = None, stage: Stage = Stage.UNEXPLAINED) -> None:
        self.a, self.b, self.stage = found.a, found.b, stage
        self.reason, self.facts, self.weights = found.reason, found.facts, found.weights
        super().__init__(code, Phrase(f"diff.evidence.{self.reason}", **self.facts), self.a, reference=self.b)
        words = catalogue("en", "diff")
        if self.reason in words["hint"]:
            self.mend = Phrase(f"diff.hint.{self.reason}", **self.facts)
        if code is None:
            self.heading = Phrase(f"diff.title.{self.reason if self.reason in words['title'] else 'other'}")

    @property
    def is_like_for_like(self) -> bool:
        """Whether `a` and `b` stand for one thing, so that it makes sense to compare their numbers."""
        failed = "failed" in (self.a.role, self.b.role)
        return self.a.op == self.b.op and not failed and self.reason not in _OF_WHOLE_CALLS

    def evidence(self, lang: str = "en") -> str:
        marked = [letter for letter, step in zip("AB", (self.a, self.b), strict=True) if "scrambled" in step.marks]
        return super().evidence(lang) + (say(lang, "diff.evidence.marked", this=marked[0]) if len(marked) == 1 else "")


def causes(code: str | None, stage: Stage, found: Iterable[Difference | None]) -> Iterator[Cause]:
    """Return a cause for each difference that a rule has found."""
    return (Cause(each, code, stage) for each in found if each)
