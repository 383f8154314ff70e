"""A decoder in the manner of Llama: RMSNorm, rotary positions, grouped queries and the fused attention kernel."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import nn


class RMSNorm(nn.Module):
    def __init__(self, width, bug):
        super().__init__()
        self.weight, self.over = nn.Parameter(torch.ones(width)), 1 if bug == "norm-across" else -1

    def forward(self, x):
        h = x.float()
        h = h * torch.rsqrt(h.pow(2).mean(self.over, keepdim=True) + 1e-6)  # at: norm-across
        return self.weight * h.type_as(x)


def rotate(x, bug):
    """`x` is (batch, head, position, head_dim)."""
    if bug == "no-position":
        return x
    rates = 100 ** -(torch.arange(0, x.shape[-1], 2) / x.shape[-1])
    places = torch.arange(len(x))[:, None, None] if bug == "position-by-batch" else torch.arange(x.shape[2])
    angles = (places[..., None] * rates).tile(2).to(x.dtype)
    first, second = x.chunk(2, -1)
    return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()  # at: position-by-batch


class Layer(nn.Module):
    def __init__(self, width, heads, bug):
        super().__init__()
        self.size, self.bug = width // heads, bug
        self.wq, self.wo = nn.Linear(width, width, bias=False), nn.Linear(width, width, bias=False)
        self.wk, self.wv = nn.Linear(width, width // 2, bias=False), nn.Linear(width, width // 2, bias=False)
        self.gate, self.up = nn.Linear(width, 2 * width, bias=False), nn.Linear(width, 2 * width, bias=False)
        self.down = nn.Linear(2 * width, width, bias=False)
        self.before, self.between = RMSNorm(width, bug), RMSNorm(width, bug)

    def split(self, x):
        if self.bug == "split-scrambled":
            return x.reshape(len(x), -1, x.shape[1], self.size)  # at: split-scrambled
        return x.unflatten(2, (-1, self.size)).swapaxes(1, 2)

    def forward(self, x):
        bug, h = self.bug, self.before(x)
        q, k, v = rotate(self.split(self.wq(h)), bug), rotate(self.split(self.wk(h)), bug), self.split(self.wv(h))
        past = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).tril()
        masks = {"mask-inverted": ~past, "mask-added": past.to(x.dtype), "row-masked": past.tril(-1)}
        options = {
            "attn_mask": masks.get(bug),
            "is_causal": bug not in (*masks, "no-causal"),
            "scale": {"no-scale": 1.0, "width-scale": x.shape[-1] ** -0.5}.get(bug),
            "dropout_p": 0.1 if self.training or bug == "dropout-eval" else 0.0,
            "enable_gqa": True,
        }
        attend = partial(F.scaled_dot_product_attention, **options)
        y = attend(q, k, v)  # at: no-scale width-scale mask-inverted mask-added row-masked no-causal dropout-eval
        y = y.contiguous() if bug == "merge-scrambled" else y.swapaxes(1, 2)
        x = x + self.wo(y.reshape(x.shape))  # at: merge-scrambled
        h = self.between(x)
        gate = F.silu(self.gate(h))
        return x + self.down((gate.detach() if bug == "detached" else gate) * self.up(h))  # at: detached


class Llama(nn.Module):
    def __init__(self, bug=None, vocab=23, width=16, heads=4, layers=2):
        super().__init__()
        self.embed = nn.Embedding(vocab, width)
        self.layers = nn.Sequential(*(Layer(width, heads, bug) for _ in range(layers)))
        self.norm, self.head = RMSNorm(width, bug), nn.Linear(width, vocab, bias=False)

    def forward(self, tokens):
        x = self.embed(tokens)  # at: no-position
        return {"logits": self.head(self.norm(self.layers(x)))}
