"""`trace learn`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .. import limits
from ..errors import BadInput, suggest
from ..text import say
from .common import LangOption, Language, notify, progress

if TYPE_CHECKING:
    from ..learn.course import Exercise
    from ..learn.result import Result

_ACTIONS = ("start", "check", "grade", "shapes")
_GRADES = Path("outputs", "grades.csv")


def command(
    action: Annotated[str | None, typer.Argument(metavar="ACTION", help="start, check, grade or shapes.")] = None,
    what: Annotated[
        list[str] | None, typer.Argument(metavar="WHAT", help="Steps (1 to 7, or all), files, or a folder.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="The CSV file that `grade` writes. By default in outputs/.")
    ] = None,
    seconds: Annotated[
        float, typer.Option("--timeout", metavar="SECONDS", help="The time that the check of one step may take.")
    ] = limits.SOLUTION_SECONDS,
    trust: Annotated[
        bool, typer.Option("--trust", help="Let `grade` run the students' code even where there is no sandbox.")
    ] = False,
    lang: LangOption = Language.en,
) -> None:
    """Write a Transformer in seven steps, and have each one checked.

    Your files are kept in the current folder.

    \b
    trace learn               the steps, where you stand and what to do next
    trace learn start 1       write the starter file of step 1; never overwrites
    trace learn check 1       compare your step 1 with the reference
    trace learn check FILE    the same, for a file with another name or folder
    trace learn shapes        the cheat sheet of input and output shapes
    trace learn grade FOLDER  for teachers: run each student's code, write a CSV

    Without a step, `start` takes the next one and `check` all that you have begun.
    """
    words = what or []
    if action not in (None, *_ACTIONS):
        hint = suggest(action, _ACTIONS) or f" Try `trace learn start {action}` or `trace learn check {action}`."
        raise BadInput(f"{action}: `trace learn` is followed by start, check, grade or shapes.{hint}")
    if output and action != "grade":
        raise BadInput("-o: only `trace learn grade` writes a file that you can name. Remove it.")
    if trust and action != "grade":
        raise BadInput("--trust: only `trace learn grade` asks for it. Remove it.")
    if not 0 < seconds <= limits.LONGEST_SOLUTION_SECONDS:
        raise BadInput(f"--timeout: give a number of seconds above 0 and up to {limits.LONGEST_SOLUTION_SECONDS}.")
    match action, words:
        case None, _:
            _show_path(seconds, lang)
        case "start", _:
            _start(words, lang)
        case "check", _:
            _check(words, seconds, lang)
        case "grade", [folder]:
            _grade(Path(folder), output or _GRADES, seconds, trust, lang)
        case "shapes", []:
            from ..learn.cheat_sheet import cheat_sheet

            sys.stdout.write(cheat_sheet(lang))
        case _:
            usage = "grade FOLDER" if action == "grade" else action
            raise BadInput(f"{action}: it is written `trace learn {usage}`. See `trace learn --help`.")


def _own_file(exercise: Exercise) -> Path | None:
    return path if (path := Path(exercise.file)).is_file() else None


def _checked(files: dict[Exercise, Path | None], seconds: float, lang: str) -> dict[Exercise, Result]:
    from ..learn.process import check_all

    results = {}
    with progress(say(lang, "learn.checking"), len(files)) as advance:
        for exercise, result in check_all(files, seconds):
            results[exercise] = result
            advance()
    return results


def _print_next(exercise: Exercise | None, lang: str, last_file: Path | None = None) -> None:
    """Print what to do about an exercise. With None, the course is done and `last_file` holds the Transformer."""
    from rich.console import Group

    from ..learn.course import write_scenarios
    from ..learn.view import after_the_course, commands
    from ..views.output import console

    if exercise is None:
        assert last_file is not None
        for path in write_scenarios(last_file, lang):
            notify(say(lang, "view.wrote", file=path))
        lines = after_the_course(lang)
    else:
        keys = ("check",) if _own_file(exercise) else ("read", "start")
        lines = commands(lang, *keys, number=exercise.number, lesson=exercise.lesson, file=exercise.file)
    console().print(Group(*lines), crop=False)


def _show_path(seconds: float, lang: str) -> None:
    from ..learn.course import COURSE
    from ..learn.view import path_view
    from ..views.output import console

    results = _checked({exercise: _own_file(exercise) for exercise in COURSE}, seconds, lang)
    console().print(path_view(results, lang))
    open_ones = (exercise for exercise in COURSE if results[exercise].status != "passed")
    _print_next(next(open_ones, None), lang, _own_file(COURSE[-1]))


def _start(words: list[str], lang: str) -> None:
    from ..learn.course import COURSE, exercises_called, starter, write_new

    chosen = exercises_called(words) or [next((each for each in COURSE if not _own_file(each)), COURSE[-1])]
    for exercise in chosen:
        is_new = write_new(Path(exercise.file), starter(exercise, lang))
        notify(say(lang, "view.wrote" if is_new else "learn.kept", file=exercise.file))
    _print_next(chosen[0], lang)


def _check(words: list[str], seconds: float, lang: str) -> None:
    from ..learn.course import COURSE, exercises_called, exercises_in
    from ..learn.view import result_view
    from ..views.output import console

    files: dict[Exercise, Path | None] = {}
    for word in words or ["all"]:
        if word.lower().endswith(".py"):
            files |= dict.fromkeys(exercises_in(Path(word)), Path(word))
        else:
            named = exercises_called([word])
            files |= {each: path for each in named if (path := _own_file(each)) or len(named) == 1}
    if missing := next((each for each, path in files.items() if path is None), None if files else COURSE[0]):
        raise BadInput(
            f"{missing.file}: there is no such file in {Path.cwd()}. "
            f"Go to the folder with your work, or write the starter with `trace learn start {missing.number}`."
        )
    results = _checked(files, seconds, lang)
    for exercise, result in results.items():
        console().print(result_view(exercise, result, lang))
    statuses = {result.status for result in results.values()}
    if statuses != {"passed"}:
        raise typer.Exit(2 if statuses & {"error", "timeout"} else 1)
    last = max(files)
    _print_next(COURSE[last.number] if last is not COURSE[-1] else None, lang, files[last])


def _grade(folder: Path, output: Path, seconds: float, trust: bool, lang: str) -> None:
    from ..files import GRADES, replacing
    from ..learn.classroom import grade, students_in
    from ..learn.process import sandbox
    from ..learn.view import class_view
    from ..views.output import console
    from ..views.sheets import csv_text

    if output.suffix.lower() != ".csv":
        raise BadInput(f"-o {output}: the grades are written as CSV. Give a name that ends in .csv.")
    students, skipped = students_in(folder)
    bwrap, obstacle = sandbox()
    if not bwrap and not trust:
        raise BadInput(
            f"{folder}: not graded, because there is no sandbox for the students' code ({obstacle}). "
            "Grade on Linux with bubblewrap 0.8 or later (`apt-get install bubblewrap`). "
            "Or add --trust to run the code with your rights: it can then read and change your files, and the marks."
        )
    for name in skipped:
        notify(say(lang, "learn.skipped", name=name))
    # Opened first: a place that cannot be written must not cost a whole class's checks.
    with replacing(output, GRADES) as file, progress(say(lang, "learn.checking"), len(students)) as advance:
        rows = grade(students, seconds, lang, advance)
        sheet = {column: [row[column] for row in rows] for column in rows[0]}
        file.write(csv_text([sheet]).encode("utf-8-sig", errors="backslashreplace"))
    console().print(class_view(rows, lang))
    notify(say(lang, "view.wrote", file=output))
