"""A sequence-first decoder written with einsum. Q is scaled before the product, and the mask is added."""

import math

import torch
from torch import nn


def standardise(x, bug):
    centred = x - x.mean(0 if bug == "norm-across" else -1, keepdim=True)  # at: norm-across
    count = x.shape[-1] - (bug == "norm-unbiased")
    variance = centred.pow(2).sum(-1, keepdim=True) / count  # at: norm-unbiased
    return centred / (variance + 1e-5).sqrt()


class Mixer(nn.Module):
    def __init__(self, width, heads, bug):
        super().__init__()
        self.heads, self.bug = heads, bug
        self.to_q, self.to_k, self.to_v, self.to_out = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)

    def split(self, x):
        length, batch, _ = x.shape
        if self.bug == "split-scrambled":
            return x.view(self.heads, length, batch, -1).permute(1, 2, 0, 3)  # at: split-scrambled
        return x.view(length, batch, self.heads, -1)

    def forward(self, x, allowed):
        bug = self.bug
        q, k, v = self.split(self.to_q(x)), self.split(self.to_k(x)), self.split(self.to_v(x))
        if bug != "no-scale":
            q = q * (x if bug == "width-scale" else q).shape[-1] ** -0.5  # at: width-scale
        energy = torch.einsum("ibhd,jbhd->ijbh", q, k)  # at: no-scale width-scale
        penalty = torch.where(~allowed if bug == "mask-inverted" else allowed, 0.0, -math.inf)  # at: mask-inverted
        penalty = allowed.float() if bug == "mask-added" else penalty
        energy = energy + penalty  # at: mask-added mask-inverted row-masked no-causal
        share = energy.softmax(0 if bug == "softmax-queries" else 1)  # at: softmax-queries no-causal
        mixed = torch.einsum("ijbh,jbhd->bhid" if bug == "merge-scrambled" else "ijbh,jbhd->ibhd", share, v)
        x = standardise(x + self.to_out(mixed.reshape(x.shape)), bug)  # at: merge-scrambled
        hidden = self.up(x).relu()
        if self.training or bug == "dropout-eval":
            hidden = hidden * (torch.rand_like(hidden) > 0.1) / 0.9  # at: dropout-eval
        if bug == "detached":
            hidden = hidden.detach()  # at: detached
        return standardise(x + self.down(hidden), bug)


class Einsum(nn.Module):
    def __init__(self, bug=None, vocab=23, width=16, heads=4, layers=2):
        super().__init__()
        self.bug = bug
        self.table, self.where = nn.Embedding(vocab, width), nn.Parameter(torch.randn(32, 1, width))
        self.stack = nn.ModuleList(Mixer(width, heads, bug) for _ in range(layers))
        self.read_out = nn.Linear(width, vocab)

    def forward(self, tokens, lengths):
        """`tokens` is (position, batch)."""
        length, batch = tokens.shape
        x = self.table(tokens)  # at: no-position
        if self.bug == "position-by-batch":
            x = x + self.where[:batch, 0]  # at: position-by-batch
        elif self.bug != "no-position":
            x = x + self.where[:length]
        steps = torch.arange(length)
        allowed = torch.ones(length, length, batch, 1, dtype=torch.bool)
        if self.bug != "no-causal":
            allowed = allowed & (steps[:, None] - int(self.bug == "row-masked") >= steps)[:, :, None, None]
        allowed = allowed & (steps[:, None] < lengths)[None, :, :, None]
        for layer in self.stack:
            x = layer(x, allowed)
        return self.read_out(x)
