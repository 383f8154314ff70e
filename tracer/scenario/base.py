"""What every part of the scenario schema has in common."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


class Section(BaseModel):
    """A mapping of known keys. A field's docstring is its description in the published JSON Schema."""

    model_config = ConfigDict(extra="forbid", defer_build=True, use_attribute_docstrings=True)

    def given(self, *names: str) -> list[str]:
        """Return those of the fields that are not None."""
        return [name for name in names if getattr(self, name) is not None]


class Misplaced(ValueError):
    """The error by which a section's validator blames one of its keys, not the whole section."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class Shorthand:
    """The mark of a type that may also be written as some JSON types, which `expand` turns into the long form."""

    def __init__(self, expand: Callable[[Any], Any], *json_types: str) -> None:
        self.validator, self.json_types = BeforeValidator(expand), json_types

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return self.validator.__get_pydantic_core_schema__(source, handler)

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> Any:
        return {"anyOf": [handler(schema), *({"type": name} for name in self.json_types)]}


def listed(item: Any) -> Any:
    return item if isinstance(item, list) else [] if item is None else [item]


def _plain(word: object) -> object:
    """`Adam` and `cross_entropy` mean `adam` and `cross-entropy`."""
    return word.strip().lower().replace("_", "-") if isinstance(word, str) else word


_DTYPE_ALIASES = {"float": "float32", "double": "float64", "half": "float16", "long": "int64", "int": "int32"}
_DTYPE_ALIASES |= {"short": "int16", "fp16": "float16", "fp32": "float32", "fp64": "float64", "bf16": "bfloat16"}


def _dtype(name: object) -> object:
    word = str(_plain(name)).removeprefix("torch.")
    return _DTYPE_ALIASES.get(word, word)


def _no_flag(number: object) -> object:
    if isinstance(number, bool):
        raise ValueError(f"{str(number).lower()} is not a number. Give a whole number")
    return number


Word = BeforeValidator(_plain)
_Floats = Literal["float32", "float64", "float16", "bfloat16"]
FloatType = Annotated[_Floats, Shorthand(_dtype, "string")]
DType = Annotated[
    Literal[_Floats, "int64", "int32", "int16", "int8", "uint8", "bool", "complex64", "complex128"],
    Shorthand(_dtype, "string"),
]
Count = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_no_flag)]
Shape = Annotated[list[Count], Field(max_length=16), Shorthand(lambda n: [n] if isinstance(n, int) else n, "integer")]
Words = Annotated[list[str], Shorthand(listed, "string")]


def shape_of(values: Any) -> tuple[int, ...]:
    """Return the shape of nested lists of numbers. Anything else raises a ValueError that says why."""
    if isinstance(values, list):
        shapes = list(dict.fromkeys(map(shape_of, values)))
        if len(shapes) > 1:
            raise ValueError(f"its rows differ in shape, {shapes[0]} and {shapes[1]}. Pad the short ones")
        return (len(values), *(shapes[0] if shapes else ()))
    if not isinstance(values, int | float):
        what = "an item is empty" if values is None else f"{values!r:.40} is not a number"
        raise ValueError(f"{what}. Write numbers with commas between them, as in [[1, 2], [3, -inf]]")
    if isinstance(values, int) and not -(2**63) <= values < 2**63:
        raise ValueError(f"{values} does not fit 64 bits. Write it as a float, as in 1e20")
    return ()
