"""Lines of a module's code that no trace holds, since they ran when the model was built."""

import dis
import linecache
from collections.abc import Collection, Iterator
from types import CodeType, FunctionType

from torch import Tensor, nn

from ..capture.state import names_in, reachable
from ..core.step import Source


def _instructions(code: CodeType) -> Iterator[tuple[dis.Instruction, Source]]:
    for each in dis.get_instructions(code):
        if isinstance(each.argval, CodeType):
            yield from _instructions(each.argval)
        elif line := each.positions and each.positions.lineno:
            yield each, Source(code.co_filename, line, linecache.getline(code.co_filename, line).strip())


def assignment(module: nn.Module, name: str) -> Source | None:
    """Return the line of `__init__` that sets this attribute."""
    codes = (getattr(vars(kind).get("__init__"), "__code__", None) for kind in type(module).__mro__)
    found = (each for code in codes if code for each in _instructions(code))
    return next((line for each, line in found if (each.opname, each.argval) == ("STORE_ATTR", name)), None)


def only_line(module: nn.Module, words: Collection[str], beside: str) -> Source | None:
    """Return the line with one of these names or operators in a function that names `beside`, if there is just one.

    The functions are the module's methods and those that they call.
    """
    kind = type(module)
    parts = reachable({"": kind}, lambda item: item is kind or not isinstance(item, type | nn.Module | Tensor))
    codes = [item.__code__ for _, item in parts if isinstance(item, FunctionType) and beside in names_in(item.__code__)]
    found = (each for code in codes for each in _instructions(code))
    lines = {line for each, line in found if each.argrepr.removeprefix("NULL + ") in words}
    return lines.pop() if len(lines) == 1 else None
