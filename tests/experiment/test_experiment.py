"""An experiment runs any callable, and leaves all that it can reach as it was."""

import copy
import random
from functools import partial

import numpy as np
import pytest
import torch
from capture.helpers import Lambda, same
from torch import nn

import tracer
from tracer.experiment import Experiment

CALLS = 0
SEEN = []


class Trainer:
    def __init__(self):
        self.net = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout()).eval()
        self.optimizer = torch.optim.Adam(self.net.parameters())
        self.schedule = torch.optim.lr_scheduler.StepLR(self.optimizer, 1)
        self.dice, self.losses, self.counts = torch.Generator().manual_seed(3), [], np.zeros(2)

    def step(self, batch):
        global CALLS
        CALLS += 1
        self.net.train()
        self.optimizer.zero_grad()
        loss = self.net(batch["x"].add_(torch.rand(1, generator=self.dice) + random.random())).square().mean()
        loss.backward()
        self.optimizer.step()
        self.schedule.step()
        self.losses.append(loss.item())
        self.counts += 1
        SEEN.append(loss)
        return loss

    def state(self):
        grads = [parameter.grad for parameter in self.net.parameters()]
        tensors = [self.net.state_dict(), self.optimizer.state_dict()["state"], grads, self.dice.get_state()]
        plain = [self.optimizer.param_groups[0]["lr"], self.losses, [*self.counts], self.net.training, CALLS, len(SEEN)]
        return copy.deepcopy(([*tensors, torch.get_rng_state()], [*plain, random.getstate()]))


@pytest.mark.parametrize("warm", [False, True])
def test_a_training_step_leaves_nothing_behind_and_repeats_itself(warm):
    trainer, batch = Trainer(), {"x": torch.randn(4, 3)}
    if warm:
        trainer.step(batch)
        trainer.net.eval()
    before, x = trainer.state(), batch["x"].clone()
    experiment = Experiment.of(trainer.step, (batch,), {})
    first, second, other = experiment.run(), experiment.run(), experiment.run(reseed=1)
    assert first["net.0:weight#2"].phase == "update"
    assert first[""].value == second[""].value != other[""].value
    after = trainer.state()
    torch.testing.assert_close(after[0], before[0], rtol=0, atol=0)
    assert after[1] == before[1]
    assert torch.equal(batch["x"], x)


def test_every_kind_of_parameter_gets_its_argument():
    def f(a, /, b, *rest, c, **more):
        return a + 10 * b + 100 * rest[0] + 1000 * c + 10000 * more["d"]

    a, b, r, c, d = torch.arange(1, 6)
    experiment = Experiment.of(f, (a, b, r), {"c": c, "d": d})
    trace = experiment.run()
    assert trace[""].value == 54321
    assert list(trace.calls[0].arguments) == list(experiment.inputs)


def test_a_function_is_traced_with_the_modules_and_weights_that_it_reaches():
    layer, scale, mask = nn.Linear(3, 2), torch.ones(2, requires_grad=True), torch.tensor([1.0, 0.0])

    def project(x):
        return layer(x)

    def head(x, bias):
        hidden = project(x) * scale
        return hidden * mask + bias

    x = torch.randn(4, 3)
    trace = tracer.trace(partial(head, bias=1), x)
    same(trace[""].value, head(x, 1))
    assert [step.name for step in trace.parameters] == ["layer:weight", "layer:bias", ":scale"]
    assert (trace[":x"].role, trace[":mask"].role, trace[":hidden"].op) == ("input", "buffer", "mul")
    assert trace[""].source.file == __file__
    assert not trace.notices


def test_a_method_and_a_function_of_torchs_are_traced():
    model, x = Lambda(lambda self, x: self.layer(x), layer=nn.Linear(3, 2)), torch.randn(4, 3)
    same(tracer.trace(model.forward, x)["model.layer"].value, model(x))
    same(tracer.trace(torch.softmax, x, 1)[":softmax"].value, x.softmax(1))
    same(tracer.trace(lambda net, x: net(x), model, x)["net.layer"].value, model(x))


@pytest.mark.parametrize(("f", "words"), [(3, "this is of type int"), (nn.Linear, "Call it to build a model")])
def test_what_cannot_be_called_is_refused(f, words):
    with pytest.raises(tracer.BadInput, match=words):
        tracer.trace(f, torch.ones(1))


def test_a_hook_gets_its_argument_by_position_and_a_lazy_module_keeps_its_mode():
    model, seen = nn.LazyLinear(2), []
    model.register_forward_pre_hook(lambda module, args: seen.append(len(args)))
    assert not Experiment.of(model, (torch.ones(3),), {}).run(train=False).failure
    assert (seen, model.training) == ([1], True)
