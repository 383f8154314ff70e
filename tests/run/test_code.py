"""A user's own Python file."""

import sys
from pathlib import Path

import pytest
from scenario_files import in_empty_folder, load, refusal, run, write  # noqa: F401

from tracer.run.execute import execute_all
from tracer.run.prepare import prepare

SCENARIO = "model: {class: models.py:Net}\ninputs: {x: [1.0]}\n"


def model(top="", init="pass", forward="return x", arguments=""):
    return f"""{top}
import torch
class Net(torch.nn.Module):
    def __init__(self, {arguments}):
        super().__init__()
        {init}
    def forward(self, x):
        {forward}
"""


@pytest.mark.parametrize(
    ("top", "forward"),
    [
        ("from parts import FACTOR", "return x * FACTOR"),
        ("from .parts import FACTOR", "return x * FACTOR"),
        ("from deep.more import FACTOR", "return x * FACTOR"),
        ("", "import parts; return x * parts.FACTOR"),
    ],
)
def test_files_of_the_same_names_stay_apart(top, forward):
    path = list(sys.path)
    scenarios = []
    for factor in (2, 3):
        write(f"{factor}/models.py", model(top, forward=forward))
        write(f"{factor}/parts.py", f"FACTOR = {factor}")
        write(f"{factor}/deep/more.py", f"FACTOR = {factor}")
        scenarios += load(SCENARIO, name=f"{factor}/s.yaml")
    assert [trace.output.item() for trace in execute_all(scenarios)] == [2, 3]
    assert sys.path == path
    assert not {"parts", "deep"} & sys.modules.keys()
    assert not list(Path().rglob("__pycache__"))


def test_an_edit_is_seen_at_once():
    for factor in (2, 3):
        write("models.py", model(forward=f"y = x * {factor}; return y"))
        trace = run(SCENARIO)
        assert trace.output.item() == factor
        assert f"x * {factor}" in trace[":y"].source.text


@pytest.mark.parametrize("annotation", ["", ": Config"])
def test_a_configuration_object(annotation):
    top = "from __future__ import annotations\nimport dataclasses\n@dataclasses.dataclass\nclass Config: width: int"
    write(
        "models.py", model(top, "self.a = torch.nn.Linear(1, config.width)", "return self.a(x)", f"config{annotation}")
    )
    assert run(SCENARIO, "model.args.config.width=3")[""].shape == (3,)
    assert "width" in refusal(run, SCENARIO, "model.args.config.widht=3")


def test_prints_go_to_standard_error(capsys):
    write(
        "models.py",
        model("print('a'); import argparse; argparse.ArgumentParser().parse_args()", "print('b')", "print('c')"),
    )
    run(SCENARIO)
    assert capsys.readouterr() == ("", "a\nb\nc\n")


def test_python_and_numpy_are_seeded_too():
    write("models.py", model("import random, numpy", "self.a = random.random() + numpy.random.rand()"))
    first, second, other = (prepare(*load(SCENARIO, f"seed={seed}")).model.a for seed in (0, 0, 1))
    assert first == second != other


@pytest.mark.parametrize(
    ("source", "key", "words"),
    [
        (model("def f(:"), "model.class", "models.py:1 has a syntax error"),
        (model("import sys; sys.exit(0)"), "model.class", "models.py:1 ends the program"),
        (model("import absent"), "model.class", "models.py:1 raised ModuleNotFoundError"),
        (model("x = '\0'"), "model.class", "null bytes"),
        (model(init="self.a = 1 / 0"), "model.args", "models.py:6 raised ZeroDivisionError"),
        (model(init="raise SystemExit"), "model.args", "models.py:6 ends the program"),
        (model().replace("Net", "Nett"), "model.class", "Did you mean 'Nett'?"),
        (model().replace("super().__init__()", "pass"), "model.class", "super().__init__()"),
        (model().replace("forward", "foward"), "model.class", "no `forward`"),
    ],
    ids=range(9),
)
def test_a_broken_file_gives_its_line(source, key, words):
    write("models.py", source)
    message = refusal(run, SCENARIO)
    assert message.startswith(f"s.yaml:1: {key}: ")
    assert words in message


@pytest.mark.parametrize("name", ["models.py:mkdir", "models.py:Plain", "models.py:instance", "os:mkdir"])
def test_only_a_module_class_or_the_files_own_function_is_ever_called(name):
    write(
        "models.py",
        model("import os\nfrom os import makedirs as mkdir\nclass Plain:\n    def __init__(self, path): os.mkdir(path)")
        + "instance = Net()",
    )
    assert "not a subclass of torch.nn.Module" in refusal(run, SCENARIO, f"model.class={name}", "model.args.path=ran")
    assert not Path("ran").exists()


@pytest.mark.parametrize(("line", "kind"), [("return y @ torch.ones(3, 3)", "RuntimeError"), ("exit(0)", "SystemExit")])
def test_a_model_that_raises_gives_the_trace_so_far(line, kind):
    write("models.py", model("from sys import exit", forward=f"y = x + 1; {line}"))
    trace = run(SCENARIO + "expect: {value: 1}")
    assert (trace.failure.type, trace[":y"].value.item(), trace.meta["expectations"]) == (kind, 2, [])


def test_a_bad_token_for_a_users_model_gives_both_the_trace_and_the_key():
    write("models.py", model(init="self.table = torch.nn.Embedding(5, 2)", forward="return self.table(x.t())"))
    assert "s.yaml:2: inputs.x: the token id 7" in run(SCENARIO.replace("[1.0]", "[[7]]")).failure.message


def test_a_token_that_the_model_made_is_not_blamed_on_the_input():
    write("models.py", model(init="self.table = torch.nn.Embedding(5, 2)", forward="return self.table(x + 9)"))
    assert "s.yaml" not in run(SCENARIO.replace("[1.0]", "[[1]]")).failure.message
