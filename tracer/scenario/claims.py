"""The schema of notes, and of the expectations that back them."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from ..errors import suggest
from .base import DType, Misplaced, Section, Shape, Shorthand, Word, listed, shape_of

MEASURES = ("mean", "std", "var", "rms", "norm", "sum", "min", "max", "argmax", "abs", "zeros", "count")
SUBJECTS = ("step", "argument", "parameters", "result", "number")
TESTS = ("shape", "dtype", "axes", "value", "equals", "differs", "above", "below")
TESTS += ("rows", "rows_sum_to", "masked", "trend")  # type: ignore[assignment]


def _measure(words: str) -> str:
    name, *axes = words.split() or [""]
    if name.lower() not in MEASURES or len(axes) > 1:
        hint = suggest(name, MEASURES) if len(axes) < 2 else ""
        raise ValueError(f"{words!r} is no measure.{hint} Write one of {', '.join(MEASURES)}, then an axis if you wish")
    return " ".join([name.lower(), *axes])


def _as_text(item: Any) -> Any:
    return str(item) if isinstance(item, int | float) else item


Name = Annotated[str, Shorthand(_as_text, "number")]


class Wording(Section):
    """Text in two languages. Where one is missing, the other stands in."""

    en: str | None = None
    """In English."""
    zh: str | None = None
    """In Chinese."""

    def both(self) -> dict[str, str]:
        return {"en": (self.en or self.zh or "").strip(), "zh": (self.zh or self.en or "").strip()}

    @model_validator(mode="after")
    def _has_text(self) -> Self:
        if not (self.en or self.zh):
            raise ValueError("it has no text. Add `en: …`, `zh: …` or both")
        return self


class Quantity(Section):
    """Something in a trace. It names one of `step`, `argument`, `parameters`, `result` and `number`."""

    step: Name | None = None
    """A step's name. With `*` (any text) or `?` (one character) in it, every step that matches."""
    argument: str | None = None
    """An argument of a module call, tensor or not, as `path:name` or `path:name[key]`."""
    parameters: Name | None = None
    """The number of parameters in the module at this path; "" is the whole model."""
    result: str | None = None
    """A result of the run, by its dotted path in the trace's `meta`, as in measured.loss."""
    number: float | None = None
    """A fixed number."""
    run: Name | None = None
    """Look in this named run."""
    grad: bool = False
    """Take the step's gradient, not its value."""
    after: bool = False
    """Take the `argument` as it was when the call ended."""
    at: Name | None = None
    """Take a part, as in "batch=0, key=3:" or, by the numbers of axes, "0=1, 2=3:"."""
    measure: Annotated[list[Annotated[str, AfterValidator(_measure)]], Shorthand(listed, "string")] = []
    """Reduce it, as in `rms` (everything), `mean feature` (one axis) or [mean head, argmax key]."""
    times: float | None = None
    """Multiply it by this."""

    @model_validator(mode="after")
    def _has_one_subject(self) -> Self:
        if len(subjects := self.given(*SUBJECTS)) > 1:
            raise ValueError(f"it has both `{subjects[0]}` and `{subjects[1]}`. Keep one")
        if self.after and self.argument is None:
            raise Misplaced("after", "it goes with `argument`. Remove it")
        return self


def _expand(written: Any) -> Any:
    if isinstance(written, list):
        raise ValueError("this takes a step's name or a number. Compare with a list of numbers by `value`")
    if isinstance(written, str):
        return {"step": written}
    return {"number": written} if isinstance(written, int | float) else written


Other = Annotated[Quantity, Shorthand(_expand, "string", "number")]


class Expectation(Quantity):
    """Facts about one quantity. If one is false, `trace run` exits with status 1."""

    shape: Shape | None = None
    """Its shape is this."""
    dtype: DType | None = None
    """Its elements have this type."""
    axes: list[str | None] | None = None
    """Its axes have these names."""
    value: Any = None
    """Every element is this number, every row this list, and so on. Also text, null or {}."""
    equals: Other | None = None
    """It equals this step or quantity."""
    differs: Other | None = None
    """It differs somewhere from this step or quantity."""
    above: Other | None = None
    """Every element is greater than this number, step or quantity."""
    below: Other | None = None
    """Every element is less than this number, step or quantity."""
    rows: Annotated[Literal["equal", "differ"], Word] | None = None
    """Its rows (along the last axis) are all equal, or are not."""
    rows_sum_to: float | None = None
    """Each row sums to this."""
    masked: Annotated[list[Any], Shorthand(listed, "string")] | None = None
    """Hidden keys have weight 0: `causal`, the name of an input that holds lengths, or the lengths."""
    trend: Annotated[Literal["rising", "falling"], Word] | None = None
    """Along the last axis, each element is greater, or less, than the one before."""
    tolerance: float | None = Field(None, ge=0, allow_inf_nan=False)
    """The largest difference that counts as none."""

    @property
    def tests(self) -> list[str]:
        """The names of the tests that are asked for. `value: null` is a test too."""
        return [test for test in TESTS if self.given(test) or (test == "value" and test in self.model_fields_set)]

    @model_validator(mode="after")
    def _tests_something(self) -> Self:
        if not self.tests:
            raise ValueError(f"it expects nothing. Add one of {', '.join(TESTS)}")
        if self.masked is not None and [type(item) for item in self.masked] != [str]:
            shape_of(self.masked)
        return self


Expectations = Annotated[list[Expectation], Shorthand(listed, "object")]


class Note(Wording):
    """A remark that is shown beside a step."""

    step: Name | None = None
    """The step that it is about. Without one, it is about the whole run."""
    expect: Expectations = []
    """The facts behind it. Their `step` is the note's unless they name something else."""
