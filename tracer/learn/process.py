"""Checking a solution in a process of its own, so that it can neither hang nor end ours, nor affect the next one."""

import multiprocessing
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from ..core.step import Source
from .course import Exercise
from .verdict import Verdict

_START_SECONDS = 300  # to import torch, which does not count against a solution
_GRACE_SECONDS = 4  # for the process to say where it is stuck
# The last two would be imported on first use, by every check anew.
_PRELOADED = ["tracer.cli", "tracer.learn.worker", "numpy.ma", "torch.fx.experimental.symbolic_shapes"]


@cache
def _processes() -> Any:
    """Where the system can fork, torch is imported once and each check starts as a copy of that process."""
    os.environ["PYTHONSAFEPATH"] = "1"  # or a student's random.py would be imported in the place of Python's
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    return context


def _work(*arguments: Any) -> None:
    from .worker import work

    work(*arguments)


def _answer(pipe: Connection, seconds: float) -> Verdict | None:
    """None if the process ended without one."""
    try:
        if pipe.poll(_START_SECONDS) and pipe.recv() is None and pipe.poll(seconds + _GRACE_SECONDS):
            verdict: Verdict = pipe.recv()
            return verdict
    except EOFError:
        return None
    return Verdict.of("timeout.somewhere", seconds=seconds)


def check(exercise: Exercise, path: Path, seconds: float, stuck: Iterable[Source] = ()) -> Verdict:
    """`stuck` are lines at which earlier checks ran out of time: a check that stays near one is ended early."""
    ours, theirs = _processes().Pipe(duplex=False)
    process = _processes().Process(target=_work, args=(theirs, exercise, path.resolve(), seconds, list(stuck)))
    process.daemon = True
    with ours:
        with theirs:
            process.start()
        try:
            verdict = _answer(ours, seconds)
            process.join(0 if verdict else _GRACE_SECONDS)
            return verdict or Verdict.of("error.crash", status=process.exitcode)
        finally:
            process.kill()
            process.join()


def check_all(files: Mapping[Exercise, Path | None], seconds: float) -> Iterator[tuple[Exercise, Verdict]]:
    """One student's files. A loop without end in an early file costs the whole limit only once."""
    stuck: list[Source] = []
    for exercise, path in files.items():
        if path is None:
            verdict = Verdict.of("missing.file", file=exercise.file, number=exercise.number)
        else:
            verdict = check(exercise, path, seconds, stuck)
        stuck += [verdict.source] if verdict.status == "timeout" and verdict.source else []
        yield exercise, verdict
