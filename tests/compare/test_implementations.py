"""Two implementations of one function."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
import variants
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from variants import CHOICES, CODES, WAYS, Way

import tracer
from tracer.compare import by_value
from tracer.models import DotProductAttention, EncoderBlock, PositionalEncoding
from tracer.text import LANGUAGES

X, Q, K, V = torch.randn(4, 3, 5, 16, generator=torch.Generator().manual_seed(1))
LENGTHS = torch.tensor([5, 3, 2])
REAL, PAST = (torch.arange(5) < LENGTHS[:, None])[:, None], torch.ones(5, 5, dtype=torch.bool).tril()


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def run(function, *args):
    return tracer.trace(Function(function), *args)


def verdict(a, b):
    """Return `same`, or the code. It must not depend on the order, and its texts must exist."""
    found = tracer.diff(a, b), tracer.diff(b, a)
    for first in filter(None, (each.first for each in found)):
        assert all(
            first.evidence(lang) and first.title(lang) and (first.hint(lang) or not first.code) for lang in LANGUAGES
        )
    one, other = ("same" if each.same else each.first.code for each in found)
    assert one == other
    return one


@pytest.fixture
def block():
    return EncoderBlock(16, 4, 32, use_bias=True).eval()


def layer_like(block, heads=4, **options):
    layer = nn.TransformerEncoderLayer(16, heads, 32, 0.0, **{"batch_first": True} | options).eval()
    tracer.copy_weights(block, layer, X)
    return layer


@settings(max_examples=12)
@given(
    st.builds(Way, **{name: st.sampled_from(choices) for name, choices in CHOICES.items()}, bug=st.none()),
    st.sampled_from(list(variants.REFERENCES)),
    st.sampled_from([(3, 7, 5), (4, 4, 4)]),
)
def test_any_mixture_of_correct_styles_is_the_same(way, reference, sizes):
    assert tracer.diff(*variants.traces(way, reference, sizes=sizes)).same


@pytest.mark.parametrize(("number", "bug"), list(enumerate(CODES)))
def test_each_mistake_is_located_and_named(number, bug):
    """Styles, references and orders take turns. benchmarks/diff_accuracy.py tries every combination."""
    ways = [way for way in WAYS.values() if bug in variants.bugs_of(way)]
    wrong, right = variants.traces(ways[number % len(ways)]._replace(bug=bug), list(variants.REFERENCES)[number % 2])
    first = (tracer.diff(wrong, right) if number % 3 else tracer.diff(right, wrong)).first
    assert first.code == CODES[bug]
    assert variants.is_at(first.a if number % 3 else first.b, bug)
    assert first.a.source and first.b.source and all(first.evidence(lang) for lang in LANGUAGES)


def test_the_evidence_gives_the_factor():
    first = tracer.diff(*variants.traces(Way(bug="no-scale"))).first
    assert first.evidence() == "A's scores are 2.00× B's, which is √head_dim (√4): the division is missing in A."


def renormalised(weights):
    return weights / weights.sum(-1, keepdim=True)


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        (lambda s: renormalised(s.softmax(-1) * (REAL & PAST)), "same"),
        (lambda s: renormalised(s.exp() * (REAL & PAST)), "same"),
        (lambda s: renormalised(s.softmax(-1) * REAL), "future-leak"),
        (lambda s: s.softmax(-1), "future-leak"),
        (lambda s: s.masked_fill(~(REAL | PAST), -1e9).softmax(-1), "future-leak"),
        (lambda s: s.masked_fill(~PAST, -1e9).softmax(-1), "padding-leak"),
        (lambda s: s.masked_fill(~PAST, -1e9).masked_fill(REAL, -1e9).softmax(-1), "mask-inverted"),
        (lambda s: s.masked_fill(~(REAL & PAST.T), -1e9).softmax(-1), "mask-inverted"),
        (lambda s: s.tril().masked_fill(~REAL, -1e9).softmax(-1), "mask-ineffective"),
        (lambda s: (s * (REAL & PAST)).softmax(-1), "mask-ineffective"),
        (lambda s: s.softmax(-1).masked_fill(~(REAL & PAST), -1e9), "mask-ineffective"),
        (lambda s: (s + (1 - (REAL & PAST).float()) * -math.inf).softmax(-1), "non-finite"),
        (lambda s: s.masked_fill(~(REAL & PAST), -1e9).view(-1, 5).softmax(0).view(3, 5, 5), "softmax-axis"),
        (lambda s: s.masked_fill(~(REAL & PAST), -1e9).softmax(-1).softmax(-1), None),
        (lambda s: (s + torch.arange(5)).masked_fill(~(REAL & PAST), -1e9).softmax(-1), None),
    ],
)
def test_masks_as_people_write_them(weights, expected):
    reference = tracer.trace(DotProductAttention(), Q, K, V, LENGTHS, PAST)
    assert verdict(run(lambda q, k, v: weights(q @ k.mT / 4) @ v, Q, K, V), reference) == expected


def rotated(x):
    angles = torch.arange(5)[:, None] / 10 ** torch.linspace(0, 1, 8)
    u, w = x.chunk(2, -1)
    return torch.cat([u * angles.cos() - w * angles.sin(), u * angles.sin() + w * angles.cos()], -1)


@pytest.mark.parametrize(
    ("attention", "expected"),
    [
        (lambda q, k, v: (k @ q.mT / 4).softmax(-2).mT @ v, "same"),
        (lambda q, k, v: (q @ k.mT).softmax(-1) / 4 @ v, "scale"),
        (lambda q, k, v: (q @ k.mT / torch.tensor([5.0]).sqrt()).softmax(-1) @ v, "scale"),
        (lambda q, k, v: (q @ k.reshape(3, 16, 5) / 4).softmax(-1) @ v, "heads-scrambled"),
        (lambda q, k, v: (k @ q.mT / 4).softmax(-1) @ v, None),
        (lambda q, k, v: F.scaled_dot_product_attention(rotated(q), rotated(k), v), "position"),
        (lambda q, k, v: F.scaled_dot_product_attention(q, k, v, dropout_p=0.2), "dropout"),
    ],
)
def test_products_as_people_write_them(attention, expected):
    assert verdict(run(attention, Q, K, V), tracer.trace(DotProductAttention(), Q, K, V)) == expected


@pytest.mark.parametrize(
    ("norm", "width", "expected"),
    [
        (lambda x: (x - x.mean(-1, True)) / (x.std(-1, False, True) + 1e-6), 16, "same"),
        (lambda x: (x - x.mean(-1, True)) / (x.std(-1, True, True) + 1e-6), 4096, "norm"),
        (lambda x: (x - x.mean(-1, True)) / (x.var(-1, False, True) + 1e-5), 16, "norm"),
        (lambda x: F.layer_norm(x, (16,), eps=1e-6), 16, "same"),
        (lambda x: F.layer_norm(x, (16,), eps=1e-3), 16, "norm"),
        (lambda x: F.batch_norm(x.mT, None, None, training=True).mT, 16, "norm"),
        (lambda x: x, 16, "norm"),
    ],
)
def test_small_real_differences_against_rounding(norm, width, expected):
    x = torch.randn(2, 5, width)
    assert verdict(run(norm, x), tracer.trace(nn.LayerNorm(width), x)) == expected


def test_results_that_are_each_others_transpose_by_chance():
    x = torch.tensor([[1.0, 2.0], [2.0, 3.0]])
    assert verdict(tracer.trace(nn.LayerNorm(2), x), tracer.trace(nn.BatchNorm1d(2), x)) == "norm"


def test_a_wrong_scale_that_barely_moves_the_result():
    def model(factor):
        return lambda q, k, v: v + 1e-4 * (q @ k.mT * factor).softmax(-1) @ v

    a, b = run(model(1), Q / 10, K / 10, V), run(model(0.25), Q / 10, K / 10, V)
    assert torch.allclose(a.output, b.output, atol=1e-5)
    assert verdict(a, b) == "scale"


def test_a_softmax_on_its_own():
    assert verdict(tracer.trace(nn.Softmax(1), X), tracer.trace(nn.Softmax(2), X)) == "softmax-axis"


def test_a_small_error_in_a_large_tensor_is_not_taken_for_a_scramble():
    """The sorted values of two large tensors agree long after the tensors have parted."""
    x, linear = torch.randn(2, 64, 256), nn.Linear(256, 256)

    def model(form):
        return lambda x: F.scaled_dot_product_attention(*[linear(F.gelu(3 * x, approximate=form))] * 3)

    first = tracer.diff(run(model("tanh"), x), run(model("none"), x)).first
    assert (first.code, first.a.op, first.b.op) == ("activation", "gelu", "gelu")


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, "same"), ({"norm_first": True}, "norm"), ({"activation": "gelu"}, "activation"), ({"heads": 2}, None)],
)
@pytest.mark.parametrize("x", [X, torch.randn(4, 4, 16)], ids=["unequal sizes", "all sizes 4"])
def test_torchs_layer(block, options, expected, x):
    assert verdict(tracer.trace(layer_like(block, **options), x), tracer.trace(block, x)) == expected


@pytest.mark.parametrize("x", [X, torch.randn(4, 4, 16)], ids=["unequal sizes", "all sizes 4"])
def test_a_sequence_first_layer_needs_sequence_first_data(block, x):
    layer, reference = layer_like(block, batch_first=False), tracer.trace(block, x)
    assert verdict(tracer.trace(layer, x.transpose(0, 1)), reference) == "same"
    assert verdict(tracer.trace(layer, x), reference) == "batch-leak"


def test_constant_inputs_match_only_their_like(block):
    ones = torch.ones(3, 5, 16)
    assert verdict(tracer.trace(layer_like(block), ones), tracer.trace(block, ones)) == "same"
    first = tracer.diff(tracer.trace(layer_like(block, activation="gelu"), ones), tracer.trace(block, ones)).first
    assert (first.a.op, first.b.op) == ("gelu", "relu")


def test_a_result_with_its_numbers_out_of_place_differs():
    square = torch.randn(4, 4, 16)
    assert not tracer.diff(run(lambda x: x.mT.reshape(3, 5, 16), X), run(torch.clone, X)).same
    assert not tracer.diff(run(lambda x: x.view(5, 3, 16), X), run(torch.clone, X)).same
    assert not tracer.diff(run(lambda x: x.relu().transpose(0, 1), square), run(torch.relu, square)).same
    assert tracer.diff(run(lambda x: (x.sum(), x.flatten(0, 1)), X), run(torch.clone, X)).same


@pytest.mark.parametrize("name", ["self_attn.in_proj_weight", "self_attn.out_proj.bias", "norm2.weight"])
def test_one_wrong_number_in_a_weight(block, name):
    layer = layer_like(block)
    layer.get_parameter(name).data.view(-1)[-1] += 0.01
    first = tracer.diff(tracer.trace(layer, X), tracer.trace(block, X)).first
    assert (first.code, first.a.module) == ("weights", name.rpartition(".")[0])


def test_a_transposed_weight(block):
    layer = layer_like(block)
    layer.self_attn.out_proj.weight.data = layer.self_attn.out_proj.weight.data.T.clone()
    first = tracer.diff(tracer.trace(layer, X), tracer.trace(block, X)).first
    assert (first.code, first.reason, first.b.module) == ("weights", "weight-transposed", "attention.W_o")


def test_inputs_and_positions(block):
    assert verdict(tracer.trace(layer_like(block), X + 0.01), tracer.trace(block, X)) == "input"
    encoding = PositionalEncoding(16)
    assert verdict(run(lambda x: x + encoding.P[1:6], X), tracer.trace(encoding, X)) == "position"


def test_a_mistake_shows_through_a_coarser_type(block):
    coarse = tracer.trace(layer_like(block).bfloat16(), X.bfloat16())
    assert verdict(coarse, tracer.trace(block, X)) == "precision"
    assert verdict(coarse, tracer.trace(block, X, LENGTHS)) == "padding-leak"


def test_a_run_that_raised(block):
    layer = layer_like(block)
    layer.linear2 = nn.Linear(31, 16)
    with pytest.raises(RuntimeError) as raised:
        tracer.trace(layer, X)
    first = tracer.diff(raised.value.trace, tracer.trace(block, X)).first
    assert (first.a.role, first.b.name) == ("failed", "ffn.dense2:linear")
    assert verdict(raised.value.trace, tracer.trace(block, X, LENGTHS)) == "padding-leak"  # it comes earlier
    assert not tracer.diff(raised.value.trace, raised.value.trace).same


@pytest.mark.parametrize("optimiser", [torch.optim.SGD, torch.optim.Adam])
def test_training_through_fused_and_separate_weights(block, optimiser):
    def trained(model, lr=0.01):
        model = copy.deepcopy(model)
        with tracer.record(model) as trace:
            (model(X) * V).sum().backward()
            optimiser(model.parameters(), lr).step()
        return trace

    found = tracer.diff(trained(layer_like(block)), trained(block))
    assert found.same and sum(pair.step.name == "self_attn:in_proj_weight.grad" for pair in found.pairs) == 3
    assert tracer.diff(trained(layer_like(block), 0.02), trained(block)).first.reason == "update"
    cut = layer_like(block, activation=lambda hidden: hidden.relu().detach())
    assert verdict(trained(cut), trained(block)) == "no-gradient"


def test_the_work_is_linear_even_where_all_steps_look_alike(monkeypatch):
    calls, compare = [], by_value.compare
    monkeypatch.setattr(by_value, "compare", lambda *args: calls.append(1) or compare(*args))

    def comparisons(length):
        def chain(step):
            def function(x):
                for _ in range(length):
                    x = step(x)
                return x

            return run(function, X)

        calls.clear()
        assert not tracer.diff(chain(lambda x: x.roll(1, 2).neg()), chain(lambda x: x.roll(3, 1) * -1)).same
        return len(calls)

    assert 0 < comparisons(201) <= 12 * comparisons(21)
