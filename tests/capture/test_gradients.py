import pytest
import torch
from capture.helpers import Lambda, same
from torch import nn

import tracer


def test_each_steps_gradient_is_autograds():
    kept = {}

    def forward(self, x):
        hidden = self.layer(x)
        left, right = hidden.chunk(2, dim=-1)
        product = left * right.tanh()
        kept.update(layer=hidden, left=left, right=right, product=product)
        return product.relu_() if self.training else product

    model, x = Lambda(forward, layer=nn.Linear(3, 4)).eval(), torch.randn(2, 3)
    expected = torch.autograd.grad(model(x).square().sum(), list(kept.values()))
    with tracer.record(model) as trace:
        model(x).square().sum().backward()
    for name, grad in zip(("layer", ":left", ":right", ":product"), expected, strict=True):
        same(trace[name].grad, grad)
    same(trace["layer:weight"].grad, model.layer.weight.grad)
    assert trace["layer:bias.grad"].phase == "backward"
    assert trace[":args"].grad is None


def test_an_in_place_step_has_a_gradient_before_and_after():
    model, x = nn.Sequential(nn.Linear(2, 6), nn.ReLU(inplace=True)), torch.randn(2)
    with tracer.record(model) as trace:
        model(x).sum().backward()
    same(trace["1"].grad, torch.ones(6))
    same(trace["0"].grad, (model[0](x) > 0).float())


@pytest.mark.parametrize("make", [torch.optim.SGD, torch.optim.Adam, lambda p, lr: torch.optim.Adam(p, lr, fused=True)])
def test_weights_before_and_after_an_update(make):
    model = nn.Linear(128, 128)
    optimizer, before = make(model.parameters(), lr=0.1), model.weight.detach().clone()
    with tracer.record(model) as trace:
        model(torch.ones(128)).sum().backward()
        optimizer.step()
    same(trace[":weight"].value, before)
    same(trace[":weight#2"].value, model.weight)
    assert [step.name for step in trace.steps if step.phase == "update"] == [":weight#2", ":bias#2"]


def test_the_memory_kept_for_backward():
    model = nn.Sequential(nn.Linear(10, 20), nn.Tanh())
    with tracer.record(model) as trace:
        model(torch.ones(5, 10)).sum().backward()
    assert trace.meta["saved_for_backward"] == [4 * (5 * 10 + 5 * 20)]  # the input, and the output of tanh
