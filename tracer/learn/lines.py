"""The lines of a student's own files behind a step or an exception."""

import linecache
import traceback
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path

from ..core.step import Call, Source, Step


def is_own(file: str, folder: Path) -> bool:
    """Return whether a file is the student's. Their virtual environment may lie in their folder."""
    return Path(file).is_relative_to(folder) and "-packages" not in file


def own_lines(frames: Iterable[traceback.FrameSummary], folder: Path) -> list[Source]:
    """Return the student's lines in a stack, the innermost first."""
    own = [Source(each.filename, each.lineno or 0, each.line or "") for each in frames if is_own(each.filename, folder)]
    return list(dict.fromkeys(reversed(own)))


def lines_above(source: Source) -> list[Source]:
    """Return the lines of a function that stand above this one, the nearest first."""
    numbers = range(source.line - 1, 0, -1)
    above = (Source(source.file, number, linecache.getline(source.file, number).strip()) for number in numbers)
    return list(takewhile(lambda line: not line.text.startswith("def "), above))


def lines_to(step: Step | Call | None, folder: Path) -> list[Source]:
    """Return the student's line that made a step or a call, then those of the calls around it."""
    found = []
    while isinstance(step, Step) or (step and step.parent):  # the outermost call is ours
        found += [step.source] if step.source and is_own(step.source.file, folder) else []
        step = step.call if isinstance(step, Step) else step.parent
    return list(dict.fromkeys(found))
