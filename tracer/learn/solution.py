"""Loading, building and calling a student's class. Whatever goes wrong on the way becomes a verdict."""

import inspect
import linecache
import re
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..api import record
from ..core.step import Call, Source, Step
from ..core.trace import Trace
from ..run.code import UserCode
from ..text import LANGUAGES
from ..views.failure import failure
from . import reference
from .course import COURSE, Exercise, names_in
from .trials import Inputs
from .verdict import Stop, Verdict

Arguments = dict[str, Any] | tuple[Any, ...]
_MESSAGE_LENGTH = 500
_REFERENCE_FILES = {reference.__file__, *map(str, Path(str(reference.models.__file__)).parent.glob("*.py"))}


def is_own(file: str, folder: Path) -> bool:
    """Whether a file is the student's. Their virtual environment may lie in their folder."""
    return Path(file).is_relative_to(folder) and "-packages" not in file and file not in _REFERENCE_FILES


def own_lines(frames: Iterable[traceback.FrameSummary], folder: Path) -> list[Source]:
    """Of a stack, the innermost first."""
    own = [Source(each.filename, each.lineno or 0, each.line or "") for each in frames if is_own(each.filename, folder)]
    return list(dict.fromkeys(reversed(own)))


class Solution:
    def __init__(self, exercise: Exercise, path: Path) -> None:
        self.exercise, self.code = exercise, UserCode(path)
        self.folder = self.code.path.parent
        self.by_name = exercise == COURSE[-1]  # as scenarios and `trace train` will call it
        self.built = self.call_text = ""
        with self._guard():
            members = vars(self.code.load())
        self.cls: Any = members.get(exercise.class_name)
        if self.cls is None:
            classes = [
                name for name, member in members.items() if getattr(member, "__module__", 0) == members["__name__"]
            ]
            key = "error.misnamed" if classes else "unfinished.no-class"
            raise Stop(Verdict.of(key, file=path.name, name=exercise.class_name, found=", ".join(classes[:6])))
        if not (isinstance(self.cls, type) and issubclass(self.cls, nn.Module)):
            raise Stop(Verdict.of("error.not-module", name=exercise.class_name))

    def lines_to(self, step: Step | Call | None) -> list[Source]:
        """The student's line that made a step or a call, then those of the calls around it."""
        found = []
        while isinstance(step, Step) or (step and step.parent):  # the outermost call is ours
            found += [step.source] if step.source and is_own(step.source.file, self.folder) else []
            step = step.call if isinstance(step, Step) else step.parent
        return list(dict.fromkeys(found))

    def build(self, settings: dict[str, float]) -> nn.Module:
        self.call_text = self.built = f"{self.exercise.class_name}({_listed(settings)})"
        arguments = self._bind("__init__", self.exercise.settings, settings)
        with self._guard(), nn.modules.module.register_module_module_registration_hook(self._refuse_ours):
            model: nn.Module = _apply(self.cls, arguments)
        if "_modules" not in vars(model):
            raise Stop(Verdict.of("error.no-super", self.line_in(self.cls.__init__)))
        return model

    def call(self, model: nn.Module, inputs: Inputs) -> Tensor:
        """Untraced, so that a loop without end fills no trace."""
        shapes = {name: tuple(tensor.shape) for name, tensor in inputs.items()}
        self.call_text = f"{self.built}.{'train' if model.training else 'eval'}()\nforward({_listed(shapes)})"
        arguments = self.arguments(inputs)
        try:
            with self._guard():
                output = _apply(model, arguments)
        except Stop as stop:
            if isinstance(stop.__cause__, RuntimeError | IndexError) and stop.verdict.status == "error":
                self._show_operands(stop.verdict, model, inputs)
            raise
        return self._result(output)

    def trace(self, model: nn.Module, inputs: Inputs) -> Trace:
        """Its `output` is the tensor that counts."""
        self.call(model, inputs)
        arguments = self.arguments(inputs)
        with self._guard(), record(model) as trace:
            _apply(model, arguments)
        trace.output = self._result(trace.output)
        if ours := next((s for s in trace.steps if s.source and s.source.file in _REFERENCE_FILES), None):
            raise Stop(Verdict.of("wrong.borrowed", self.lines_to(ours)))
        return trace

    def arguments(self, inputs: Inputs) -> Arguments:
        """Copies, since a solution may write into them, and None for a mask that is left out."""
        given = {name: inputs[name].clone() if name in inputs else None for name in names_in(self.exercise.inputs)}
        return self._bind("forward", self.exercise.inputs, given)

    def backward(self, output: Tensor, weights: Tensor, run: Trace) -> None:
        """`run` is a trace of the call that gave `output`."""
        with self._guard():
            try:
                (output * weights).sum().backward()
            except RuntimeError as error:
                if "inplace operation" not in str(error):
                    raise
                writes = {step.source: step for step in run.steps if "in-place" in step.marks}
                lines = self.lines_to(*writes.values()) if len(writes) == 1 else []
                raise Stop(Verdict.of("error.in-place", lines)) from error

    def _result(self, output: object) -> Tensor:
        """Many write `return context, weights`. Training cannot use that, so the whole model may not."""
        if isinstance(output, tuple | list) and output and not self.by_name:
            output = output[0]
        if not isinstance(output, Tensor):
            key = "unfinished.no-result" if output is None or output is ... else "wrong.not-tensor"
            raise Stop(Verdict.of(key, self.line_in(self.cls.forward), type=type(output).__name__))
        return output

    def _bind(self, method: str, wanted: str, given: dict[str, Any]) -> Arguments:
        """By name if the method has those names, in whatever order; or else by position."""
        function = getattr(self.cls, method)
        if function is getattr(nn.Module, method) and given:
            raise Stop(Verdict.of("unfinished.no-method", name=self.exercise.class_name, method=method))
        signature = inspect.signature(function)
        arguments = given if self.by_name or given.keys() <= signature.parameters.keys() else tuple(given.values())
        try:
            _apply(partial(signature.bind, "self"), arguments)
        except TypeError:
            wanted = f"def {method}({', '.join(filter(None, ('self', wanted)))})"
            raise Stop(Verdict.of("error.signature", self.line_in(function), wanted=wanted)) from None
        return arguments

    def line_in(self, function: Callable[..., object], words: str = "def ") -> list[Source]:
        """The first line of one of the student's functions that holds these words."""
        code = getattr(inspect.unwrap(function), "__code__", None)
        if code is None or not is_own(code.co_filename, self.folder):
            return []
        lines = enumerate(linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :], code.co_firstlineno)
        return [Source(code.co_filename, number, line.strip()) for number, line in lines if words in line][:1]

    def _refuse_ours(self, parent: nn.Module, name: str, child: nn.Module | None) -> None:
        if any(kind.__module__.startswith("tracer.") for module in (parent, child) for kind in type(module).__mro__):
            raise Stop(Verdict.of("wrong.borrowed", own_lines(traceback.extract_stack(), self.folder)))

    def _show_operands(self, verdict: Verdict, model: nn.Module, inputs: Inputs) -> None:
        """Runs the failing call again, traced, for the shapes and axes of the operation that raises."""
        arguments = self.arguments(inputs)
        try:
            with self._guard(), record(model) as trace:
                _apply(model, arguments)
        except Stop:
            verdict.details = {lang: failure(trace, lang) for lang in LANGUAGES} if trace.failure else {}

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            with self.code.running():
                yield
        except Stop:
            raise
        except BaseException as error:
            raise Stop(self._verdict_on(error)) from error
        finally:  # a file may change these for a test of its own
            torch.set_default_dtype(torch.float32)
            torch.set_grad_enabled(True)

    def _verdict_on(self, error: BaseException) -> Verdict:
        lines = own_lines(traceback.extract_tb(error.__traceback__), self.folder)
        statement, words = lines[0].text if lines else "", str(error).strip()
        earlier = next((each for each in COURSE if each.file == f"{getattr(error, 'name', '')}.py"), None)
        match error:
            case SyntaxError() | ValueError() if re.search("'utf-8' codec|cannot contain null bytes|Non-UTF-8", words):
                return Verdict.of("error.encoding", lines)
            case SyntaxError(filename=str(file), lineno=int(line)):
                source = Source(file, line, (error.text or "").strip())
                return Verdict.of("error.syntax", [source], message=error.msg.rstrip("."))
            case NotImplementedError() if statement.startswith("raise"):
                return Verdict.of("unfinished.stub", lines[:1])
            case ModuleNotFoundError() if earlier:
                return Verdict.of("unfinished.earlier", lines, file=earlier.file, number=earlier.number)
            case AttributeError() if "before Module.__init__() call" in words:
                return Verdict.of("error.no-super", lines)
            case SystemExit():
                return Verdict.of("error.exit", lines)
            case EOFError() if "input(" in statement:
                return Verdict.of("error.input", lines)
        return Verdict.of("error.raised", lines, type=type(error).__name__, message=words[:_MESSAGE_LENGTH])


def _apply(function: Callable[..., Any], arguments: Arguments) -> Any:
    return function(**arguments) if isinstance(arguments, dict) else function(*arguments)


def _listed(values: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())
