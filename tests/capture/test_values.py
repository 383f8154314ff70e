"""Every step shows the value that it had at the time, whatever is written afterwards."""

import numpy as np
import pytest
import torch
from capture.helpers import Lambda, same
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.autograd import forward_ad

import tracer
from tracer.capture import snapshots
from tracer.graph import ancestors

WRITES = {
    "method": lambda y: y.add_(1),
    "operator": lambda y: y.__imul__(3),
    "row": lambda y: y[1].add_(1),
    "slice": lambda y: y.__setitem__((slice(None), 0), 7),
    "transposed": lambda y: y.T[0].zero_(),
    "data": lambda y: y.data.mul_(2),
    "rebound data": lambda y: setattr(y, "data", torch.full_like(y, 5)),
    "detached": lambda y: y.detach().fill_(4),
    "out": lambda y: torch.add(y, 1, out=y),
    "inplace flag": lambda y: nn.functional.relu(y, inplace=True),
    "positional inplace flag": lambda y: nn.functional.leaky_relu(y.data, 0.5, True),
    "foreach": lambda y: torch._foreach_add_([y], 1),
    "init": lambda y: nn.init.constant_(y, 9),
    "numpy": lambda y: y.detach().numpy().__iadd__(1),
    "storage": lambda y: y.untyped_storage().fill_(0),
    "aten": lambda y: torch.ops.aten.add_.Tensor(y, torch.ones(())),
    "transpose_": lambda y: y.t_(),
}


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_changes_later_steps_only(write, context):
    def forward(self, x):
        y = x - 2
        view = y[:]
        write(y)
        after = y + 0
        return after, view + 0

    x = torch.arange(6.0).reshape(2, 3)
    with context():
        trace = tracer.trace(Lambda(forward), x)
    same(trace[":y"].value, x - 2)
    same(trace[":view"].value, x - 2)
    for step, real in zip((trace["[0]"], trace["[1]"]), trace.output, strict=True):
        same(step.value, real)
        same(step.origin.args[0].value, real)


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_to_a_large_weight_leaves_the_recorded_one(write):
    model = nn.Linear(128, 128)
    before = model.weight.detach().clone()
    with tracer.record(model) as trace, torch.no_grad():
        model(torch.ones(128))
        write(model.weight)
        model(torch.ones(128))
    same(trace[":linear"].args[1].value, before)
    same(trace["#2:linear"].args[1].value, model.weight)
    after = model.weight.detach().clone()
    with torch.no_grad():
        write(model.weight)
    same(trace["#2:linear"].args[1].value, after)


def test_memory_that_numpy_holds_is_never_shared():
    model = nn.Linear(128, 128)
    weights = model.weight.detach().numpy()
    before = weights.copy()
    trace = tracer.trace(model, torch.ones(128))
    weights += 1
    np.testing.assert_array_equal(trace[":weight"].value, before)
    np.testing.assert_array_equal(model.weight.detach(), before + 1)


RESIZES = {
    "resize_": lambda tensor: tensor.resize_(300, 128).fill_(1),
    "out=": lambda tensor: torch.ones(300, 128, out=tensor.resize_(0)),
    "storage": lambda tensor: tensor.set_(tensor.untyped_storage().resize_(300 * 128 * 4), 0, (300, 128)).fill_(1),
}


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("way", RESIZES)
@pytest.mark.parametrize("name", ["", ":weight", ":input"])
def test_any_tensor_can_be_resized_during_and_after_a_recording(name, way, late):
    model, x = nn.Linear(128, 128).requires_grad_(False), torch.randn(128, 128)
    with tracer.record(model) as trace:
        tensor = {"": model(x), ":weight": model.weight, ":input": x}[name]
        before = torch.tensor(tensor.tolist())
        grown = None if late else RESIZES[way](tensor)
    assert (RESIZES[way](tensor) if late else grown).sum() == 300 * 128
    same(trace[name].value, before)


@given(
    st.lists(st.tuples(st.sampled_from(["view", "write", "read"]), st.integers(0, 99), st.integers(0, 4)), max_size=12)
)
def test_any_mix_of_views_and_writes(program):
    views = [
        lambda t: t[..., :2],
        lambda t: t.transpose(0, -1),
        lambda t: t.contiguous(),
        lambda t: t.data,
        torch.detach,
    ]

    def forward(self, x):
        live, reads = [x * 1], []
        for action, which, how in program:
            chosen = live[which % len(live)]
            if action == "view":
                live.append(views[how](chosen))
            elif action == "write":
                chosen[0].add_(how + 1)
            else:
                reads.append(chosen.neg())
        return reads

    trace = tracer.trace(Lambda(forward), torch.arange(9.0).reshape(3, 3))
    for step, real in zip([step for step in trace.steps if step.op == "neg"], trace.output, strict=True):
        same(step.value, real)
        same(step.args[0].value, -real)


def test_a_write_through_a_view_is_in_the_graph():
    def forward(self, x, z):
        y = x * 1
        y[1].add_(z)
        return y.sum()

    trace = tracer.trace(Lambda(forward), torch.zeros(2, 2), torch.ones(2))
    assert trace[":args[1]"] in ancestors([trace[""]])


@pytest.mark.parametrize(
    "tensor",
    [
        torch.tensor(1.5),
        torch.empty(0, 3),
        torch.tensor([True, False]),
        torch.tensor([2**62, -1]),
        torch.tensor([200], dtype=torch.uint8),
        torch.tensor([1 + 2j, -1j]).conj(),
        torch.tensor([0.1, float("inf")], dtype=torch.float16),
        torch.tensor([0.1, float("nan")], dtype=torch.bfloat16),
        torch.arange(3.0).expand(2, 3),
        torch.arange(12.0).reshape(3, 4)[::2, 1:].T,
    ],
    ids=lambda tensor: f"{tensor.dtype}{list(tensor.shape)}",
)
@pytest.mark.parametrize("huge", [False, True])
def test_any_kind_of_tensor_is_kept_and_saved(tensor, huge, tmp_path, monkeypatch):
    if huge:
        monkeypatch.setattr(snapshots, "HUGE_BYTES", 1)
    trace = tracer.trace(Lambda(lambda self, x: x.clone()), tensor)
    trace.save(tmp_path / "a.trace")
    for step in (*trace.steps, *tracer.load(tmp_path / "a.trace").steps):
        assert f"torch.{step.dtype}" == str(tensor.dtype)
        same(step.value, tensor)
        assert step.summary is not None


@pytest.mark.parametrize("values", ["all", "summary"])
def test_autograds_stand_in_for_zeros_reads_as_zeros(values):
    model = Lambda(lambda self, x: x + torch._efficientzerotensor(x.shape))
    with tracer.record(model, values=values) as trace:
        model(torch.full((64, 64), 7.0))
    assert trace[":_efficientzerotensor"].summary.zeros == 64 * 64


def test_a_negated_view_of_recorded_memory():
    def forward(self, x):
        z = x * 1j
        pairs = torch.view_as_real(z)
        negated = z.conj().imag
        return pairs, negated

    same(tracer.trace(Lambda(forward), torch.ones(3))[":negated"].value, [-1.0] * 3)


def test_forward_mode_derivatives():
    layer, x = nn.Linear(64, 64), torch.randn(64, 64)
    with forward_ad.dual_level():
        trace = tracer.trace(layer, forward_ad.make_dual(x, torch.ones_like(x)))
        tangent = forward_ad.unpack_dual(trace.output).tangent
    same(trace[""].value, layer(x))
    torch.testing.assert_close(tangent, torch.ones_like(x) @ layer.weight.T)


def test_rebound_data_does_not_come_from_earlier_writes():
    def forward(self, x):
        y = x * 1
        y[0].add_(1)
        y.neg()
        y.data = x * 5
        return y.abs()

    trace = tracer.trace(Lambda(forward), torch.ones(2, 2))
    assert [source.op for source in trace[":abs"].args[0].sources] == ["update"]


def test_running_statistics_are_shown_as_they_were_used():
    model = nn.BatchNorm1d(2)
    with tracer.record(model) as trace:
        model(torch.randn(4, 2))
        model.eval()(torch.randn(4, 2))
    first, second = (step for step in trace.steps if step.op == "batch_norm")
    same(first.args[1].value, [0.0, 0.0])
    same(second.args[1].value, model.running_mean)


def test_lazy_modules_and_autocast():
    model = nn.Sequential(nn.LazyLinear(3), nn.LayerNorm(3))
    with torch.autocast("cpu", torch.bfloat16):
        trace = tracer.trace(model, x := torch.randn(2, 5))
        assert torch.equal(trace.output, model(x))
    assert trace["0"].dtype == "bfloat16"
    same(trace["0:weight"].value, model[0].weight)
    assert [step.op for step in trace.steps if step.role == "op"] == ["linear", "layer_norm"]


def test_values_past_the_memory_budget_go_to_disk(monkeypatch):
    model, x = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8)), torch.randn(4, 8)
    in_memory = tracer.trace(model, x)
    monkeypatch.setattr(snapshots, "MEMORY_BYTES", 200)
    monkeypatch.setattr(snapshots, "TRIM_BYTES", 200)
    spilled = tracer.trace(model, x)
    assert any(isinstance(step.stored.block, snapshots._ScratchBlock) for step in spilled.steps)
    for ours, theirs in zip(spilled.nodes, in_memory.nodes, strict=True):
        np.testing.assert_array_equal(ours.value, theirs.value)
    assert np.shares_memory(spilled["2"].value, spilled["2"].value)


def test_filters_and_summaries():
    model, x = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3)), torch.randn(2, 3)
    whole = tracer.trace(model, x)
    with tracer.record(model, keep="1") as filtered:
        model(x)
    with tracer.record(model, values="summary") as summarised:
        model(x)
    assert (filtered["2"].value, filtered["2"].missing) == (None, "filtered")
    for name in ("1", "1:input"):
        np.testing.assert_array_equal(filtered[name].value, whole[name].value)
    assert all(step.value is None for step in summarised.steps)
    assert [step.summary for step in summarised.steps] == [step.summary for step in whole.steps]
