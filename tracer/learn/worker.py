"""The process in which one check runs."""

import gc
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from types import FrameType

import torch

from .. import limits
from ..capture.sites import in_torch
from ..core.step import Source
from .course import Exercise
from .examine import examine
from .solution import own_lines
from .verdict import Verdict

_STUCK_SECONDS = 2  # inside one call of a function that an earlier check could not get out of


def _confine(folder: Path) -> None:
    """No output, no Ctrl-C of its own, one core, and a bound on memory. This guards against accidents, not malice."""
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nowhere, stream)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ["MPLBACKEND"] = "agg"  # plt.show() would wait for a window to be closed
    os.chdir(folder)
    torch.set_num_threads(1)
    gc.freeze()  # or each collection would copy the pages that this process shares with its parent
    if sys.platform == "linux":
        import resource

        with suppress(ValueError):  # the system's own limit is lower
            resource.setrlimit(resource.RLIMIT_DATA, (limits.SOLUTION_BYTES, limits.SOLUTION_BYTES))


def _running() -> list[FrameType]:
    """The frames of the check, the innermost first, without torch's.

    A frame that is held keeps its locals alive, and some of torch's switch its state for as long as they live.
    """
    stack = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident or 0])
    return [frame for frame, _ in stack if not in_torch((frame.f_code, frame.f_lasti))]


def _holds(frame: FrameType, source: Source) -> bool:
    return frame.f_code.co_filename == source.file and any(line == source.line for *_, line in frame.f_code.co_lines())


def _watch(pipe: Connection, folder: Path, seconds: float, stuck: list[Source]) -> None:
    """Says which call has not returned when the time is up. This also ends a process whose parent was killed."""
    end = time.monotonic() + seconds
    while True:
        before = _running()
        time.sleep(min(_STUCK_SECONDS, seconds / 4))
        lasting = [frame for frame in _running() if frame in before]
        if time.monotonic() >= end or any(_holds(frame, source) for frame in lasting for source in stuck):
            break
    lines = own_lines(traceback.StackSummary.extract((frame, frame.f_lineno) for frame in reversed(lasting)), folder)
    with suppress(OSError):
        pipe.send(Verdict.of("timeout.line" if lines else "timeout.somewhere", lines, seconds=seconds))
    os._exit(1)


def work(pipe: Connection, exercise: Exercise, path: Path, seconds: float, stuck: list[Source]) -> None:
    _confine(path.parent)
    pipe.send(None)  # the clock starts
    threading.Thread(target=_watch, args=(pipe, path.parent, seconds, stuck), daemon=True).start()
    try:
        verdict = examine(exercise, path)
    except Exception as error:
        verdict = Verdict.of("unchecked.fault", type=type(error).__name__, message=str(error)[:500])
    pipe.send(verdict)
