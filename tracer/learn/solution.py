"""A student's class as the examiner sees it: in another process, whose answers are data that may be made up."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, Field, InstanceOf, TypeAdapter
from torch import Tensor

from ..core.index import Decoder
from ..core.step import Call, Source, Step
from ..core.trace import Trace
from .course import Exercise
from .crash import explained
from .lines import lines_to
from .result import Result, Stop
from .trials import Inputs
from .wire import pack, unpack

T = TypeVar("T")
Exchange = Callable[[bytes], bytes]  # sends a request to a `Host`, and returns its answer


class _Fault(BaseModel):
    """A fault that the solution's process admits. It can name any result but a pass."""

    key: str = Field(pattern=r"^(wrong|unfinished|error|timeout|unchecked)\.[a-z-]+$")
    lines: list[Source]
    fields: dict[str, str | float]
    run: InstanceOf[Trace] | None
    above: list[Source]  # the lines before those that raised

    def result(self, folder: Path) -> Result:
        result = Result.of(self.key, self.lines, **self.fields)
        return result if self.run is None else explained(result, self.run, self.above, folder)


_NOTHING = TypeAdapter[None](None)
_TENSOR = TypeAdapter[Tensor](InstanceOf[Tensor])
_TRACE = TypeAdapter[Trace](InstanceOf[Trace])
_SHAPES = TypeAdapter(dict[str, list[int]])
_GRADIENTS = TypeAdapter(dict[str, InstanceOf[Tensor] | None])
_LINES = TypeAdapter(list[Source])


class Solution:
    """Asks a `Host` to run the methods of the same names, and validates its answers."""

    def __init__(self, exercise: Exercise, path: Path, exchange: Exchange) -> None:
        self.exercise, self.folder, self.exchange = exercise, path.resolve().parent, exchange
        self.built = self.call_text = ""
        self.shapes: dict[str, list[int]] = {}  # of the model's parameters
        self.training = False
        self._ask(_NOTHING, "load", exercise.number, str(path))

    def lines_to(self, step: Step | Call | None) -> list[Source]:
        return lines_to(step, self.folder)

    def build(self, settings: dict[str, float], inputs: Inputs) -> None:
        """Replace the model with a new one, in eval mode."""
        self.call_text = self.built = f"{self.exercise.class_name}({_listed(settings)})"
        self.training = False
        self._ask(_NOTHING, "build", settings)
        self.call(inputs)  # lazy layers get their weights only now
        self.shapes = self._ask(_SHAPES, "shapes")

    def set_weights(self, weights: dict[str, Tensor]) -> None:
        self._ask(_NOTHING, "set_weights", weights)

    def train(self) -> None:
        self.training = True
        self._ask(_NOTHING, "train")

    def call(self, inputs: Inputs) -> Tensor:
        return self._ask(_TENSOR, "call", self._noted(inputs))

    def trace(self, inputs: Inputs) -> Trace:
        return self._ask(_TRACE, "trace", self._noted(inputs))

    def gradients(self, inputs: Inputs, weights: Tensor) -> dict[str, Tensor | None]:
        return self._ask(_GRADIENTS, "gradients", self._noted(inputs), weights)

    def line_that_makes(self, attribute: str) -> list[Source]:
        return self._ask(_LINES, "line_that_makes", attribute)

    def _noted(self, inputs: Inputs) -> Inputs:
        shapes = {name: tuple(tensor.shape) for name, tensor in inputs.items()}
        self.call_text = f"{self.built}.{'train' if self.training else 'eval'}()\nforward({_listed(shapes)})"
        return inputs

    def _ask(self, wanted: TypeAdapter[T], *request: Any) -> T:
        data = self.exchange(pack(request))
        try:
            answer = unpack(data)
            if "fault" not in answer:
                return wanted.validate_python(answer["result"])
            result = _Fault.model_validate(answer["fault"]).result(self.folder)
        except Decoder.FAULTS:
            result = Result.of("error.garbled")
        raise Stop(result)


def _listed(values: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())
