import json
import shlex
import subprocess
import sys

import numpy as np
import pytest
import torch
from replay import traced

from tracer.core.values import Value
from tracer.run.execute import execute_all
from tracer.scenario.loader import load_scenario


@pytest.fixture(scope="module")
def ffn(tmp_path_factory):
    path = tmp_path_factory.mktemp("explain") / "ffn.trace"
    execute_all(load_scenario("ffn"))[0].save(path)
    return str(path)


def test_the_notes_example(cli, ffn):
    assert "0.0336×1 + 0.1130×1 − 0.3063×1 + 0.4771×1 + 0.3793 = 0.6967" in cli("explain", ffn, "dense1", "0,0,0").out
    assert cli("explain", ffn, "dense1", "-1,0,-1").out == cli("explain", ffn, "dense1", "1,0,3").out != ""
    data = json.loads(cli("explain", ffn, "dense1", "0,0,0", "--format", "json").out)
    assert data["value"] == pytest.approx(0.6967) == data["recomputed"]
    assert data["sources"][0] == {"step": "dense1:weight", "index": [0, None]}


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_what_it_prints(cli, snapshot, lang):
    def lesson(ids, table):
        x = torch.nn.functional.layer_norm(torch.nn.functional.embedding(ids, table), (10,))
        scores = (x @ x.mT).masked_fill(ids[:, None] == 0, -torch.inf)
        weights = scores.softmax(-1)
        return torch.linalg.inv(weights + torch.eye(3))

    table = torch.arange(30.0).view(3, 10) ** 2 % 7
    trace = traced(lesson, torch.tensor([[2, 1, 0]]), table, labels={"ids": [["[red]a", "猫", "<pad>"]]})
    for step in trace.nodes:
        step.source = None  # so that an edit to this file does not move the lines
    trace.save("t.trace")
    cells = {":ids": "0,0", ":embedding": "0,1,2", ":x": "0,1,2", ":scores": "0,0,2", ":weights": "0,0,2", "": "0,0,0"}
    results = [cli("explain", "t.trace", name, index, "--lang", lang) for name, index in cells.items()]
    assert {result.code for result in results} == {0}
    assert "\n\n".join(result.out for result in results) == snapshot


def test_the_suggested_commands_walk_back_to_the_first_layer(cli, ffn):
    command, seen = ["explain", ffn, "", "1,2,7"], []
    while command:
        result = cli(*command)
        seen.append(command[2])
        last = result.out.splitlines()[-1]
        command = shlex.split(last)[1:] if last.startswith("  trace ") else None
    assert seen == ["", "relu:relu", "dense1:linear"]


def test_json_is_strict_and_a_difference_exits_1(cli):
    trace = traced(lambda x: (x / 0, (x * 2).sum()), torch.ones(1))
    trace[":sum"].stored = Value.of(np.float32(3))
    trace.save("t.trace")
    data = json.loads(cli("explain", "t.trace", ":div", "0", "--format", "json").out)
    assert (data["value"], data["recomputed"], data["status"]) == ("inf", "inf", "agrees")
    result = cli("explain", "t.trace", ":sum")
    assert result.code == 1
    assert "Recomputed 2, but the trace holds 3" in result.out


@pytest.mark.parametrize(
    ("step", "index", "message"),
    [
        ("dens1", "0,0,0", "Did you mean 'dense1'"),
        ("dense1", "0,0", "the index has 2 numbers. Give 3, as in 0,0,0"),
        ("dense1", "0,3,0", "Count from 0 to 2"),
        ("dense1", "0,a,0", "'a' is not a whole number"),
        ("dense1", "0,0," + "9" * 5000, "is not a whole number"),
        ("dense1", "0,0,head=1", "no further axis 'head'"),
    ],
    ids=range(6),
)
def test_bad_input(cli, ffn, step, index, message):
    result = cli("explain", ffn, step, index)
    assert (result.code, result.out) == (2, "")
    assert message in result.err


def test_it_needs_no_torch(ffn):
    script = "import sys; sys.modules['torch'] = None; from tracer.cli import main; main(sys.argv[1:])"
    done = subprocess.run([sys.executable, "-c", script, "explain", ffn, "", "0,0,-1"], capture_output=True, check=True)
    assert b"0.535" in done.stdout
