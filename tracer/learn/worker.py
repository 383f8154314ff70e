"""The process in which a student's code runs. It answers the examiner's requests, and has no reference."""

import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from multiprocessing.connection import Connection
from pathlib import Path
from types import FrameType, ModuleType
from typing import NoReturn

from torch import nn

from .. import limits
from ..capture.sites import in_torch
from ..core.step import Source
from . import sandbox
from .host import Host, packed
from .lines import own_lines
from .result import Fault

_STUCK_SECONDS = 2  # inside one call of a function that an earlier check could not get out of


class _Withheld(Loader):
    """Stands in for the reference's modules. A solution may import their names, and is told off if it calls one."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        is_ours = f"{name}.".startswith(("tracer.models.", "tracer.learn.reference."))
        return ModuleSpec(name, self, is_package=True) if is_ours else None

    def exec_module(self, module: ModuleType) -> None:
        def refuse(*_: object, **__: object) -> NoReturn:
            raise Fault("wrong.borrowed", own_lines(traceback.extract_stack(), self.folder))

        def member(name: str) -> type:
            if name.startswith("_"):
                raise AttributeError(name)
            return type(name, (nn.Module,), {"__new__": refuse, "__init__": refuse})

        vars(module)["__getattr__"] = member


def _running() -> list[FrameType]:
    """Return the frames of the check, the innermost first, without torch's.

    A frame that is held keeps its locals alive, and some of torch's switch its state for as long as they live.
    """
    stack = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident or 0])
    return [frame for frame, _ in stack if not in_torch((frame.f_code, frame.f_lasti))]


def _holds(frame: FrameType, source: Source) -> bool:
    return frame.f_code.co_filename == source.file and any(line == source.line for *_, line in frame.f_code.co_lines())


def _watch(send: Callable[[bytes], None], folder: Path, seconds: float, stuck: list[Source]) -> None:
    """Report which call has not returned when the time is up, and then end the process."""
    end = time.monotonic() + seconds
    while True:
        before = _running()
        time.sleep(min(_STUCK_SECONDS, seconds / 4))
        lasting = [frame for frame in _running() if frame in before]
        if time.monotonic() >= end or any(_holds(frame, source) for frame in lasting for source in stuck):
            break
    lines = own_lines(traceback.StackSummary.extract((frame, frame.f_lineno) for frame in reversed(lasting)), folder)
    with suppress(OSError):
        send(packed(Fault("timeout.line" if lines else "timeout.somewhere", lines, seconds=seconds)))
    os._exit(1)


def work(
    channel: Connection, bwrap: str | None, folder: Path, files: list[Path], seconds: float, stuck: list[Source]
) -> None:
    """Send what stands in the way of a sandbox, or an empty message. Then answer requests until the channel closes."""
    sending = threading.Lock()

    def send(message: bytes) -> None:
        with sending:
            channel.send_bytes(message)

    try:
        if bwrap:
            sandbox.enter(bwrap, folder, files, channel.fileno())
        os.chdir(folder)
    except OSError as error:
        return send(str(error).encode(errors="replace"))
    os.environ["MPLBACKEND"] = "agg"  # plt.show() would wait for a window to be closed
    sys.meta_path.insert(0, _Withheld(folder))
    send(b"")
    channel.poll(None)  # the clock starts with the first request
    threading.Thread(target=_watch, args=(send, folder, seconds, stuck), daemon=True).start()
    if bwrap:  # the sandbox's processes are counted apart from the user's others
        import resource

        resource.setrlimit(resource.RLIMIT_NPROC, (limits.SOLUTION_PROCESSES, limits.SOLUTION_PROCESSES))
    host = Host()
    while True:
        send(host.answer(channel.recv_bytes()))
