"""Tracing changes nothing, and leaves nothing behind."""

import copy
import gc
import io
import pickle
import threading
import weakref

import pytest
import torch
from capture.helpers import Lambda, hooks, same
from torch import nn
from torch.utils.checkpoint import checkpoint

import tracer
from tracer.core.values import Block
from tracer.models import Transformer

IDS = torch.arange(10).reshape(2, 5)
MODELS = {
    "built-in": (lambda: Transformer(11, 8, 2, 16, 2, dropout=0.3), (IDS, IDS, torch.tensor([5, 2]))),
    "torch.nn": (lambda: nn.Transformer(8, 2, 1, 1, 16, 0.3, batch_first=True), tuple(torch.randn(2, 2, 5, 8))),
    "convolution": (
        lambda: nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.ReLU(True), nn.Dropout(), nn.LazyLinear(2)),
        (torch.randn(3, 2, 6),),
    ),
    "recurrent": (
        lambda: Lambda(lambda self, x: self.rnn(x)[0], rnn=nn.LSTM(3, 4, 2, dropout=0.5)),
        (torch.randn(5, 2, 3),),
    ),
}


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("kind", MODELS)
def test_all_ends_as_after_an_untraced_call(kind, training):
    build, inputs = MODELS[kind]
    ends = []
    for call in (lambda model: model(*inputs), lambda model: tracer.trace(model, *inputs).output):
        torch.manual_seed(1)
        model = build().train(training)
        output = call(model)
        output.square().sum().backward()
        modes = [torch.tensor(module.training) for module in model.modules()]
        ends.append(
            [output, *model.state_dict().values(), *(p.grad for p in model.parameters()), torch.get_rng_state(), *modes]
        )
    assert all(torch.equal(*pair) for pair in zip(*ends, strict=True))


def test_reading_a_trace_leaves_the_random_state():
    trace = tracer.trace(nn.MultiheadAttention(4, 2, 0.5), *torch.randn(3, 5, 1, 4), need_weights=False)
    state = torch.get_rng_state()
    assert trace.steps
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("error", [None, ValueError("no"), KeyboardInterrupt()])
def test_the_users_hooks_survive_and_ours_go(error):
    def forward(self, x):
        y = self.layer(x)
        if error:
            raise error
        return y

    model = nn.Sequential(Lambda(forward, layer=nn.Identity()))
    model[0].layer.register_forward_pre_hook(lambda module, args: (args[0] + 1,))
    model[0].layer.register_forward_hook(lambda module, args, output: output * 10)
    before, raised = hooks(model), None
    try:
        with tracer.record(model) as trace:
            model(torch.ones(1))
    except BaseException as caught:
        raised = caught
    assert raised is error
    assert hooks(model) == before
    assert not torch.overrides._get_current_function_mode_stack()
    same(trace["0.layer"].value, [20.0])
    assert (trace.failure and trace.failure.type) == (error and type(error).__name__)


def test_another_threads_work_is_not_recorded():
    model = nn.Sequential(nn.Linear(2, 2))
    with tracer.record(model) as trace:
        thread = threading.Thread(target=lambda: model(torch.ones(7, 2)))
        thread.start()
        thread.join()
        model(torch.ones(3, 2))
    assert {step.shape for step in trace.steps} == {(3, 2)}


def test_a_recording_inside_another():
    model = nn.Sequential(nn.Linear(2, 2), nn.Tanh())
    x = torch.ones(2)
    with tracer.record(model) as outer:
        inner = tracer.trace(model, x)
    for trace in (outer, inner):
        assert [step.op for step in trace.steps if step.role == "op"] == ["linear", "tanh"]


def test_the_model_can_be_copied_and_pickled_and_is_let_go():
    model = nn.Sequential(nn.Linear(128, 128))
    trace = tracer.trace(model, torch.ones(128))
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(twin(torch.ones(128)), trace.output)
    assert trace.steps
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


def test_a_model_that_is_saved_during_a_recording_is_saved_as_it_is_outside_one():
    def saved():
        torch.save(model, file := io.BytesIO())
        return torch.load(io.BytesIO(file.getvalue()), weights_only=False)

    model = nn.Sequential(nn.Linear(2, 2), nn.GRU(2, 2))
    with tracer.record(model):
        model(torch.ones(1, 2))
        twins = [saved(), copy.deepcopy(model)]
    assert [hooks(twin) for twin in twins] == [hooks(saved())] * 2
    assert "__reduce_ex__" not in vars(nn.Module)


@pytest.mark.parametrize("read", [False, True])
def test_a_dropped_trace_frees_its_values_at_once(read):
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
    gc.collect()
    gc.disable()
    try:
        trace = tracer.trace(model, torch.ones(2, 4))
        kept = trace["1"] if read else None
        del trace
        assert kept is None or kept.value.shape == (2, 4)
        del kept
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect()
        assert not [item for item in gc.garbage if isinstance(item, Block)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.enable()


def test_a_forward_that_takes_gradients():
    def forward(self, x):
        energy = self.layer(x).square().sum()
        (force,) = torch.autograd.grad(energy, x, create_graph=True)
        return force

    model, x = Lambda(forward, layer=nn.Linear(3, 3)), torch.randn(3, requires_grad=True)
    trace = tracer.trace(model, x)
    same(trace[":force"].value, model(x))
    assert x.grad is None


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_is_recorded_once_with_autograds_gradients(reentrant):
    inner = nn.Sequential(nn.Linear(3, 3), nn.Dropout(), nn.Tanh())
    model = Lambda(lambda self, x: checkpoint(self.inner, x, use_reentrant=reentrant), inner=inner)
    x = torch.randn(4, 3, requires_grad=True)
    torch.manual_seed(1)
    model(x).sum().backward()
    expected = inner[0].weight.grad
    model.zero_grad()
    torch.manual_seed(1)
    with tracer.record(model) as trace:
        model(x).sum().backward()
    assert sum(step.op == "linear" for step in trace.steps) == 1
    assert torch.equal(inner[0].weight.grad, expected)
    same(trace["inner.0:weight"].grad, expected)
