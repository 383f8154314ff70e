import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from variants import Variant, Way
from zoo.catalogue import EVERY

import tracer
from tracer.models import EncoderBlock, MultiHeadAttention, PositionWiseFFN, Transformer

X = torch.randn(3, 5, 16, generator=torch.Generator().manual_seed(1))
L = nn.Linear


class Model(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, nn.Parameter(torch.empty(part)) if isinstance(part, tuple) else part)

    def forward(self, *args):
        return self.function(self, *args)


def shuffled(model):
    for weight in model.parameters():
        weight.data.normal_(std=0.3)
    return model


def split(x):
    return x.unflatten(-1, (4, 4)).transpose(1, 2)


def heads(m, x):
    k, v, q = m.k(x), m.v(x), m.q(x)
    return F.scaled_dot_product_attention(split(q), split(k), split(v))


def split_by_stride(m, x):
    q, k, v = (part(x).unflatten(-1, (4, 4)).permute(0, 3, 1, 2) for part in (m.q, m.k, m.v))
    return m.o(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))


def qkv():
    return {name: L(16, 16) for name in "vqk"}


def joined_on_the_batch(m, x):
    q, k, v = (torch.cat(part(x).chunk(4, 2)) for part in (m.q, m.k, m.v))
    return m.o(torch.cat(((q @ k.mT / 2).softmax(-1) @ v).chunk(4), 2))


def every_head_alone(m, x):
    def head(h):
        q, k, v = (x @ m.w[n, h] + m.c[n, h] for n in range(3))
        return (q @ k.mT / 2).softmax(-1) @ v @ m.o[h]

    return sum(map(head, range(4))) + m.b


ATTENTION = {
    "torch": lambda: Model(lambda m, x: m.a(x, x, x)[0], a=nn.MultiheadAttention(16, 4, batch_first=True)),
    "keys first": lambda: Model(lambda m, x: m.o(heads(m, x).transpose(1, 2).flatten(2)), **qkv(), o=L(16, 16)),
    "split by stride": lambda: Model(split_by_stride, **qkv(), o=L(16, 16)),
    "joined on the batch": lambda: Model(joined_on_the_batch, **qkv(), o=L(16, 16)),
    "every head alone": lambda: Model(every_head_alone, w=(3, 4, 16, 4), c=(3, 4, 4), o=(4, 4, 16), b=(16,)),
    "einsum out": lambda: Model(
        lambda m, x: torch.einsum("bhqd,hdm->bqm", heads(m, x), m.o) + m.b, **qkv(), o=(4, 4, 16), b=(16,)
    ),
    "summed out": lambda: Model(lambda m, x: (heads(m, x) @ m.o).sum(1) + m.b, **qkv(), o=(4, 4, 16), b=(16,)),
    "a layer per head": lambda: Model(
        lambda m, x: sum(layer(head) for layer, head in zip(m.o, heads(m, x).unbind(1), strict=True)),
        **qkv(),
        o=nn.ModuleList(L(4, 16) for _ in range(4)),
    ),
}


@pytest.mark.parametrize("style", ATTENTION)
def test_attention_in_either_direction(style):
    ours, theirs = MultiHeadAttention(16, 4, use_bias=True), shuffled(ATTENTION[style]())
    tracer.copy_weights(theirs, ours, X, (X, X, X))
    torch.testing.assert_close(ours(X, X, X), theirs(X))
    tracer.copy_weights(shuffled(ours), theirs, (X, X, X), X)
    torch.testing.assert_close(ours(X, X, X), theirs(X))


@pytest.mark.parametrize("name", EVERY)
def test_a_model_gets_its_own_weights_back(name):
    style = EVERY[name]
    source, target = shuffled(style.build(layers=1)), style.build(layers=1)
    origins = tracer.copy_weights(source, target, style.inputs())
    torch.testing.assert_close(target.state_dict(), source.state_dict(), rtol=0, atol=0)
    assert origins == {name: [name] for name, _ in target.named_parameters()}


def test_convolutions_of_width_one_are_linear_layers():
    ffn = PositionWiseFFN(16, 32, 16)
    mine = Model(lambda m, x: m.b(m.a(x.mT).relu()).mT, a=nn.Conv1d(16, 32, 1), b=nn.Conv1d(32, 16, 1))
    tracer.copy_weights(ffn, mine, X)
    torch.testing.assert_close(mine(X), ffn(X))


def test_a_use_that_leads_nowhere_does_not_count():
    ffn = PositionWiseFFN(16, 32, 16)
    mine = Model(lambda m, x: m.b(m.a(x)).shape and m.b(m.a(x).relu()), a=L(16, 32), b=L(32, 16))
    tracer.copy_weights(ffn, mine, X)
    torch.testing.assert_close(mine(X), ffn(X))


def test_tables_are_told_apart_when_the_target_is_embedded_first_from_the_same_ids():
    ids = torch.ones(2, 4, dtype=torch.long)
    inputs = (ids, ids, torch.tensor([3, 2]))
    origins = tracer.copy_weights(Transformer(23, 16, 4, 32, 1), Variant(Way(), layers=1), inputs)
    assert origins["source_words.weight"] == ["encoder.embedding.weight"]


def test_a_gate_is_told_from_its_twin():
    a = Model(lambda m, x: F.silu(m.gate(x)) * m.up(x), gate=L(16, 8), up=L(16, 8))
    b = Model(lambda m, x: m.one(x) * F.silu(m.two(x)), one=L(16, 8), two=L(16, 8))
    assert tracer.copy_weights(a, b, X)["two.weight"] == ["gate.weight"]


def test_absent_biases_become_zero_and_the_rest_is_left_as_it_was():
    block, layer = EncoderBlock(16, 4, 32, dropout=0.5), shuffled(nn.TransformerEncoderLayer(16, 4, 32).double())
    layer.norm1.eval()
    state = torch.get_rng_state()
    origins = tracer.copy_weights(block, layer, {"X": X}, X.double())
    assert origins["self_attn.in_proj_weight"] == [f"attention.W_{name}.weight" for name in "qkv"]
    assert origins["self_attn.in_proj_bias"] == [] and not layer.self_attn.in_proj_bias.any()
    assert block.training and layer.training and not layer.norm1.training
    assert torch.equal(state, torch.get_rng_state()) and layer.linear1.weight.dtype == torch.float64


def test_what_a_run_changes_is_put_back():
    def counting(m, x, cache):
        m.calls += 1
        cache["seen"].append(x.add_(1))
        return m.layer(x)

    source, target = (Model(counting, layer=L(16, 4), calls=0) for _ in range(2))
    x, cache = X.clone(), {"seen": []}
    tracer.copy_weights(source, target, (x, cache))
    assert (source.calls, target.calls, cache) == (0, 0, {"seen": []})
    assert torch.equal(x, X) and torch.equal(source.layer.weight, target.layer.weight)


def test_a_hook_gets_its_arguments_by_position():
    source, target = L(16, 4), L(16, 4)
    target.register_forward_pre_hook(lambda _, args: args[0].clone())
    tracer.copy_weights(source, target, X)
    assert torch.equal(source(X), target(X))


def difference(**layers):
    return Model(lambda m, x: torch.sub(*(layer(x) for layer in m.children())), **layers)


@pytest.mark.parametrize(
    ("source", "target", "words"),
    [
        (difference(a=L(16, 8), b=L(16, 8)), difference(c=L(16, 8), d=L(16, 8)), "ambiguous"),
        (EncoderBlock(16, 4, 32), EncoderBlock(16, 4, 48), r"ffn.dense1.weight \(32, 16\) in the source"),
        (nn.Sequential(L(16, 16)), nn.Sequential(L(16, 16), L(16, 16)), "target's 1.weight .* is left over"),
        (EncoderBlock(16, 4, 32, use_bias=True), EncoderBlock(16, 4, 32), "W_q.bias is not all 0"),
        (nn.Sequential(L(16, 16), L(16, 16)), nn.Sequential(*[L(16, 16)] * 2), "0.weight in two places"),
        (L(16, 4), L(15, 4), "the target raised RuntimeError"),
        (L(16, 4), nn.Bilinear(16, 16, 4), "the target raised TypeError.*input2"),
    ],
)
def test_a_refusal_says_why_and_changes_nothing(source, target, words):
    before = copy.deepcopy(target.state_dict())
    with pytest.raises(tracer.BadInput, match=words):
        tracer.copy_weights(source, target, X)
    torch.testing.assert_close(target.state_dict(), before, rtol=0, atol=0)


def test_equal_names_settle_an_ambiguity():
    a, b = (difference(left=L(16, 8), right=L(16, 8)) for _ in range(2))
    tracer.copy_weights(a, b, X)
    assert torch.equal(a(X), b(X))
