"""Undoing what a run did to the user's files, if it is cut short.

A script may save long before we know that it will be cut, and may read back what it saved. So its writes go through,
and each file is copied before the first of them.
"""

import builtins
import filecmp
import io
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import partial, update_wrapper
from pathlib import Path
from typing import Any
from unittest.mock import patch

import safetensors.numpy
import safetensors.torch
import torch

_WRITING_FLAGS = os.O_WRONLY | os.O_RDWR


def _opened(file: Any = None, mode: str = "r", *_: Any, **__: Any) -> list[Any]:
    return [file] if set(mode) & set("wax+") else []


def _os_opened(path: Any, flags: int, *_: Any, **__: Any) -> list[Any]:
    return [path] if flags & _WRITING_FLAGS else []


def _any_argument(*args: Any, **kwargs: Any) -> list[Any]:
    return [*args, *kwargs.values()]


def _words(*given: Any, **kwargs: Any) -> list[Any]:
    """Return the files that a command for another program names, and the folders that it may fill or empty."""
    command = kwargs.get("args") or next((each for each in given if isinstance(each, str | list | tuple)), ())
    with suppress(ValueError):
        words = shlex.split(command.replace(">", " ")) if isinstance(command, str) else command
        return [word for word in words[1:] if isinstance(word, str | os.PathLike) and os.path.isfile(word)]  # noqa: PTH113
    return []


# Where files get written: Python's own ways, and the libraries that write from native code.
_WRITERS: list[tuple[Any, str, Callable[..., list[Any]]]] = [
    (builtins, "open", _opened),
    (io, "open", _opened),
    (os, "open", _os_opened),
    *((os, name, _any_argument) for name in ("rename", "replace", "remove", "unlink", "truncate")),
    (shutil, "rmtree", _any_argument),
    (os, "system", _words),
    (subprocess.Popen, "__init__", _words),
    (torch, "save", _any_argument),
    (torch.serialization, "save", _any_argument),
    (torch.jit.RecursiveScriptModule, "save", _any_argument),
    (safetensors.torch, "serialize_file", _any_argument),
    (safetensors.numpy, "serialize_file", _any_argument),
]


class Backups:
    def __init__(self, is_training: Callable[[], bool]) -> None:
        self.is_training = is_training
        self.copies: dict[Path, Path | None] = {}  # None for a file that was not there
        self.trained: set[Path] = set()  # written since training began
        self.folder: Path | None = None
        self.copying = False

    def attach(self, undo: ExitStack) -> None:
        for owner, name, paths_of in _WRITERS:
            undo.enter_context(patch.object(owner, name, self._watching(getattr(owner, name), paths_of)))

    def _watching(self, write: Callable[..., Any], paths_of: Callable[..., list[Any]]) -> Callable[..., Any]:
        def watched(*args: Any, **kwargs: Any) -> Any:
            if not self.copying and kwargs.get("dir_fd") is None:
                self._keep(path for path in paths_of(*args, **kwargs) if isinstance(path, str | bytes | os.PathLike))
            return write(*args, **kwargs)

        # A built-in function that is stored in a class does not become a method, and neither does a partial.
        return update_wrapper(watched if hasattr(write, "__get__") else partial(watched), write)

    def _keep(self, paths: Iterable[Any]) -> None:
        self.copying = True
        try:
            for given in paths:
                path = Path(os.path.realpath(os.fsdecode(given)))
                for file in [*path.rglob("*")] if os.path.isdir(path) else [path]:  # noqa: PTH112
                    if file not in self.copies and "__pycache__" not in file.parts:
                        self._copy(file)
                    if self.is_training():
                        self.trained.add(file)
        finally:
            self.copying = False

    def _copy(self, file: Path) -> None:
        if not os.path.lexists(file):
            self.copies[file] = None
        elif file.is_file() and not file.is_relative_to("/proc"):
            self.folder = self.folder or Path(tempfile.mkdtemp(prefix="tensor-tracer-backups-"))
            self.copies[file] = shutil.copy2(file, self.folder / f"{len(self.copies)}-{file.name[-100:]}")

    def restore(self, aside: Path) -> list[Path]:
        """Put back every file that was there, and return the files that this affects.

        What the run wrote in their place is moved into `aside`, and so are the new files of its training: the script
        might take those for finished ones next time. Downloads and other new files stay.
        """
        affected = []
        for file, copy in self.copies.items():
            is_cache = any(part.startswith(".") for part in file.parts[:-1]) and not file.is_relative_to(Path.cwd())
            if (copy is None and (file not in self.trained or is_cache or not file.is_file())) or _same(file, copy):
                continue
            if file.is_file():
                aside.mkdir(parents=True, exist_ok=True)
                names = (
                    aside / f"{file.stem}{f'.{number}' * bool(number)}{file.suffix}" for number in range(sys.maxsize)
                )
                shutil.move(file, next(name for name in names if not os.path.lexists(name)))
            if copy is not None:
                file.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(copy, file)
            affected.append(file)
        return affected

    def discard(self) -> None:
        if self.folder:
            shutil.rmtree(self.folder, ignore_errors=True)


def _same(file: Path, copy: Path | None) -> bool:
    return copy is not None and file.is_file() and filecmp.cmp(file, copy, shallow=False)
