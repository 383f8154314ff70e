"""A folder of students' work, as a table with a row for each student."""

import os
import re
from collections.abc import Callable
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import BadInput
from ..text import printable
from .course import COURSE, Exercise
from .folders import entries_of, files_in
from .process import check_all
from .result import Result

Files = dict[Exercise, Path | None]
Row = dict[str, Any]  # by column
_AT_ONCE = 8  # students; a container may see many more cores than it is allowed to use
_NOTE_LENGTH = 2000  # a student's code can choose the words


class Work(NamedTuple):
    files: Files
    loose: bool  # they lie in the class's folder, whose other files are not this student's


def _is_code(path: Path) -> bool:
    return path.suffix.lower() == ".py" and not path.name.startswith("__")


def files_among(paths: list[Path]) -> Files:
    """Return for each exercise the file with its starter's name, or else one that defines its class."""

    def choose(exercise: Exercise) -> Path | None:
        named = [path for path in paths if path.name.lower() == exercise.file]
        defining = [path for path in paths if exercise.is_defined_in(path)]
        numbered = [path for path in paths if re.search(rf"step[ _-]?{exercise.number}(?!\d)", path.name.lower())]
        return next(iter(named + [path for path in defining if path in numbered] + defining + numbered), None)

    return {exercise: choose(exercise) for exercise in COURSE}


def students_in(folder: Path) -> tuple[dict[str, Work], list[str]]:
    """Return the students, one for each folder and each loose .py file, and the names of what is neither."""
    if not folder.is_dir():
        raise BadInput(f"{folder}: there is no such folder. Give one that holds a folder for each student.")
    entries = entries_of(folder)
    loose = [path for path in files_in(folder, depth=0) if _is_code(path)]
    starters = [path for path in loose if path.name in [exercise.file for exercise in COURSE]]
    students = {folder.resolve().name: Work(files_among(starters), loose=True)} if starters else {}
    skipped = []
    for entry in entries:
        if entry.is_dir() and not entry.is_symlink():
            students[entry.name] = Work(files_among(list(filter(_is_code, files_in(entry)))), loose=False)
        elif entry not in loose:
            skipped.append(entry.name)
        elif entry not in starters:
            students[entry.name] = Work(files_among([entry]), loose=True)
    if not any(path for work in students.values() for path in work.files.values()):
        example = Path(folder, "NAME", COURSE[0].file)
        raise BadInput(f"{folder}: it holds no solution. Unpack each student's files into a folder, as in {example}.")
    return students, skipped


def _note(result: Result, lang: str) -> str:
    if result.status in ("passed", "missing"):
        return ""
    note = ": ".join(filter(None, (result.place, result.heading(lang), result.finding.evidence(lang))))
    return " ".join(printable(note[:_NOTE_LENGTH]).split())


def grade(students: dict[str, Work], seconds: float, lang: str, advance: Callable[[], None]) -> list[Row]:
    """Return a row of marks for each student. It checks as many students at a time as there are cores."""

    def row(name: str) -> Row:
        files, loose = students[name]
        results = {f"step{each.number}": result for each, result in check_all(files, seconds, loose)}
        advance()
        return {
            "student": name,
            "passed": sum(result.status == "passed" for result in results.values()),
            **{column: result.status for column, result in results.items()},
            **{f"{column}_note": _note(result, lang) for column, result in results.items()},
        }

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with ThreadPool(min(cores, _AT_ONCE)) as pool:  # unlike an executor, it does not hold up Ctrl-C
        return pool.map(row, students, chunksize=1)
