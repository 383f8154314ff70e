"""A folder of students' work, as a table with a row for each student."""

import os
import re
from collections.abc import Callable
from multiprocessing.pool import ThreadPool
from pathlib import Path

import pandas as pd

from ..errors import BadInput
from .course import COURSE, Exercise
from .process import check_all
from .verdict import Verdict

Files = dict[Exercise, Path | None]
_AT_ONCE = 8  # students; a container may see many more cores than it is allowed to use
_DEPTH = 3  # of folders inside a student's, as unpacked archives have them


def _is_work(path: Path) -> bool:
    is_litter = path.name.startswith((".", "__")) or path.name == "outputs"
    return not is_litter and not os.path.exists(path / "pyvenv.cfg")  # noqa: PTH110  (Path.exists may raise)


def _python_files(folder: Path, depth: int = _DEPTH) -> list[Path]:
    """Those nearest the top first."""
    entries = sorted(filter(_is_work, folder.glob("*")))
    deeper = [file for entry in entries if depth and entry.is_dir() for file in _python_files(entry, depth - 1)]
    return [entry for entry in entries if entry.suffix.lower() == ".py" and entry.is_file()] + deeper


def files_among(paths: list[Path]) -> Files:
    """For each exercise: the file with its starter's name, or else one that defines its class."""

    def choose(exercise: Exercise) -> Path | None:
        named = [path for path in paths if path.name.lower() == exercise.file]
        defining = [path for path in paths if exercise.is_defined_in(path)]
        numbered = [path for path in paths if re.search(rf"step[ _-]?{exercise.number}(?!\d)", path.name.lower())]
        return next(iter(named + [path for path in defining if path in numbered] + defining + numbered), None)

    return {exercise: choose(exercise) for exercise in COURSE}


def students_in(folder: Path) -> tuple[dict[str, Files], list[str]]:
    """Each folder inside is a student, and so is each loose .py file. Also gives the names that are neither."""
    if not folder.is_dir():
        raise BadInput(f"{folder}: there is no such folder. Give one that holds a folder for each student.")
    entries = sorted(filter(_is_work, folder.glob("*")))
    starters = [entry for entry in entries if entry.name in [exercise.file for exercise in COURSE]]
    students = {folder.resolve().name: files_among(starters)} if starters else {}
    skipped = []
    for entry in entries:
        if entry.is_dir():
            students[entry.name] = files_among(_python_files(entry))
        elif entry.suffix.lower() != ".py":
            skipped.append(entry.name)
        elif entry not in starters:
            students[entry.name] = files_among([entry])
    if not any(path for files in students.values() for path in files.values()):
        example = Path(folder, "NAME", COURSE[0].file)
        raise BadInput(f"{folder}: it holds no solution. Unpack each student's files into a folder, as in {example}.")
    return students, skipped


def _note(verdict: Verdict, lang: str) -> str:
    if verdict.status in ("passed", "missing"):
        return ""
    return " ".join(": ".join(filter(None, (verdict.place, verdict.heading(lang), verdict.message[lang]))).split())


def grade(students: dict[str, Files], seconds: float, lang: str, advance: Callable[[], None]) -> pd.DataFrame:
    """As many students at a time as there are cores."""

    def row(name: str) -> dict[str, object]:
        verdicts = {f"step{each.number}": verdict for each, verdict in check_all(students[name], seconds)}
        advance()
        return {
            "student": name,
            "passed": sum(verdict.status == "passed" for verdict in verdicts.values()),
            **{column: verdict.status for column, verdict in verdicts.items()},
            **{f"{column}_note": _note(verdict, lang) for column, verdict in verdicts.items()},
        }

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with ThreadPool(min(cores, _AT_ONCE)) as pool:  # unlike an executor, it does not hold up Ctrl-C
        return pd.DataFrame(pool.map(row, students, chunksize=1))
