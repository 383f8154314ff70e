"""Every step has one stable name, its source line and its place in the graph."""

import sys
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch
from capture.helpers import Lambda, same
from torch import nn

import tracer
from tracer.graph import ancestors
from tracer.models import Transformer


def names(trace):
    return [step.name for step in trace.steps]


def test_steps_are_named_after_their_variables():
    model = Transformer(11, 8, 2, 16, 1).eval()
    trace = tracer.trace(model, torch.randint(11, (2, 5)), torch.randint(11, (2, 4)), torch.tensor([5, 2]))
    assert len(set(names(trace))) == len(trace.steps)
    weights = trace["encoder.blks.block0.attention.attention:weights"]
    assert (weights.op, weights.shape, weights.dtype) == ("softmax", (2, 2, 5, 5), "float32")
    assert weights.module == "encoder.blks.block0.attention.attention"
    assert weights.source.file.endswith("attention.py")
    assert weights.source.text == "weights = masked_scores.softmax(dim=-1)"
    assert [trace[name].op for name in (":src", "encoder:scaled_emb", "encoder")] == ["input", "mul", "module"]
    same(trace[""].value, trace.output)
    same(trace["decoder.dense:weight"].value, model.decoder.dense.weight)
    with pytest.raises(KeyError, match=r"Did you mean 'encoder\.blks\.block0\.ffn'"):
        trace["encoder.blks.block0.fnn"]


def test_editing_one_module_renames_nothing_in_another():
    def model(first):
        return nn.Sequential(Lambda(first), Lambda(lambda self, x: x * 2 * 3))

    plain = tracer.trace(model(lambda self, x: x * 2), torch.ones(2))
    edited = tracer.trace(model(lambda self, x: x * 2 * 1 * 1), torch.ones(2))
    assert [name for name in names(edited) if name[:1] != "0"] == [name for name in names(plain) if name[:1] != "0"]
    assert "1:mul#2" in plain


def test_a_module_called_twice():
    model = Lambda(lambda self, x: self.layer(self.layer(x)), layer=nn.Linear(2, 2))
    x = torch.randn(2)
    trace = tracer.trace(model, x)
    same(trace["layer"].value, model.layer(x))
    same(trace["layer#2"].value, trace.output)
    assert trace["layer#2:input"].origin is trace["layer"].origin
    assert trace["layer#1"] is trace["layer"]


def test_a_module_under_two_parents_takes_its_callers_path():
    shared = nn.Linear(2, 2)
    trace = tracer.trace(nn.Sequential(nn.Sequential(shared), nn.Sequential(shared)), torch.randn(2))
    assert [step.name for step in trace.steps if step.op == "linear"] == ["0.0:linear", "1.0:linear"]
    assert trace["1.0:weight"] is trace["0.0:weight"]


def test_tied_weights_and_a_parameter_on_a_container():
    layers = nn.ModuleList([nn.Embedding(5, 3), nn.Linear(3, 5, bias=False)])
    layers[1].weight = layers[0].weight
    layers.gain = nn.Parameter(torch.randn(3))
    model = Lambda(lambda self, x: self.layers[1](self.layers[0](x) * self.layers.gain), layers=layers)
    trace = tracer.trace(model, torch.tensor([1, 2]))
    assert [step.name for step in trace.parameters] == ["layers.0:weight", "layers:gain"]
    assert trace["layers.0:weight"] in trace["layers.1:linear"].sources
    assert trace["layers:gain"] in trace[":mul"].sources


def test_a_forward_called_directly():
    inner = Lambda(lambda self, x: x.tanh())
    model = Lambda(lambda self, x: self.inner.forward(self.layer.forward(x)) + 1, layer=nn.Linear(2, 2), inner=inner)
    x = torch.randn(2)
    trace = tracer.trace(model, x)
    same(trace["layer"].value, model.layer(x))
    assert [step.name for step in trace.steps if step.role == "op"] == ["layer:linear", "inner:tanh", ":add"]


def test_keywords_tuples_dicts_dataclasses_and_none():
    @dataclass
    class Result:
        total: torch.Tensor
        nothing: None
        parts: dict

    class Model(nn.Module):
        def forward(self, pair, *, scale, option=None):
            low, high = pair[0].chunk(2)
            return Result(low * scale + high, None, {"second": (pair[1], None)})

    trace = tracer.trace(Model(), (torch.arange(4.0), torch.ones(1)), scale=torch.tensor(2.0), option=None)
    assert names(trace)[:5] == [":pair[0]", ":pair[1]", ":scale", ":low", ":high"]
    same(trace["[total]"].value, [2.0, 5.0])
    same(trace["[parts][second][0]"].value, [1.0])
    assert isinstance(trace.output, Result)
    assert trace.calls[0].arguments["option"] is None


def test_a_keyword_may_be_called_model():
    assert tracer.trace(Lambda(lambda self, model: model + 1), model=torch.zeros(1)).output == 1


def test_code_without_a_source_file_falls_back_on_operations():
    scope = {"nn": nn}
    exec("class Net(nn.Module):\n    def forward(self, x):\n        y = x.exp()\n        return y + 1", scope)
    trace = tracer.trace(scope["Net"](), torch.ones(1))
    assert names(trace) == [":x", ":exp", ":add", ""]
    assert trace[":exp"].source.line == 3


def test_notebook_cells_give_names(tmp_path, monkeypatch):
    from IPython.core.interactiveshell import InteractiveShell

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # the shell replaces it
    shell = InteractiveShell()
    shell.run_cell(
        "import torch\nclass Net(torch.nn.Module):\n    def forward(self, x):\n        y = x.exp()\n        return y"
    )
    assert ":y" in tracer.trace(shell.user_ns["Net"](), torch.ones(1))


def test_several_calls_in_one_recording():
    model = nn.Sequential(nn.Linear(2, 2))
    with tracer.record(model) as trace:
        doubled = model(torch.ones(2)) * 2
        model(doubled)
    assert [trace[name].top_call for name in ("0", "0#2", "#2")] == [1, 2, 2]
    assert trace["0"].origin in ancestors([trace["0#2"]])


def test_eval_dropout_does_not_draw_the_residual_path_through_itself():
    def forward(self, x):
        return self.branch(x) + x

    trace = tracer.trace(Lambda(forward, branch=nn.Sequential(nn.Dropout(), nn.Tanh())).eval(), torch.ones(2))
    assert trace[":args"] in trace[":add"].sources


def test_a_layer_built_inside_forward_has_the_users_line():
    def forward(self, scores):
        weights = nn.Softmax(dim=-1)(scores)
        return weights

    assert tracer.trace(Lambda(forward), torch.ones(2))[":weights"].source.text.startswith("weights = nn.Softmax")


def test_objects_of_the_users_own_and_containers_that_hold_themselves():
    looped = {"batch": SimpleNamespace(x=torch.ones(2))}
    looped |= dict.fromkeys("abcdefghij", looped)
    trace = tracer.trace(Lambda(lambda self, given: SimpleNamespace(y=given["batch"].x + 1)), given=looped)
    assert names(trace) == [":given[batch][x]", ":add", "[y]"]
