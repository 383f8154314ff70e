"""Correct attention, written in many ways. Each takes (batch, position, feature) and ends in a residual sum."""

import torch
import torch.nn.functional as F
from torch import nn


def attend(q, k, v):
    return (q @ k.transpose(-2, -1) / q.shape[-1] ** 0.5).softmax(-1) @ v


class Styles(nn.Module):
    def __init__(self, style, heads, size):
        super().__init__()
        self.style, self.heads, self.size = style, heads, size
        width = heads * size
        self.q, self.k, self.v, self.o = (nn.Linear(width, width) for _ in range(4))
        self.qkv, self.narrow = nn.Linear(width, 3 * width), nn.Linear(width, 2 * size)
        self.per_head = nn.Linear(size, size)
        self.W = nn.Parameter(torch.randn(3, width, heads, size))
        self.relative = nn.Parameter(torch.randn(32, size))

    def forward(self, x):
        return x + self.o(getattr(self, self.style)(x, *x.shape[:2], self.heads, self.size))

    def split(self, x, heads=-1):
        return x.view(*x.shape[:2], heads, self.size).transpose(1, 2)

    def projected(self, x):
        return (self.split(layer(x)) for layer in (self.q, self.k, self.v))

    def merge(self, y):
        return y.transpose(1, 2).reshape(y.shape[0], y.shape[2], -1)

    def fused_outermost(self, x, B, T, H, D):
        return self.merge(attend(*self.qkv(x).reshape(B, T, 3, H, D).permute(2, 0, 3, 1, 4).unbind(0)))

    def fused_by_head(self, x, B, T, H, D):
        return self.merge(attend(*self.qkv(x).view(B, T, H, 3 * D).transpose(1, 2).chunk(3, -1)))

    def fused_kernel(self, x, B, T, H, D):
        return self.merge(F.scaled_dot_product_attention(*self.projected(x), is_causal=True))

    def shared_keys(self, x, B, T, H, D):
        k, v = (self.split(part) for part in self.narrow(x).split(D, -1))
        return self.merge(attend(self.split(self.q(x)), k, v))

    def shared_keys_einsum(self, x, B, T, H, D):
        k, v = self.narrow(x).chunk(2, -1)
        weights = torch.einsum("bhid,bjd->bhij", self.split(self.q(x)), k).softmax(-1)
        return self.merge(torch.einsum("bhij,bjd->bhid", weights, v))

    def grouped(self, x, B, T, H, D):
        kv = self.split(self.narrow(x))
        kv = kv[:, :, None].expand(B, 2, H // 2, T, D).reshape(B, H, T, D)
        return self.merge(attend(self.split(self.q(x)), kv, kv * 2))

    def grouped_kernel(self, x, B, T, H, D):
        kv = self.split(self.narrow(x))
        return self.merge(F.scaled_dot_product_attention(self.split(self.q(x)), kv, kv, enable_gqa=True))

    def _rotary(self, x, turn):
        q, k, v = self.projected(x)
        angles = torch.outer(torch.arange(x.shape[1]).float(), torch.rand(self.size // 2))
        return self.merge(attend(turn(q, angles), turn(k, angles), v))

    def rotary_halves(self, x, B, T, H, D):
        def turn(y, angles):
            a, b = y.chunk(2, -1)
            return torch.cat([a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()], -1)

        return self._rotary(x, turn)

    def rotary_pairs(self, x, B, T, H, D):
        def turn(y, angles):
            a, b = y[..., ::2], y[..., 1::2]
            return torch.stack([a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()], -1).flatten(
                3
            )

        return self._rotary(x, turn)

    def rotary_complex(self, x, B, T, H, D):
        def turn(y, angles):
            pairs = torch.view_as_complex(y.reshape(B, H, T, -1, 2).contiguous())
            return torch.view_as_real(pairs * torch.polar(torch.ones_like(angles), angles)).flatten(3)

        return self._rotary(x, turn)

    def einsum_weights(self, x, B, T, H, D):
        q, k, v = (torch.einsum("btc,chd->bthd", x, W) for W in self.W)
        weights = torch.einsum("bqhd,bkhd->bhqk", q, k).softmax(-1)
        return torch.einsum("bhqk,bkhd->bqhd", weights, v).flatten(2)

    def split_first(self, x, B, T, H, D):
        y = self.per_head(x.reshape(B, T, H, D))
        weights = torch.einsum("nqhd,nkhd->nhqk", [y, y]).softmax(3)
        return torch.einsum("nhql,nlhd->nqhd", [weights, y]).reshape(B, T, H * D)

    def softmax_by_hand(self, x, B, T, H, D):
        q, k, v = self.projected(x)
        scores = q @ k.mT
        shares = (scores - scores.max(-1, keepdim=True).values).exp()
        return self.merge(shares / shares.sum(-1).unsqueeze(-1) @ v)

    def skewed(self, x, B, T, H, D):
        q, k, v = self.projected(x)
        relative = F.pad(q @ self.relative[:T].T, (1, 0)).reshape(B, H, T + 1, T)[:, :, 1:]
        return self.merge((q @ k.mT + relative).softmax(-1) @ v)

    def flat_tokens(self, x, B, T, H, D):
        q, k, v = (layer(x.view(B * T, -1)).view(B, T, H, D).transpose(1, 2) for layer in (self.q, self.k, self.v))
        return self.merge(attend(q, k, v))

    def stacked_heads(self, x, B, T, H, D):
        parts = (layer(x).split(D, -1) for layer in (self.q, self.k, self.v))
        return torch.cat(attend(*(torch.stack(part, 1) for part in parts)).unbind(1), -1)

    # These keep their weights in other layouts.

    def keys_first(self, x, B, T, H, D):
        q, k, v = self.projected(x)
        return self.merge((v.mT @ (k @ q.mT).softmax(-2)).mT)

    def heads_outermost(self, x, B, T, H, D):
        q, k, v = (y.transpose(0, 1).reshape(H * B, T, D) for y in self.projected(x))
        return attend(q, k, v).view(H, B, T, D).permute(1, 2, 0, 3).reshape(B, T, -1)

    def head_by_head(self, x, B, T, H, D):
        q, k, v = self.projected(x)
        return torch.cat([attend(q[:, h], k[:, h], v[:, h]) for h in range(H)], -1)

    def sliced_features(self, x, B, T, H, D):
        q, k, v = self.q(x), self.k(x), self.v(x)
        return torch.cat([attend(*(y[..., h * D : (h + 1) * D] for y in (q, k, v))) for h in range(H)], -1)

    def heads_among_queries(self, x, B, T, H, D):
        k, v = self.narrow(x).chunk(2, -1)
        return self.merge(attend(self.split(self.q(x)).reshape(B, H * T, D), k, v).view(B, H, T, D))


USUAL = ("batch", "head", "query", "key")
WEIGHTS = {
    **dict.fromkeys(("fused_outermost", "fused_by_head", "fused_kernel", "shared_keys", "shared_keys_einsum"), USUAL),
    **dict.fromkeys(("grouped", "grouped_kernel", "rotary_halves", "rotary_pairs", "rotary_complex"), USUAL),
    **dict.fromkeys(("einsum_weights", "split_first", "softmax_by_hand", "skewed", "flat_tokens"), USUAL),
    "stacked_heads": USUAL,
    "keys_first": ("batch", "head", "key", "query"),
    "heads_outermost": ("head*batch", "query", "key"),
    "head_by_head": ("batch", "query", "key"),
    "sliced_features": ("batch", "query", "key"),
    "heads_among_queries": ("batch", "head*query", "key"),
}
