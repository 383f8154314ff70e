"""Leaving the user's loops early. Their code is compiled with a guard at the top of each loop that calls anything."""

import ast
import builtins
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, FrameType, ModuleType
from typing import NamedTuple
from unittest.mock import patch

from ..capture.sites import is_users_file

_GUARD = "__tracer_guard__"  # a built-in name. While it is None, a guard costs one look-up


class Loop(NamedTuple):
    file: str
    line: int
    last_line: int


class Loops:
    def __init__(self) -> None:
        self.by_file: defaultdict[str, list[Loop]] = defaultdict(list)
        self.leaving: set[Loop] = set()  # these end before their next iteration
        self.left = Counter[Loop]()  # these were ended, in order
        self.waiting: list[tuple[Loop | None, Callable[[], None]]] = []

    def attach(self, undo: ExitStack) -> None:
        """Guard the loops of the user's files that are imported from now on."""
        setattr(builtins, _GUARD, None)  # it stays, since the user's functions may outlive the run
        undo.callback(setattr, builtins, _GUARD, None)
        place = sys.meta_path.index(PathFinder)
        undo.enter_context(patch.object(sys, "meta_path", [*sys.meta_path[:place], self, *sys.meta_path[place:]]))

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec, loops = PathFinder.find_spec(name, path, target), self
        if not (spec and type(spec.loader) is SourceFileLoader and is_users_file(spec.loader.path)):
            return None

        class Loader(SourceFileLoader):
            def get_code(self, fullname: str) -> CodeType:
                return loops.compile(self.get_data(self.path), self.path)

        spec.loader = Loader(name, spec.loader.path)
        return spec

    def compile(self, source: str | bytes, file: str) -> CodeType:
        """Return the code of a source text, with its lines and columns as they are."""
        tree = ast.parse(source, file)
        for node in [*ast.walk(tree)]:
            if isinstance(node, ast.For | ast.While) and any(isinstance(each, ast.Call) for each in ast.walk(node)):
                loop = Loop(file, node.lineno, node.body[-1].end_lineno or node.lineno)
                self.by_file[file].append(loop)
                guard = ast.parse(f"if {_GUARD} and {_GUARD}{tuple(loop)!r}: break").body[0]
                for each in ast.walk(guard):
                    ast.copy_location(each, node.body[0])
                node.body.insert(0, guard)
        return compile(tree, file, "exec", dont_inherit=True)

    def around(self, frames: Iterable[FrameType]) -> list[Loop]:
        """Return the loops that these frames are inside, innermost first."""
        return [
            loop
            for frame in frames
            for loop in sorted(self.by_file.get(frame.f_code.co_filename, ()), reverse=True)
            if frame.f_code.co_firstlineno <= loop.line <= frame.f_lineno <= loop.last_line
        ]

    def leave(self, loops: Iterable[Loop]) -> None:
        self.leaving.update(loops)
        setattr(builtins, _GUARD, self._guard)

    def at_next_iteration(self, action: Callable[[], None], of: Loop | None = None) -> None:
        """Call `action` when this loop, or any, begins an iteration."""
        self.waiting.append((of, action))
        setattr(builtins, _GUARD, self._guard)

    def _guard(self, file: str, line: int, last_line: int) -> bool:
        loop = Loop(file, line, last_line)
        due = [action for wanted, action in self.waiting if wanted in (None, loop)]
        self.waiting = [each for each in self.waiting if each[0] not in (None, loop)]
        leaves = loop in self.leaving
        if leaves:
            self.leaving.remove(loop)
            self.left[loop] += 1
        if not (self.waiting or self.leaving):
            setattr(builtins, _GUARD, None)
        for action in due:
            action()
        return leaves
