"""The code cells of a notebook, as Python."""

import ast
import linecache
import re
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple
from unittest.mock import Mock

from ..errors import BadInput

# These cell magics only wrap the Python below them, which therefore runs as the cell's own code.
_WRAPPING_MAGIC = re.compile(r"\A(\s*)%%(?:time|capture|trace)\b.*")
_DEFINITIONS = (ast.ClassDef, ast.FunctionDef)


class Cell(NamedTuple):
    name: str  # stands for a file's name in tracebacks and traces
    text: str
    may_raise: bool = False

    def python(self) -> str:
        """Return the cell with its magics as calls of IPython, line for line, and let tracebacks find those lines."""
        from IPython.core.inputtransformer2 import TransformerManager

        plain = _WRAPPING_MAGIC.sub(r"\1", self.text)
        blank_lines = plain[: len(plain) - len(plain.lstrip())].count("\n")  # IPython drops them
        source: str = "\n" * blank_lines + TransformerManager().transform_cell(plain)
        linecache.cache[self.name] = (len(source), None, source.splitlines(keepends=True), self.name)
        return source


def read_cells(path: Path) -> list[Cell]:
    try:
        import IPython  # noqa: F401
        import nbformat
    except ImportError:
        raise BadInput(f'{path}: a notebook needs IPython and nbformat: pip install ".[notebook]".') from None
    try:
        return [
            Cell(f"{path.absolute()}, cell {number}", cell.source, "raises-exception" in cell.metadata.get("tags", ()))
            for number, cell in enumerate(nbformat.reads(path.read_text("utf-8-sig"), as_version=4).cells, 1)
            if cell.cell_type == "code"
        ]
    except (ValueError, AttributeError, KeyError, TypeError, nbformat.ValidationError) as error:
        raise BadInput(f"{path}: this is not a notebook, or it is damaged: {error}") from None


def run_until_defined(path: Path, name: str, namespace: dict[str, Any]) -> None:
    """Run a notebook up to the last definition of `name`, without its magics, and then only its other definitions."""
    statements = [(cell.name, node) for cell in read_cells(path) for node in ast.parse(cell.python(), cell.name).body]
    places = [
        place for place, (_, node) in enumerate(statements) if isinstance(node, _DEFINITIONS) and node.name == name
    ]
    namespace["get_ipython"] = Mock()
    for place, (file, node) in enumerate(statements):
        if place <= max(places, default=-1) or isinstance(node, (*_DEFINITIONS, ast.Import, ast.ImportFrom)):
            code: CodeType = compile(ast.Module([node], []), file, "exec", dont_inherit=True)
            exec(code, namespace)
