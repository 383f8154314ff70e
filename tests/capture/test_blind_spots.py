"""What cannot be seen still runs, and the trace says what is missing."""

import pytest
import torch
from capture.helpers import Lambda, same
from torch import nn

import tracer

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning", "ignore::FutureWarning")
torchscript = pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")


def codes(trace):
    return [notice.code for notice in trace.notices]


@torchscript
@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("traced", [False, True])
def test_a_scripted_module(traced, whole):
    inner = nn.Sequential(nn.Linear(2, 2), nn.Tanh())
    inner = torch.jit.trace(inner, torch.ones(2)) if traced else torch.jit.script(inner)
    model, x = inner if whole else nn.Sequential(inner, nn.ReLU()), torch.randn(2)
    trace = tracer.trace(model, x)
    assert codes(trace) == ["scripted"]
    same(trace["" if whole else "0"].value, inner(x))


def test_a_compiled_module():
    model, x = nn.Sequential(torch.compile(nn.Linear(2, 2), backend="eager")), torch.randn(2)
    trace = tracer.trace(model, x)
    assert codes(trace) == ["compiled"]
    same(trace[""].value, model(x))


UNSEEN = {
    "vmap": lambda self, x: torch.vmap(self.layer)(x),
    "sparse": lambda self, x: torch.sparse.mm(x.to_sparse(), self.layer.weight),
    "nested": lambda self, x: self.layer(torch.nested.nested_tensor([x, x[:1]])).to_padded_tensor(0),
    "vmap functionalize": lambda self, x: torch.func.functionalize(lambda y: self.layer(y).add_(1))(x),
    "sparse rows": lambda self, x: x.to_sparse_csr().to_dense(),
    "exotic": lambda self, x: x.view(torch.bits16).view(torch.float32),
    "meta": lambda self, x: x + x.to("meta").numel(),
}


@pytest.mark.parametrize("kind", UNSEEN)
def test_values_that_cannot_be_read(kind, tmp_path):
    code = kind.partition(" ")[0]
    model, x = Lambda(UNSEEN[kind], layer=nn.Linear(2, 2)), torch.randn(3, 2)
    tracer.trace(model, x).save(tmp_path / "a.trace")
    trace = tracer.load(tmp_path / "a.trace")
    assert set(codes(trace)) == {code}
    assert any(step.missing == code and step.value is None for step in trace.steps)
    same(trace[""].value, model(x))


def test_a_function_transform_over_the_models_weights(tmp_path):
    model = Lambda(lambda self, x: torch.func.grad(lambda y: self.layer(y).sum())(x), layer=nn.Linear(2, 2))
    tracer.trace(model, torch.ones(2)).save(tmp_path / "a.trace")
    same(tracer.load(tmp_path / "a.trace")["layer:weight"].value, model.layer.weight)


@torchscript
def test_a_scripted_function():
    @torch.jit.script
    def twice(x):
        return x * 2

    class Model(nn.Module):
        def forward(self, x):
            return twice(x) + 1

    assert codes(tracer.trace(Model(), torch.ones(2))) == ["scripted-function"]


def test_layers_in_a_plain_list():
    model = Lambda(lambda self, x: self.layers[0](x), layers=[nn.Linear(2, 2)])
    assert codes(tracer.trace(model, torch.ones(2))) == ["unregistered"]
