"""`trace run` and `trace show` as commands: files, exit statuses and awkward consoles."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import tracer

FIRST_NOTE = ["ffn", "norms", "addnorm", "encoder-block", "encoder", "decoder-block", "transformer", "eval-vs-train"]
OUTPUTS = Path(__file__).parents[2] / "outputs" / "samples"
NET = """
from torch import nn

class Net(nn.Module):
    def forward(self, x):
        print("pasted in")
        doubled = x * 2
        return doubled @ x
"""


def write_scenario(shape):
    Path("net.py").write_text(NET)
    Path("net.yaml").write_text(f"model: {{class: 'net.py:Net'}}\ninputs: {{x: {{ones: {shape}}}}}\n")


def process(*args, **options):
    return subprocess.run([sys.executable, "-m", "tracer", *map(str, args)], capture_output=True, **options)


@pytest.mark.parametrize("name", FIRST_NOTE)
def test_every_first_note_scenario_in_every_format(cli, name):
    assert cli("run", name).code == 0
    path = min(Path("outputs").glob("*.trace"))
    assert path.with_suffix(".log").read_text(encoding="utf-8").startswith(f"[LOG] {name}")
    for view, start in {"table": name, "csv": "name,", "json": "{", "diagram": name}.items():
        result = cli("show", path, "--format", view)
        assert result.code == 0
        assert result.out.startswith(start)


@pytest.mark.parametrize("path", sorted(OUTPUTS.glob("*.log")), ids=lambda path: path.name)
def test_the_sample_logs_are_current(cli, path, request):
    name, lang, _ = path.name.split(".")
    out = cli("run", name, "--format", "log", "--lang", lang).out
    if request.config.getoption("--snapshot-update"):
        path.write_text(out, encoding="utf-8")
    assert out == path.read_text(encoding="utf-8")


def test_file_names(cli):
    cli("run", "norms", "-o", "我的 runs/n.trace")
    runs = [tracer.load(path).meta["run"] for path in sorted(Path("我的 runs").glob("*.trace"))]
    assert sorted(path.name for path in Path("我的 runs").iterdir()) == [
        f"n.{run}.{ending}" for run in runs for ending in ("log", "trace")
    ]
    cli("run", "norms", "--run", runs[0], "-o", "one.trace")
    assert tracer.load("one.trace").meta["run"] == runs[0]


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["run", "ffn", "-o", "ffn.csv"], "--format"),
        (["show", "missing.trace"], "no such file"),
        (["show", "ffn.yaml"], "trace run ffn.yaml"),
        (["show", "outputs/ffn.log"], "a log, not a trace"),
        (["show", "outputs/ffn.trace", "-o", "outputs/ffn.trace"], "take the place of a trace"),
        (["show", "outputs/ffn.trace", "--only", "dense3"], "Did you mean 'dense"),
        (["show", "outputs/ffn.trace", "--only", "relu", "--slice", "head=0"], "no axis 'head'"),
        (["show", "outputs/ffn.trace", "-o", "outputs"], "is a folder"),
    ],
)
def test_bad_input_exits_2_with_one_message(cli, ffn_outputs, args, words):
    result = cli(*args)
    assert (result.code, result.out, result.err.count("\n")) == (2, "", 1)
    assert words in result.err


def test_a_false_expectation_exits_1_in_any_format(cli):
    for view in ("table", "json"):
        result = cli("run", "addnorm", "--set", "mode=train", "--format", view)
        assert result.code == 1
        assert "✗" in result.out + result.err


def test_a_model_that_raises_keeps_its_steps_and_the_earlier_trace(cli):
    write_scenario([2, 2])
    good = cli("run", "net.yaml", "--format", "json")
    assert good.out.startswith("{")
    earlier = {path: path.read_bytes() for path in Path("outputs").iterdir()}
    write_scenario([2, 3])
    result = cli("run", "net.yaml")
    assert result.code == 2
    assert "return doubled @ x" in result.err
    assert "Traceback" not in result.err
    assert all(path.read_bytes() == data for path, data in earlier.items())
    assert ":doubled" in tracer.load("outputs/net.failed.trace")
    assert "These sizes disagree" in cli("show", "outputs/net.failed.trace").err


def test_a_non_finite_output_is_pointed_out(cli):
    write_scenario([2, 2])
    result = cli("run", "net.yaml", "--set", "inputs.x={values: [[40000.0]], dtype: float16}")
    assert ":doubled" in result.err


def test_an_ascii_console_and_a_closed_pipe(cli):
    cli("run", "encoder-block")
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    result = process("show", "outputs/encoder-block.trace", "--lang", "zh", env=ascii_only)
    assert (result.returncode, result.stderr) == (0, b"")
    assert b"|-attention" in result.stdout
    for view in ("table", "json", "csv"):
        reader, writer = os.pipe()
        os.close(reader)
        command = [sys.executable, "-m", "tracer", "show", "outputs/encoder-block.trace", "--format", view]
        closed = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
        os.close(writer)
        assert (closed.returncode, closed.stderr) == (0, b"")


@pytest.mark.parametrize(
    "args",
    [
        ["--help"],
        ["list"],
        ["show", "outputs/ffn.trace"],
        ["show", "outputs/ffn.trace", "--format", "csv"],
        ["diff", *["outputs/ffn.trace"] * 2],
    ],
)
def test_torch_is_not_loaded_where_it_is_not_needed(ffn_outputs, args):
    result = process(*args, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert result.returncode == 0
    assert not {b"torch", b"pandas"} & {line.split()[-1] for line in result.stderr.splitlines()}
