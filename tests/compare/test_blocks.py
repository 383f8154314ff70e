"""Slips in a block with rotary positions, grouped queries and a gated feed-forward layer, written in two styles."""

import linecache

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tracer
from tracer.text import LANGUAGES

HEADS, GROUPS, SIZE, WIDTH, LENGTH = 6, 2, 8, 12, 5
X = torch.randn(2, LENGTH, WIDTH, generator=torch.Generator().manual_seed(0))


def angles(base=100.0):
    return torch.arange(LENGTH)[:, None] * base ** (-torch.arange(0, SIZE, 2) / SIZE)


def halves(x, base=100.0, sign=-1):
    (a, b), turn = x.chunk(2, -1), angles(base).repeat(1, 2)
    return x * turn.cos() + torch.cat([sign * b, a], -1) * turn.sin()  # at: rotary


def neighbours(x):
    pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)).contiguous())
    return torch.view_as_real(pairs * torch.polar(torch.ones(1), angles())).flatten(-2)  # at: rotary


def spelt_out(x):
    a, b, cos, sin = x[..., : SIZE // 2], x[..., SIZE // 2 :], angles().cos(), angles().sin()
    return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)


def tiled(x):
    return x.repeat(1, HEADS // GROUPS, 1, 1)  # at: head-groups


def stretched(x):
    return x.repeat_interleave(HEADS // GROUPS, 1)


def broadcast(q, k, v):
    weights = (q.unflatten(1, (GROUPS, -1)) @ k[:, :, None].mT / SIZE**0.5).softmax(-1)
    return (weights @ v[:, :, None]).flatten(1, 2)


def fused(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, enable_gqa=True)  # at: rotary


class Block(nn.Module):
    def __init__(self, **parts):
        super().__init__()
        torch.manual_seed(0)
        self.q, self.k, self.v = (nn.Linear(WIDTH, count * SIZE) for count in (HEADS, GROUPS, GROUPS))
        self.out, self.wide, self.down = nn.Linear(HEADS * SIZE, WIDTH), nn.Linear(WIDTH, 20), nn.Linear(10, WIDTH)
        self.up = nn.Linear(WIDTH, 10)
        self.turn, self.attend = lambda q, k: (halves(q), halves(k)), fused
        self.gated, self.curve, self.join = lambda a, b: F.silu(a) * b, F.gelu, lambda x, normed, y: x + y
        vars(self).update(parts)

    def forward(self, x):
        q, k, v = (f(x).unflatten(-1, (-1, SIZE)).transpose(1, 2) for f in (self.q, self.k, self.v))
        x = x + self.out(self.attend(*self.turn(q, k), v).transpose(1, 2).flatten(2))
        normed = F.layer_norm(x, [WIDTH])
        x = self.join(x, normed, self.down(self.gated(*self.wide(normed).chunk(2, -1))))  # at: residual
        return self.down(self.curve(self.up(x)))  # at: no-activation


OTHER_STYLE = {
    "turn": lambda q, k: (spelt_out(q), spelt_out(k)),
    "attend": broadcast,
    "gated": lambda a, b: b * (a * a.sigmoid()),
    "curve": lambda x: 0.5 * x * (1 + torch.erf(x / 2**0.5)),
}
SLIPS = [
    ("rotary", "rotary-pairs", "turn", lambda q, k: (neighbours(q), neighbours(k))),
    ("rotary", "rotary-angles", "turn", lambda q, k: (halves(q, 1e4), halves(k, 1e4))),
    ("rotary", "rotary-lengths", "turn", lambda q, k: (halves(q, sign=1), halves(k, sign=1))),
    ("rotary", "unrotated-keys", "turn", lambda q, k: (halves(q), k)),
    ("head-groups", "groups-keys", "attend", lambda q, k, v: fused(q, tiled(k), tiled(v))),
    ("head-groups", "groups-values", "attend", lambda q, k, v: fused(q, stretched(k), tiled(v))),
    ("activation", "gate", "gated", lambda a, b: a * F.silu(b)),  # at: activation
    ("activation", "gate-missing", "gated", lambda a, b: a * b),  # at: activation
    ("activation", "activation", "gated", lambda a, b: F.gelu(a) * b),  # at: activation
    ("activation", "activation", "curve", lambda x: x.relu().square()),  # at: activation
    ("activation", "activation", "curve", lambda x: F.gelu(x, approximate="tanh")),  # at: activation
    ("no-activation", "no-activation", "curve", lambda x: x),
    ("residual", "skip", "join", lambda x, normed, y: normed + y),  # at: residual
    ("residual", "no-skip", "join", lambda x, normed, y: y),
    ("residual", "doubled", "join", lambda x, normed, y: y + y),  # at: residual
]


@pytest.fixture(scope="module")
def references():
    return [tracer.trace(Block(**style), X) for style in ({}, OTHER_STYLE)]


def test_the_two_styles_are_the_same(references):
    assert tracer.diff(*references).same


@pytest.mark.parametrize(("code", "reason", "part", "slip"), SLIPS)
def test_a_slip_is_named_and_located_from_either_side(references, code, reason, part, slip):
    mine = tracer.trace(Block(**{part: slip}), X)
    first, turned = tracer.diff(mine, references[0]).first, tracer.diff(references[1], mine).first
    for cause, step in ((first, first.a), (turned, turned.b)):
        assert (cause.code, cause.reason) == (code, reason)
        assert linecache.getline(__file__, step.source.line).endswith(f"# at: {code}\n")
        assert all(cause.evidence(lang) and cause.hint(lang) for lang in LANGUAGES)


@pytest.mark.parametrize(
    ("part", "slip", "code"),
    [
        ("turn", lambda q, k: (q, k), "position"),
        ("join", lambda x, normed, y: x + y / 2, "scale"),
        ("turn", lambda q, k: (halves(q.transpose(1, 2).reshape(q.shape)), halves(k)), "heads-scrambled"),
    ],
)
def test_a_neighbouring_difference_keeps_its_own_name(references, part, slip, code):
    assert tracer.diff(tracer.trace(Block(**{part: slip}), X), references[0]).first.code == code
