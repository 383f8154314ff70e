"""The schema of one input: a tensor written out, generated, read from a file or taken from another run."""

import math
import re
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from .base import Count, DType, Misplaced, Section, Shape, Shorthand, Words, shape_of

SHAPED = ("ones", "zeros", "arange", "rand", "randn", "randint", "tril", "triu")
_TENSORS = ("values", *SHAPED, "text", "chat", "file", "from")
KINDS = (*_TENSORS, "same", "list", "dict")
# The keys that adjust a kind of input, each with the kinds that it suits.
_OPTIONS = {
    "dtype": tuple(kind for kind in _TENSORS if kind not in ("text", "chat")),
    "axes": _TENSORS,
    "labels": _TENSORS,
    "seed": ("rand", "randn", "randint"),
    "low": ("rand", "randint"),
    "high": ("rand", "randint"),
    "std": ("randn",),
    "start": ("arange",),
    "by": ("arange",),
    "diagonal": ("tril", "triu"),
    "key": ("file",),
    "step": ("from",),
}
Finite = Annotated[float, Field(gt=-1e18, lt=1e18)]
Rows = Annotated[
    list[list[str]],
    Shorthand(lambda rows: [rows] if rows and isinstance(rows, list) and isinstance(rows[0], str) else rows, "array"),
]


def _expand(written: Any) -> Any:
    """A list is a tensor, or sentences; any other value that is no mapping goes to `forward` as it is."""
    if isinstance(written, dict):
        return written
    if isinstance(written, str) and re.match(r"(torch|np)\.\w+\(|-?\d+, *-?\d+(,|$)", written):
        raise ValueError(f"{written!r:.60} is only text here. Write a tensor like [3, 2] or {{ones: [2, 3]}}")
    if not isinstance(written, list):
        return {"plain": written}
    if written and all(isinstance(item, str) and not re.fullmatch(r"[-\d. ]+", item) for item in written):
        return {"text": written}
    shape_of(written)
    return {"values": written}


def _expand_item(written: Any) -> Any:
    """Inside `list`, lists stay lists."""
    return {"list": written} if isinstance(written, list) else _expand(written)


_SHORT = ("array", "number", "string", "boolean", "null")
Short = Shorthand(_expand, *_SHORT)


class Message(Section):
    """One turn of a conversation."""

    role: str
    """Who speaks: system, user or assistant."""
    content: str
    """What they say."""


def _conversations(written: Any) -> Any:
    """Return a list of messages for each sample. Bare text is a user's message, and a sample of its own."""
    samples = written if isinstance(written, list) else [written]
    if any(isinstance(item, dict) for item in samples):
        return [samples]
    return [item if isinstance(item, list) else [{"role": "user", "content": item}] for item in samples]


Chats = Annotated[list[list[Message]], Shorthand(_conversations, "string", "array", "object")]


class Input(Section):
    """One argument of `forward`. It has one of the keys from `values` to `dict`, and any that adjust that one."""

    values: Any = None
    """A number or nested lists of numbers, as a tensor."""
    ones: Shape | None = None
    """A tensor of this shape, all 1."""
    zeros: Shape | None = None
    """A tensor of this shape, all 0."""
    arange: Shape | None = None
    """A tensor of this shape that counts 0, 1, 2, … along its rows."""
    rand: Shape | None = None
    """A tensor of this shape, uniform from `low` (0) up to `high` (1)."""
    randn: Shape | None = None
    """A tensor of this shape, normal with mean 0 and deviation `std` (1)."""
    randint: Shape | None = None
    """Token ids of this shape, from `low` (0) to below `high`."""
    tril: Shape | None = None
    """A boolean mask of this shape, true on and below the diagonal."""
    triu: Shape | None = None
    """A boolean mask of this shape, true on and above the diagonal."""
    text: Words | None = None
    """A sentence or a list of them, for a pretrained model or a checkpoint from `trace train`."""
    chat: Chats | None = None
    """A user's message, or a list of {role, content}, put through a pretrained model's chat template."""
    file: str | None = None
    """A .npy, .safetensors or .pt file."""
    from_: str | dict[str, Any] | None = Field(None, alias="from")
    """The output of another scenario: its file, its shipped name, or the scenario itself."""
    same: str | None = None
    """The very same value as this earlier input."""
    list_: list[Annotated["Input", Shorthand(_expand_item, *_SHORT)]] | None = Field(None, alias="list")
    """A Python list. A mapping in it is an input of any kind."""
    dict_: dict[str, Annotated["Input", Short]] | None = Field(None, alias="dict")
    """A Python dict of inputs, whose keys can also be read as attributes."""
    plain: Any = None
    """This value, unchanged: the long form of a number, a word, true, false or null."""

    dtype: DType | None = None
    """The type of the elements. Floats take the scenario's `dtype` unless this is given."""
    axes: list[str | None] | None = None
    """A name for each axis, as in [position, batch, feature]."""
    labels: Rows | None = None
    """The word at each position, a list for each sample."""
    seed: Count | None = None
    """The seed of this random input. By default it follows from the scenario's."""
    low: Finite | None = None
    """The smallest value of `rand` or `randint`."""
    high: Finite | None = None
    """`rand` and `randint` stay below this. For token ids, the size of the vocabulary."""
    std: Annotated[Finite, Field(ge=0)] | None = None
    """The deviation of `randn`."""
    start: Finite | None = None
    """The first value of `arange`."""
    by: Finite | None = None
    """The difference between neighbours in `arange`."""
    diagonal: Annotated[int, Field(gt=-(2**31), lt=2**31)] | None = None
    """Moves the diagonal of `tril` or `triu` to the right."""
    key: str | None = None
    """Which tensor of `file`, if it holds several."""
    step: str | None = None
    """Which step of the scenario in `from`, if not its output."""

    @property
    def kinds(self) -> list[str]:
        written = [name.rstrip("_") for name in self.given(*type(self).model_fields)]
        return [name for name in written if name in KINDS] + ["plain"] * ("plain" in self.model_fields_set)

    @property
    def kind(self) -> str:
        return self.kinds[0]

    @property
    def members(self) -> dict[str, "Input"]:
        """The inputs inside a list or dict."""
        return self.dict_ or {str(i): item for i, item in enumerate(self.list_ or ())}

    @property
    def elements(self) -> int:
        """The count of numbers that the input generates. An empty axis counts as 1, so that it hides no huge one."""
        if self.kind in SHAPED:
            return math.prod(size or 1 for size in getattr(self, self.kind))
        return sum(member.elements for member in self.members.values())

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if not self.kinds:
            raise ValueError(f"it does not say what the input is. Add one of {', '.join(KINDS)}")
        if len(self.kinds) > 1:
            raise ValueError(f"it has both `{self.kinds[0]}` and `{self.kinds[1]}`. Keep one")
        for option in self.given(*_OPTIONS):
            if self.kind not in _OPTIONS[option]:
                raise Misplaced(option, f"it goes with {', '.join(_OPTIONS[option])}, not `{self.kind}`. Remove it")
        if self.kind == "values":
            shape_of(self.values)
        if self.kind == "randint" and self.high is None:
            raise ValueError("`randint` needs `high`, as in {randint: [2, 5], high: 200} for a vocabulary of 200")
        if self.kind == "randint" and ((self.high or 0) % 1 or (self.low or 0) % 1):
            raise ValueError("`low` and `high` of `randint` must be whole numbers. For fractions, use `rand`")
        if self.kind in _OPTIONS["low"] and (self.low or 0) >= (1 if self.high is None else self.high):
            raise Misplaced("high", f"it must be above `low`, which is {self.low or 0:g}")
        if self.kind in _OPTIONS["diagonal"] and len(getattr(self, self.kind)) < 2:
            raise Misplaced(self.kind, "a triangle needs two axes or more, as in [4, 4]")
        if self.text == []:
            raise Misplaced("text", "it is empty. Give at least one sentence")
        if self.chat is not None and not (self.chat and all(self.chat)):
            raise Misplaced("chat", "it is empty. Give at least one message")
        return self
