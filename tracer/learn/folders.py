"""The files that count as a student's work. A symbolic link never does, since it may lead to somebody else's."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from .. import limits

_DEPTH = 3  # of folders inside a student's, as unpacked archives have them


def entries_of(folder: Path) -> list[Path]:
    """Return what a folder holds, without hidden files, caches, outputs and virtual environments."""
    return sorted(
        path
        for path in folder.glob("*")
        if not path.name.startswith(".")
        and path.name not in ("__pycache__", "__MACOSX", "outputs")
        and not os.path.exists(path / "pyvenv.cfg")  # noqa: PTH110  (Path.exists may raise)
    )


def files_in(folder: Path, depth: int = _DEPTH) -> list[Path]:
    """Return the ordinary files in a folder and below it, those nearest the top first."""
    with suppress(OSError):  # a folder that we may not enter holds nothing for us
        entries = [entry for entry in entries_of(folder) if not entry.is_symlink()]
        deeper = [file for entry in entries if depth and entry.is_dir() for file in files_in(entry, depth - 1)]
        return [entry for entry in entries if entry.is_file()] + deeper
    return []


def files_beside(solution: Path, among: Iterable[Path] | None) -> list[Path]:
    """Return the files of a solution's folder, or those `among` them, that fit into its sandbox. Code comes first."""
    others = files_in(solution.parent) if among is None else among
    chosen, room = [], limits.SOLUTION_FILES_BYTES
    for path in dict.fromkeys([solution, *sorted(others, key=lambda path: path.suffix != ".py")]):
        with suppress(OSError):
            if (size := max(path.stat().st_size, 4096)) <= room:  # even an empty file takes room
                chosen.append(path)
                room -= size
    return chosen
