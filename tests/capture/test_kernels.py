"""A fused kernel gives the result, bit for bit, and the trace still has its inside."""

import inspect
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from capture.helpers import Lambda, hooks, same
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.attention.bias import causal_lower_right, causal_upper_left
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import tracer
from tracer.read.explain import explain

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PADDING = torch.arange(5) >= torch.tensor([[5], [2], [3]])
FUTURE = torch.ones(5, 5, dtype=torch.bool).triu(1)


def layer(heads=2, kind=nn.TransformerEncoderLayer, **options):
    return kind(8, heads, 16, batch_first=True, **options).eval()


def stack(norm=None, **options):
    return nn.TransformerEncoder(layer(**options), 2, norm).eval()


@torch.no_grad()
def traced(model, *args, **kwargs):
    """Return the trace, once its output and the random state have proved to be those of an untraced call."""
    with torch.random.fork_rng():
        output, state = model(*args, **kwargs), torch.get_rng_state()
    trace = tracer.trace(model, *args, **kwargs)
    assert torch.equal(torch.get_rng_state(), state)
    bare, ours = (each if isinstance(each, tuple) else (each,) for each in (output, trace.output))
    for a, b in zip(bare, ours, strict=True):
        torch.testing.assert_close(a, b, rtol=0, atol=0, equal_nan=True, check_stride=True)
    same(trace[""].value, bare[0])
    return trace


@given(
    st.sampled_from([1, 2, 4]),
    st.fixed_dictionaries({"norm_first": st.booleans(), "activation": st.sampled_from(["relu", "gelu", F.silu])}),
    st.sampled_from([None, PADDING, PADDING.flip(1)]),
    st.sampled_from([None, FUTURE]),
    st.booleans(),
    st.sampled_from([torch.float32, torch.float64, torch.bfloat16]),
)
def test_an_encoder_in_eval(heads, options, padding, mask, norm, dtype):
    torch.manual_seed(0)
    mask = mask if padding is None or padding is PADDING else None  # no query may be left without a key
    model = stack(nn.LayerNorm(8) if norm else None, heads=heads, **options).to(dtype)
    trace = traced(model, torch.randn(3, 5, 8).to(dtype), mask, padding)
    assert not trace.notices
    weights = trace["layers.1.self_attn:weights"]
    assert weights.shape == (3, heads, 5, 5)
    assert padding is None or not weights.value.transpose(0, 3, 1, 2)[padding.numpy()].any()


def test_a_mean_over_the_padded_positions_of_an_encoder():
    model = Lambda(lambda self, x: self.body(x, src_key_padding_mask=PADDING).mean(1), body=stack())
    trace = traced(model, torch.randn(3, 5, 8))
    assert not trace["body"].value[PADDING.numpy()].any()
    assert trace["body.layers.0.linear1:linear"].marks == ("reconstructed",)
    assert trace["body:fused_kernel"].marks == ()
    assert explain(trace, trace["body"], (0, 1, 2)).status == "agrees"
    assert trace[":mean"].axes == ("batch", "feature")
    assert {step.source.file for step in trace if step.source} <= {__file__, inspect.getfile(Lambda)}


@pytest.mark.parametrize("options", [{}, {"average_attn_weights": False}, {"need_weights": False}])
def test_self_attention_alone(options):
    x = torch.randn(3, 5, 8)
    trace = traced(nn.MultiheadAttention(8, 2, batch_first=True).eval(), x, x, x, PADDING, **options)
    assert not trace.notices
    assert sum(step.op == "softmax" for step in trace) == 1


def test_the_whole_transformer():
    model = nn.Transformer(8, 2, 1, 1, 16, batch_first=True).eval()
    assert not traced(model, *torch.randn(2, 3, 5, 8), src_key_padding_mask=PADDING).notices


@pytest.mark.parametrize(
    "forward", [lambda self, x: self.layers[0](x), lambda self, x: self.child.forward(x) + 1], ids=["list", "direct"]
)
def test_a_layer_that_no_hook_announces(forward):
    trace = traced(Lambda(forward, layers=[layer()], child=layer()), torch.randn(3, 5, 8))
    assert sum(step.op == "softmax" for step in trace) == 1


def test_a_subclass_and_the_users_hooks_run_once():
    class Counting(nn.TransformerEncoderLayer):
        def forward(self, *args, **kwargs):
            self.calls.append(1)
            return super().forward(*args, **kwargs)

    model, seen = stack(kind=Counting), []
    for each in model.layers:
        each.calls = []
    model.layers[0].register_forward_hook(lambda module, args, output: seen.append(output.is_nested))
    before = hooks(model)
    assert not traced(model, torch.randn(3, 5, 8), src_key_padding_mask=PADDING).notices
    assert (seen, model.layers[1].calls, hooks(model)) == ([True, True], [1, 1], before)


def test_an_inside_that_the_kernel_does_not_follow_is_left_out(tmp_path):
    model = layer()
    model.dropout1.train()  # the kernel has no dropout
    traced(model, torch.randn(3, 5, 8)).save(tmp_path / "a.trace")
    trace = tracer.load(tmp_path / "a.trace")
    assert [notice.code for notice in trace.notices] == ["attention-mismatch"]
    assert [step.op for step in trace] == ["input", "unseen", "module"]


def test_an_error_is_shown_at_its_operation():
    with torch.no_grad(), pytest.raises(RuntimeError) as caught:
        tracer.trace(layer(norm_first=True), torch.randn(3, 5, 7))
    assert caught.value.trace.failure.step.op == "layer_norm"


def test_other_threads_and_recordings_keep_the_kernel_and_torch_is_left_as_it_was():
    model, x, forward = layer().requires_grad_(False), torch.randn(3, 5, 8), nn.TransformerEncoderLayer.forward
    outputs = [model(x)]
    with tracer.record(model) as outer:
        thread = threading.Thread(target=lambda: outputs.append(model(x)))
        thread.start()
        thread.join()
        inner = tracer.trace(model, x)
    assert torch.equal(outputs[0], outputs[1])
    assert torch.equal(outputs[0], inner.output)
    assert [(step.op, step.marks) for step in outer] == [(step.op, step.marks) for step in inner]
    assert nn.TransformerEncoderLayer.forward is forward


@pytest.mark.parametrize(("bias", "diagonal"), [(causal_lower_right, 2), (causal_upper_left, 0)])
def test_a_causal_bias_is_the_mask_that_it_means(bias, diagonal):
    model = Lambda(lambda self, *operands: F.scaled_dot_product_attention(*operands))
    trace = traced(model, torch.randn(1, 2, 3, 4), *torch.randn(2, 1, 2, 5, 4), bias(3, 5))
    same(trace[":weights"].value[0, 0] > 0, torch.ones(3, 5, dtype=torch.bool).tril(diagonal))


def test_flex_attention_shows_its_weights():
    slopes, (query, key, value) = torch.tensor([0.5, 0.25]), torch.randn(3, 1, 2, 5, 16)
    blocks = create_block_mask(lambda b, h, i, j: i > j, None, None, 5, 5, device="cpu")

    def forward(self, *operands):
        out = flex_attention(*operands, lambda score, b, h, i, j: score + slopes[h] * (j - i), blocks, enable_gqa=True)
        return out

    trace = traced(Lambda(forward), query, key[:, :1], value[:, :1])
    scores = query @ key[:, :1].mT / 4 + slopes[:, None, None] * (torch.arange(5) - torch.arange(5)[:, None])
    expected = scores.masked_fill(~FUTURE.T, -torch.inf).softmax(-1).nan_to_num()
    np.testing.assert_allclose(trace[":weights"].value, expected, atol=1e-6)
    assert trace[":weights"].source == trace[":out"].source
    assert not trace.notices


@pytest.mark.parametrize(
    ("forward", "expected"),
    [
        (lambda self, x: F.l1_loss(x, x * 0, weight=2 - x), 1.0),
        (lambda self, x: (torch.chain_matmul(x[None], x[:, None], out=(out := x.new_zeros(1, 1))), out)[1].sum(), 5.0),
    ],
)
def test_an_argument_that_torch_does_not_pass_to_a_function_mode(forward, expected):
    assert traced(Lambda(forward), torch.tensor([1.0, 2.0])).output == expected
