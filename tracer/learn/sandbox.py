"""Confining a process with bubblewrap.

A program that bubblewrap starts would take seconds to import torch, for every check. So bubblewrap builds the sandbox
around an idle `cat`, and a process that has torch already joins it, as `nsenter` would, and gives up its privileges.
That process was started outside, so the sandbox has no /proc, whose link to its executable would lead out again.
"""

import ctypes
import json
import multiprocessing
import os
import signal
import subprocess
import sys
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path
from typing import NoReturn

from .. import limits

_SYSTEM = ("/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache", "/proc/cpuinfo")
_PACKAGE = Path(__file__).parents[1]
_ANSWERS = ("learn", "models", "scenarios")  # the folders of our package that hold the reference
_NAMESPACES = 0x7C020000  # CLONE_NEWNS, NEWUTS, NEWIPC, NEWUSER, NEWPID and NEWNET, from <sched.h>
_NO_NEW_PRIVILEGES = 38  # PR_SET_NO_NEW_PRIVS, from <sys/prctl.h>
_CAPABILITIES_VERSION = 0x20080522  # _LINUX_CAPABILITY_VERSION_3, from <linux/capability.h>


def _options(folder: Path) -> list[str]:
    """Return bubblewrap's options for a system that holds libraries, and scratch space at /tmp and at `folder`."""
    libraries = [*_SYSTEM, *(f"{prefix}/{lib}" for prefix in (sys.base_prefix, sys.prefix) for lib in ("lib", "lib64"))]
    libraries += [path for path in sys.path if path.endswith("-packages")] + [str(_PACKAGE)]
    options = ["--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"]
    options += ["--die-with-parent", "--new-session", "--as-pid-1", "--dev", "/dev"]
    for path in ("/tmp", str(folder)):
        options += ["--size", str(limits.SOLUTION_SCRATCH_BYTES), "--tmpfs", path]
    hidden = []
    for path in libraries:
        options += ["--ro-bind-try", path, path]
        if _PACKAGE.resolve().is_relative_to(real := Path(path).resolve()):  # lib64 may be another way into lib
            package = path / _PACKAGE.resolve().relative_to(real)
            hidden += [str(package / name) for name in _ANSWERS if (package / name).is_dir()]
    for path in hidden:
        options += ["--tmpfs", path]
    for path in (*hidden, "/dev", "/"):
        options += ["--remount-ro", path]
    return options


def _libc(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(f"{function}: {os.strerror(ctypes.get_errno())}")


def _build(bwrap: str, folder: Path) -> tuple[subprocess.Popen[bytes], int]:
    """Return bubblewrap's process, and a pidfd of the sandbox's first process, with which all others in it end."""
    ours, theirs = os.pipe()
    holder = subprocess.Popen(
        [bwrap, "--info-fd", str(theirs), *_options(folder), "cat"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        bufsize=0,
        pass_fds=[theirs],
        env={"PATH": "/usr/bin:/bin"},
    )
    os.close(theirs)
    assert holder.stdin and holder.stdout
    with suppress(BrokenPipeError):
        holder.stdin.write(b"\n")
    if (echo := holder.stdout.readline()) != b"\n":  # cat echoes once the sandbox is complete
        raise OSError(echo.decode(errors="replace").strip() or "bwrap ended without a word")
    with os.fdopen(ours) as info:
        return holder, os.pidfd_open(json.load(info)["child-pid"])


def _supervise(child: int, holder: subprocess.Popen[bytes], first: int) -> NoReturn:
    """Empty the sandbox when the child ends, our parent ends or we are told to, and exit as the child did."""
    signal.signal(signal.SIGTERM, lambda *_: signal.pidfd_send_signal(first, signal.SIGKILL))
    parent = multiprocessing.parent_process()
    wait([os.pidfd_open(child), *([parent.sentinel] if parent else [])])
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with suppress(ProcessLookupError):
        signal.pidfd_send_signal(first, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    holder.wait()
    os._exit(status if status >= 0 else 128 - status)


def enter(bwrap: str, folder: Path, files: list[Path], keep: int) -> None:
    """Return in a new process inside a sandbox, which holds copies of `files` and no descriptor above 2 but `keep`.

    The calling process stays behind to supervise it. Where there can be no sandbox, this raises OSError.
    """
    contents = {}
    for path in files:
        with suppress(OSError):
            contents[path] = path.read_bytes()
    holder, first = _build(bwrap, folder)
    _libc("setns", first, _NAMESPACES)
    if child := os.fork():  # only a new process belongs to the new PID namespace
        os.close(keep)
        _supervise(child, holder, first)
    os.setsid()
    os.closerange(3, keep)
    os.closerange(keep + 1, os.sysconf("SC_OPEN_MAX"))
    _libc("prctl", _NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    _libc("capset", (ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION, 0), (ctypes.c_uint32 * 6)())
    os.environ.clear()
    os.environ.update(HOME="/tmp", PATH="/usr/bin:/bin")
    for path, content in contents.items():
        with suppress(OSError):  # a library that lies in the folder is there already
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
