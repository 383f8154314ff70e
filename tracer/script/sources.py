"""Running a .py or .ipynb file as Python or Jupyter would."""

import linecache
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, chdir
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NamedTuple
from unittest.mock import patch

from ..capture.sites import is_users_file
from ..errors import BadInput
from .loops import Loops

# These cell magics only wrap the Python below them, which therefore runs as the cell's own code.
_WRAPPING_MAGIC = re.compile(r"\A(\s*)%%(?:time|capture|trace)\b(?!it).*")


class Part(NamedTuple):
    """A script, or one cell of a notebook."""

    code: Callable[[], CodeType]  # compiled when its turn comes, so that the cells before a broken one run
    namespace: dict[str, Any]
    may_raise: bool = False


def open_file(path: Path, args: Sequence[str], loops: Loops, undo: ExitStack) -> list[Part]:
    """Return the parts of a file, and set the process up for them until `undo`."""
    file, is_notebook = os.path.abspath(path), path.suffix.lower() == ".ipynb"  # noqa: PTH100  (a link keeps its name)
    cells = _cells(path) if is_notebook else []
    main = ModuleType("__main__")
    undo.callback(_forget_users_modules, set(sys.modules))
    undo.callback(sys.modules.__setitem__, "__main__", sys.modules["__main__"])
    undo.enter_context(patch.multiple(sys, argv=[str(path), *args], path=[str(path.resolve().parent), *sys.path[1:]]))
    undo.enter_context(chdir(Path(file).parent if is_notebook else "."))
    sys.modules["__main__"] = main
    linecache.checkcache()
    if not is_notebook:
        main.__file__, source = file, Path(file).read_bytes()
        return [Part(lambda: loops.compile(source, file), vars(main))]
    shell = _shell(main, undo)
    return [
        cell_part(
            shell, cell.source, f"{file}, cell {number}", loops, "raises-exception" in cell.metadata.get("tags", ())
        )
        for number, cell in enumerate(cells, 1)
        if cell.cell_type == "code"
    ]


def _forget_users_modules(known: set[str]) -> None:
    """Another script in this process may have files of the same names."""
    for name in sys.modules.keys() - known:
        if is_users_file(str(getattr(sys.modules[name], "__dict__", {}).get("__file__") or os.__file__)):
            del sys.modules[name]


def _cells(path: Path) -> list[Any]:
    try:
        import IPython  # noqa: F401
        import nbformat
    except ImportError:
        raise BadInput(f'{path}: a notebook needs IPython and nbformat: pip install ".[notebook]".') from None
    try:
        return [*nbformat.reads(path.read_text("utf-8-sig"), as_version=4).cells]
    except (ValueError, AttributeError, KeyError, nbformat.ValidationError) as error:
        raise BadInput(f"{path}: this is not a notebook, or it is damaged: {error}") from None


def _shell(main: ModuleType, undo: ExitStack) -> Any:
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    class Shell(InteractiveShell):  # type: ignore[misc]
        def enable_matplotlib(self, gui: str | None = None) -> tuple[None, str]:
            return None, "agg"

    undo.enter_context(patch.dict(vars(sys.modules["builtins"])))
    undo.enter_context(patch.object(InteractiveShell, "_instance", None))
    undo.enter_context(patch.object(sys, "excepthook", sys.excepthook))
    shell = Shell.instance(user_module=main, config=Config(HistoryManager={"enabled": False}))
    undo.enter_context(shell.builtin_trap)
    return shell


def cell_part(shell: Any, text: str, name: str, loops: Loops, may_raise: bool = False) -> Part:
    """Return a cell as a part. Its lines are known under `name`, with their magics turned into Python."""

    def code() -> CodeType:
        plain = _WRAPPING_MAGIC.sub(r"\1", text)
        blank_lines = plain[: len(plain) - len(plain.lstrip())].count("\n")  # IPython drops them
        source = "\n" * blank_lines + shell.transform_cell(plain)
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        return loops.compile(source, name)

    return Part(code, shell.user_ns, may_raise)


def run_parts(parts: Sequence[Part]) -> Iterator[None]:
    """Run each part, and yield after it."""
    for part in parts:
        try:
            exec(part.code(), part.namespace)
        except Exception:
            if not part.may_raise:
                raise
        yield
