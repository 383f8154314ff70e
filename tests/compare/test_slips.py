"""Slips in one attention layer, and in positions. A head is as wide as the sequence is long."""

import linecache

import pytest
import torch
from torch import nn

import tracer
from tracer.text import LANGUAGES

BATCH, LENGTH, HEADS, WIDTH = 3, 4, 2, 8
REAL = torch.arange(LENGTH) < torch.tensor([4, 3, 2])[:, None]
KEYS = REAL[:, None, None]


def split(qkv):
    return qkv.view(BATCH, LENGTH, 3, HEADS, -1).permute(2, 0, 3, 1, 4)


def attend(q, k, v, real=KEYS):
    return (q @ k.mT / 2).masked_fill(~real, -1e9).softmax(-1) @ v


def merge(context):
    return context.transpose(1, 2).flatten(2)


def mask_thrown_away(qkv):
    q, k, v = split(qkv)
    scores = q @ k.mT / 2
    scores.masked_fill(~KEYS, -1e9)  # here
    return merge(scores.softmax(-1) @ v)


def summed_over_queries(qkv):
    q, k, v = split(qkv)
    raised = (q @ k.mT / 2).exp() * KEYS
    weights = raised / (raised.sum(-2, keepdim=True) + 1e-9)  # here
    return merge(weights @ v)


def keys_not_transposed(qkv):
    q, k, v = split(qkv)
    scores = q @ k / 2  # here
    return merge(scores.masked_fill(~KEYS, -1e9).softmax(-1) @ v)


def fused_layer_cut_wrongly(qkv):
    parts = qkv.view(BATCH, 3, HEADS, LENGTH, -1)  # here
    return merge(attend(*parts.unbind(1)))


def folded_by_head_and_viewed(qkv):
    folded = (torch.cat(part.chunk(HEADS, -1)) for part in qkv.chunk(3, -1))
    return attend(*folded, REAL.repeat(HEADS, 1)[:, None]).view(BATCH, LENGTH, WIDTH)  # here


def merged_sequence_first(qkv):
    return attend(*split(qkv)).permute(2, 0, 1, 3).reshape(BATCH, LENGTH, WIDTH)  # here


CODES = {mask_thrown_away: "mask-ineffective", summed_over_queries: "softmax-axis"} | dict.fromkeys(
    (keys_not_transposed, fused_layer_cut_wrongly, folded_by_head_and_viewed, merged_sequence_first), "heads-scrambled"
)


class Layer(nn.Module):
    def __init__(self, attention):
        super().__init__()
        self.qkv, self.attention, self.out = nn.Linear(WIDTH, 3 * WIDTH), attention, nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        return self.out(self.attention(self.qkv(x)))


@pytest.mark.parametrize("slip", CODES)
def test_a_slip_is_named_and_located_after_copying_the_weights(slip):
    x = torch.randn(BATCH, LENGTH, WIDTH)
    mine, reference = Layer(slip), nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)
    tracer.copy_weights(mine, reference, x, (x, x, x, ~REAL))
    assert torch.equal(reference.in_proj_weight, mine.qkv.weight)
    ours, theirs = tracer.trace(mine, x), tracer.trace(reference, x, x, x, ~REAL)
    first, turned = tracer.diff(ours, theirs).first, tracer.diff(theirs, ours).first
    assert (first.code, turned.code, turned.b) == (CODES[slip], CODES[slip], first.a)
    assert linecache.getline(__file__, first.a.source.line).endswith("# here\n")
    assert all(first.evidence(lang) and first.hint(lang) for lang in LANGUAGES)


class Embedder(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.places, self.out = nn.Embedding(9, WIDTH), nn.Embedding(9, WIDTH), nn.Linear(WIDTH, 2)
        self.slip = None

    def forward(self, ids):
        x = self.tokens(ids)
        total = x + self.places(ids if self.slip == "position-tokens" else torch.arange(LENGTH))
        return self.out(x if self.slip == "position-missing" else total)


@pytest.mark.parametrize(("slip", "op"), [("position-tokens", "embedding"), ("position-missing", "add")])
def test_positions_that_are_read_by_token_or_thrown_away(slip, op):
    model, ids = Embedder(), torch.randint(9, (BATCH, LENGTH))
    correct = tracer.trace(model, ids)
    model.slip = slip
    first = tracer.diff(tracer.trace(model, ids), correct).first
    assert (first.code, first.reason, first.a.op) == ("position", slip, op)
    assert all(first.evidence(lang) for lang in LANGUAGES)


class Returning(nn.Module):
    def __init__(self, which):
        super().__init__()
        self.which = which

    def forward(self, x):
        results = x.tanh(), x.sin()
        return results[self.which]


def test_the_same_steps_with_another_one_returned():
    x = torch.randn(BATCH, WIDTH)
    first = tracer.diff(tracer.trace(Returning(0), x), tracer.trace(Returning(1), x)).first
    assert (first.reason, first.a.op, first.b.op) == ("results", "tanh", "sin")
