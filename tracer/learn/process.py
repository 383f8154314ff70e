"""Checking a solution in a process of its own, so that it can neither hang nor end ours, nor affect the next one."""

import multiprocessing
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from ..core.step import Source
from .course import Exercise
from .verdict import Verdict

_START_SECONDS = 300  # to import torch, which does not count against a solution
_GRACE_SECONDS = 4  # for the process to say where it is stuck
# The last three would be imported on first use, by every check anew.
_PRELOADED = ["tracer.cli", "tracer.learn.worker", "ml_dtypes", "numpy.ma", "torch.fx.experimental.symbolic_shapes"]
_STARTING = threading.Lock()


def _start(*arguments: Any) -> BaseProcess:
    """Where the system can fork, torch is imported once, and each check starts as a copy of that process."""
    can_fork = "forkserver" in multiprocessing.get_all_start_methods()
    context: Any = multiprocessing.get_context("forkserver" if can_fork else "spawn")
    if can_fork:
        context.set_forkserver_preload(_PRELOADED)
    process: BaseProcess = context.Process(target=_work, args=arguments, daemon=True)
    with _STARTING:
        before = os.environ.get("PYTHONSAFEPATH", "")
        os.environ["PYTHONSAFEPATH"] = "1"  # or a student's random.py would be imported in the place of Python's
        try:
            process.start()
        finally:
            os.environ["PYTHONSAFEPATH"] = before
    return process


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
    ours, theirs = multiprocessing.Pipe(duplex=False)
    with ours:
        with theirs:
            process = _start(theirs, exercise, path.resolve(), seconds, list(stuck))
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
