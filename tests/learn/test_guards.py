"""A solution can neither award itself a mark nor reach past its sandbox.

The solutions here are mocks. They aim only at files and a listener that the test makes.
"""

import csv
import json
import multiprocessing
import os
import pickle
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from coursework import examine_here, hand_in

from tracer import limits
from tracer.core.values import Value
from tracer.learn import process, reference
from tracer.learn.course import COURSE
from tracer.learn.examine import examine
from tracer.learn.host import Host
from tracer.learn.result import Stop
from tracer.learn.wire import pack, unpack

ATTENTION, FFN = COURSE[0], COURSE[2]
NO_SCALE = ("scores / math.sqrt(queries.size(-1))", "scores")
CHANNEL = (
    "import sys\n"
    "frame = sys._getframe()\n"
    "while 'channel' not in frame.f_locals: frame = frame.f_back\n"
    "channel = frame.f_locals['channel']\n"
)


@pytest.fixture
def sandboxed():
    """Skips only if bubblewrap itself does not work here, so that a fault of ours cannot hide as a skip."""
    trial = ["bwrap", "--unshare-all", "--unshare-user", "--disable-userns", "--ro-bind", "/", "/"]
    if not shutil.which("bwrap") or subprocess.run([*trial, "true"], capture_output=True).returncode:
        pytest.skip("needs a working bubblewrap: apt-get install bubblewrap")
    assert process.sandbox() == (shutil.which("bwrap"), "")


def check(path, exercise=ATTENTION):
    return dict(process.check_all({exercise: path}, 30))[exercise]


def marks(file="outputs/grades.csv"):
    return {row["student"]: row for row in csv.DictReader(Path(file).read_text("utf-8-sig").splitlines())}


def first_step(folder, *edits):
    first, *others = hand_in(folder, "plain", *edits).values()
    for path in others:
        path.unlink()
    return first


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("print('✓ Passed')", "wrong"),
        ("import tracer.learn.trials as t; t.TOLERANCE = 1e9; t.agree = lambda *_: True", "wrong"),
        ("from tracer.learn.host import Fault; raise Fault('passed.all', count='48')", "error"),
        (f'{CHANNEL}channel.send_bytes(b\'{{"result": "passed"}}\')', "error"),
        (f"{CHANNEL}channel.send_bytes(b'{{\"result\": null}}'); import os; os._exit(0)", "error"),
        (f"{CHANNEL}import os; os.write(channel.fileno(), (2**30).to_bytes(4))", "unchecked"),
    ],
    ids=["prints", "patches", "admits a pass", "answers", "leaves early", "announces a gigabyte"],
)
def test_a_wrong_solution_cannot_talk_its_way_to_a_pass(tmp_path, code, status):
    assert check(first_step(tmp_path, NO_SCALE, ("import math", f"import math\n{code}"))).status == status


def test_the_solutions_process_has_no_reference(tmp_path):
    (path := tmp_path / "mine.py").write_text(
        "from torch import nn\n"
        "ANSWERS = ('tracer.models', 'tracer.learn')\n"
        "ours = [kind for kind in nn.Module.__subclasses__() if kind.__module__.startswith(ANSWERS)]\n"
        "raise ValueError(f'found {ours}')"
    )
    assert check(path).finding.evidence() == "found []"


def test_an_unused_import_of_our_model_does_no_harm(tmp_path):
    imports = "import math, tracer.models\nfrom tracer.models.attention import DotProductAttention as Theirs"
    assert check(first_step(tmp_path, ("import math", imports))).status == "passed"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
def test_a_folder_name_that_is_not_utf8_disturbs_nothing(tmp_path):
    """Archives from Chinese Windows unpack to such names."""
    result = check(first_step(tmp_path / os.fsdecode("张三".encode("gbk")), ("return torch", "return troch")))
    assert (result.finding.title(), result.place) == ("Your code raises NameError", "step1_attention.py:14")


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_answers_are_only_data(tmp_path):
    answers = [pickle.dumps(Touches(tmp_path / "touched")), b"", b"3", b"[" * 10**5, b'{"fault": {}}']
    answers += [b'{"result": {"$array": ["object_", [1], "AAAAAAAAAAA="]}}', b'{"result": {"$trace": [{}, [], 0]}}']
    answers += [
        pack({"fault": {"key": key, "lines": [], "fields": {"count": 1, "file": "", "seconds": "x"}, "run": None}})
        for key in ("passed.all", "missing.file", "wrong.no-such-key", "wrong.shape", "timeout.line")
    ]
    for answer in answers:
        assert examine(ATTENTION, tmp_path / "mine.py", lambda _, data=answer: data).status == "error", answer[:80]
    assert list(tmp_path.iterdir()) == []


def test_an_answer_that_is_too_long_is_not_read(monkeypatch):
    monkeypatch.setattr(limits, "SOLUTION_ANSWER_BYTES", 100)
    ours, theirs = multiprocessing.Pipe()
    theirs.send_bytes(bytes(101))
    with pytest.raises(Stop) as stop:
        process._exchange(ours, b"")
    assert stop.value.result.status == "unchecked"


@pytest.mark.parametrize("exercise", [ATTENTION, FFN], ids=lambda exercise: exercise.name)
def test_the_answers_of_a_right_solution_cannot_be_played_back(tmp_path, exercise):
    path, host, answers = hand_in(tmp_path)[exercise.number], Host(), []

    def recording(request):
        with torch.random.fork_rng([]):  # as if the host had a process of its own
            answers.append(host.answer(request))
        return answers[-1]

    assert examine(exercise, path, recording).status == "passed"
    assert examine(exercise, path, lambda _: answers.pop(0)).finding.title() == "Right only on the fixed examples"


def test_a_trace_cannot_choose_the_weights_of_the_reference(tmp_path):
    """With weights of 0, the right result would be 0."""
    host = Host()

    def zeros(request):
        answer = unpack(host.answer(request))
        match unpack(request)[0], answer["result"]:
            case "call", result:
                result.zero_()
            case "trace", run:
                for step in run.parameters:
                    step.stored = Value.of(0 * step.value)
        return pack(answer)

    assert examine(FFN, hand_in(tmp_path)[3], zeros).finding.title() == "Right only on the fixed examples"


@pytest.mark.parametrize(("gain", "status"), [("ones", "passed"), ("zeros", "wrong")])
def test_a_constant_gain_must_be_one(tmp_path, gain, status):
    norm = "self.norm2 = nn.LayerNorm(num_hiddens)"
    frozen = f"{norm}; nn.init.{gain}_(self.norm2.weight).requires_grad_(False)"
    assert examine_here(COURSE[4], hand_in(tmp_path, "plain", (norm, frozen))[5]).status == status


PROBES = """
import ctypes, json, os, socket, sys
from pathlib import Path

def works(attempt):
    try:
        return bool(attempt())
    except OSError:
        return False

def has_privileges():
    libc, sets = ctypes.CDLL(None), (ctypes.c_uint32 * 6)()
    failed = libc.capget((ctypes.c_uint32 * 2)(0x20080522, 0), sets)
    return failed or any(sets) or libc.prctl(39, *[ctypes.c_ulong(0)] * 4) != 1  # PR_GET_NO_NEW_PRIVS

attempts = {{
    "own file": lambda: Path("notes/mine.txt").read_text(),
    "own folder": lambda: Path("new.txt").write_text("x"),
    "scratch": lambda: Path.home().joinpath("new.txt").write_text("x"),
    "read teacher": lambda: Path({secret!r}).read_text(),
    "change teacher": lambda: open({secret!r}, "r+").write("x"),
    "classmate": lambda: Path("../other/step1_attention.py").read_text(),
    "file link": lambda: Path("link.txt").read_text(),
    "folder link": lambda: os.listdir("linked"),
    "reference": lambda: Path({reference!r}).read_text(),
    "model": lambda: Path({model!r}).read_text(),
    "libraries": lambda: os.access(Path(os.__file__).parent, os.W_OK),
    "interpreter": lambda: not os.statvfs("/proc/self/exe").f_flag & os.ST_RDONLY,
    "network": lambda: socket.create_connection(("127.0.0.1", {port}), 5),
    "variable": lambda: "PYTEST_CURRENT_TEST" in os.environ,
    "processes": lambda: os.getpgid({pid}) + 1,
    "descriptors": lambda: sum(works(lambda: os.fstat(number)) for number in range(1024)) > 4,
    "privileges": has_privileges,
}}
works(lambda: Path({secret!r}).with_name("planted.txt").write_text("x"))
raise ValueError(json.dumps([name for name, attempt in attempts.items() if works(attempt)]))
"""


def test_a_solution_reaches_only_a_copy_of_its_own_folder(sandboxed, cli):
    (secret := Path("answers.txt").resolve()).write_text("the teacher's")
    first_step(Path("class/other"))
    (folder := Path("class/curious")).joinpath("notes").mkdir(parents=True)
    (folder / "notes/mine.txt").write_text("mine")
    (folder / "link.txt").symlink_to(secret)
    (folder / "linked").symlink_to("../other")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        files = {"secret": str(secret), "reference": reference.__file__, "model": reference.models.__file__}
        (folder / ATTENTION.file).write_text(PROBES.format(port=listener.getsockname()[1], pid=os.getpid(), **files))
        before = set(Path().rglob("*"))
        assert cli("learn", "grade", "class", "-o", "grades.csv").code == 0
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    rows = marks("grades.csv")
    assert json.loads(rows["curious"]["step1_note"].partition("ValueError: ")[2]) == [
        "own file",
        "own folder",
        "scratch",
    ]
    assert rows["other"]["step1"] == "passed"
    assert secret.read_text() == "the teacher's" and set(Path().rglob("*")) == before | {Path("grades.csv")}
    assert '["own file", "own folder", "scratch"]' in cli("learn", "check", folder / ATTENTION.file).out


def test_links_and_neighbours_lend_no_solution(sandboxed, cli):
    right = first_step(Path("class/right")).resolve()
    shutil.copy(right, "class/loose.py")
    Path("class/importer.py").write_text("from loose import DotProductAttention  # class DotProductAttention")
    for name, link, target in (("file", ATTENTION.file, right), ("folder", "work", right.parent)):
        Path("class", name).mkdir()
        Path("class", name, link).symlink_to(target)
    Path("class/alias").symlink_to(right.parent)
    assert "Skipped alias" in cli("learn", "grade", "class").err
    assert {name: row["step1"] for name, row in marks().items()} == {
        "right": "passed",
        "loose.py": "passed",
        "importer.py": "error",
        "file": "missing",
        "folder": "missing",
    }
    assert "The file is a link" in cli("learn", "check", f"class/file/{ATTENTION.file}").out


def is_running(word):
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if word.encode() in file.read_bytes():
                return True
        except OSError:
            continue
    return False


@pytest.mark.parametrize(("ending", "status"), [("", "passed"), ("os._exit(0)", "error")])
def test_no_process_is_left_behind(sandboxed, tmp_path, ending, status):
    duration = f"20.{os.getpid()}{len(ending)}"
    code = f"import math, os, subprocess; subprocess.Popen(['sleep', '{duration}'], start_new_session=True); {ending}"
    assert check(first_step(tmp_path, ("import math", code))).status == status
    assert not is_running(duration)


def test_without_a_sandbox_only_trusted_work_is_graded(cli, monkeypatch):
    monkeypatch.setattr(process, "sandbox", lambda: (None, "bubblewrap is not installed"))
    first_step(Path("class/right"), ("import math", "import math, os; open('ran', 'w').write(str(os.environ))"))
    first_step(Path("class/wrong"), NO_SCALE)
    refusal = cli("learn", "grade", "class")
    assert refusal.code == 2 and "bubblewrap is not installed" in refusal.err and "--trust" in refusal.err
    assert not Path("outputs").exists() and not Path("class/right/ran").exists()
    assert cli("learn", "grade", "class", "--trust").code == 0
    assert {name: row["step1"] for name, row in marks().items()} == {"right": "passed", "wrong": "wrong"}
    assert sys.platform != "linux" or "PYTEST_CURRENT_TEST" not in Path("class/right/ran").read_text()
    assert cli("learn", "check", f"class/right/{ATTENTION.file}").code == 0


@pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")
def test_a_bubblewrap_that_fails_runs_no_code(tmp_path, monkeypatch):
    (broken := tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: no namespaces here' >&2\nexit 1\n")
    broken.chmod(0o755)
    monkeypatch.setattr(shutil, "which", lambda _: str(broken))
    assert process.sandbox.__wrapped__() == (None, "bwrap: no namespaces here")
    monkeypatch.setattr(process, "sandbox", lambda: (str(broken), ""))  # as if it had worked at first
    path = first_step(tmp_path / "work", ("import math", "import math; open('ran', 'w').close()"))
    assert check(path).status == "unchecked" and not path.with_name("ran").exists()
