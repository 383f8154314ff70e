"""The usual mistakes of a new user, and surroundings that get in the way."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from page.subjects import lesson

import tracer
from tracer.scenario.loader import load_scenario
from tracer.views.lesson import notices


def process(line, **variables):
    command = f'"{sys.executable}" -m tracer {line}'
    return subprocess.run(command, shell=True, capture_output=True, env=os.environ | variables)


def write_model(body):
    Path("net.py").write_text(f"import torch\nclass Net(torch.nn.Module):\n    def forward(self, x):\n        {body}\n")
    Path("net.yaml").write_text("model: net.py:Net\ninputs: {x: {ones: [2, 3]}}\n")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("show ffn", "a scenario, not a trace. Did you mean outputs/ffn.trace?"),
        ("explain norms x 0", "a scenario, not a trace. `trace run norms`"),
        ("show ffn.trace", "no such file. Did you mean outputs/ffn.trace?"),
        ("show outputs/ffn.log", "a log, not a trace. Did you mean outputs/ffn.trace?"),
        ("report outputs/ffn.log", "a log, not a scenario"),
        ("plot ffn dens", "`trace run ffn --only '*'` lists the steps"),
        ("params outputs/ffn.trace --set seed=1", "this is a saved trace"),
        ("show outputs/ffn.trace dense1", "write --only dense1"),
        ("show outputs/ffn.trace b.trace", "`trace diff` compares two"),
        ("explain outputs/ffn.trace dense1 0,0,0 --fromat json", "no option --fromat. Did you mean '--format'?"),
        ("explain --deep outputs/ffn.trace dense1", "no option --deep"),
        ("run ffn --set loss=mean", "Write `loss: {kind: mean}`."),
        ("run ffn --set generate=true", "`generate: {}` takes their defaults"),
        ("run ffn --set check.causal=true", "Name the input, as in `causal: tgt`."),
        ("run ffn --set check.padding=src", "`padding: {src: valid_lens}`"),
        ("show outputs/ffn.trace -o a.html", "`trace report`"),
        ("show outputs/ffn.trace -o a.yaml", "no .yaml file"),
        ("show outputs/ffn.trace -o " + "a" * 300, "too long"),
        ("run ffn --set inputs.X.shape=[2]", "{randn: [2, 3]}"),
        ("run ffn --set inputs.X.ones=[" + "1," * 20 + "1]", "it has 21 items, and at most 16"),
        ("run encoder --set model.args.num_head=2", "Did you mean 'num_heads'?"),
        ("run encoder --set inputs.valid_lens=[3,-2]", "it holds -2"),
        ("train transformer", "norm_shape: [100, 24] suits one length only"),
        ("new lessons/", "names no file"),
        ("run translate --set model.weights=outputs/translate.safetensors", "`trace train` on this scenario"),
    ],
)
def test_a_mistake_gets_a_way_out(cli, ffn_outputs, line, words):
    result = cli(*line.split())
    assert result.code == 2
    assert words.replace("outputs/", f"outputs{os.sep}") in result.err


def test_an_index_may_be_pasted_with_its_spaces(cli, ffn_outputs):
    assert "dense1[0, 1, 3] = 0.4545" in cli("explain", "outputs/ffn.trace", "dense1", "[0,", "1,", "3]").out


@pytest.mark.parametrize(
    "sentence", ["translate English to German: Hi", "[MASK] is #1, {really}", "42", "[a] or [b]", "猫：好"]
)
def test_a_sentence_is_set_as_it_is(sentence):
    [scenario] = load_scenario("translate", [f"inputs.src.text={sentence}"])
    assert scenario.resolved()["inputs"]["src"]["text"] == sentence


@pytest.mark.parametrize("command", ["report", "plot"])
def test_a_model_that_raises_is_pointed_out(cli, command):
    write_model("return x @ x")
    result = cli(command, "net.yaml")
    assert result.code == 2
    assert "These sizes disagree" in result.err


def test_a_model_that_returns_nothing_and_cannot_learn(cli):
    write_model("y = x + 1")
    assert "end with `return`?" in cli("run", "net.yaml").err
    assert "Net takes no vocab_size" in cli("train", "net.yaml").err
    assert not any("return" in notice for notice in notices(lesson("translate")[0], "en"))


def test_an_empty_trace_says_so(cli):
    with tracer.record(torch.nn.ReLU()) as trace:
        pass
    trace.save("empty.trace")
    assert "has no steps" in cli("show", "empty.trace").err


def test_help_is_whole(cli):
    assert "...\n" not in cli("--help").out.partition("Commands:")[2]
    assert cli("--version").out.startswith("tensor-tracer 0.")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_full_and_closed_streams(cli):
    for line in ("list", "--help"):
        full = process(f"{line} > /dev/full", LC_ALL="C")
        assert (full.returncode, full.stderr) == (2, b"trace: No space left on device. The command did not finish.\n")
    assert process("show nothing 2> /dev/full").returncode == 2
    assert process("list >&- 2>&-").returncode == 0


def test_a_console_without_our_signs(cli):
    cli("run", "attention")
    shown = process("explain outputs/attention.trace :weights 0,1,0 --lang zh", PYTHONIOENCODING="gbk")
    assert "最大值 = max(1, 0, -∞)" in shown.stdout.decode("gbk")
    assert b"\\" not in process("show outputs/attention.trace", PYTHONIOENCODING="ascii").stdout
    process("new --lang zh > mine.yaml", PYTHONIOENCODING="gbk")
    assert load_scenario("mine.yaml")
