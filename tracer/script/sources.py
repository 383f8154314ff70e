"""Running a .py or .ipynb file as Python or Jupyter would."""

import linecache
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, chdir
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NamedTuple
from unittest.mock import patch

from ..capture.sites import is_users_file
from ..run.notebook import Cell, read_cells
from .loops import Loops


class Part(NamedTuple):
    """A script, or one cell of a notebook."""

    code: Callable[[], CodeType]  # compiled when its turn comes, so that the cells before a broken one run
    namespace: dict[str, Any]
    may_raise: bool = False


def open_file(path: Path, args: Sequence[str], loops: Loops, undo: ExitStack) -> list[Part]:
    """Return the parts of a file, and set the process up for them until `undo`."""
    file, is_notebook = os.path.abspath(path), path.suffix.lower() == ".ipynb"  # noqa: PTH100  (a link keeps its name)
    cells = read_cells(path) if is_notebook else []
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
    return [cell_part(shell, cell, loops) for cell in cells]


def _forget_users_modules(known: set[str]) -> None:
    """Another script in this process may have files of the same names."""
    for name in sys.modules.keys() - known:
        if is_users_file(str(getattr(sys.modules[name], "__dict__", {}).get("__file__") or os.__file__)):
            del sys.modules[name]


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


def cell_part(shell: Any, cell: Cell, loops: Loops) -> Part:
    return Part(lambda: loops.compile(cell.python(), cell.name), shell.user_ns, cell.may_raise)


def run_parts(parts: Sequence[Part]) -> Iterator[None]:
    """Run each part, and yield after it."""
    for part in parts:
        try:
            exec(part.code(), part.namespace)
        except Exception:
            if not part.may_raise:
                raise
        yield
