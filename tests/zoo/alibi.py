"""An encoder with ALiBi and a class token. It builds its mask from the pad id and returns one row per sample."""

import torch
from torch import nn


class Attention(nn.Module):
    def __init__(self, width, heads, bug):
        super().__init__()
        self.heads, self.bug = heads, bug
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x, keep):
        (n, t, c), h, bug = x.shape, self.heads, self.bug
        if bug == "split-scrambled":
            q, k, v = self.qkv(x).reshape(3, n, h, t, -1)  # at: split-scrambled
        else:
            q, k, v = self.qkv(x).reshape(n, t, 3, h, -1).permute(2, 0, 3, 1, 4).unbind(0)
        root = {"no-scale": 1, "width-scale": c}.get(bug, c // h) ** -0.25
        logits = torch.einsum("nhkc,nhqc->nhkq", k * root, q * root).mT.flatten(0, 1)  # at: no-scale width-scale
        if bug != "no-position":
            slopes = (0.5 ** torch.arange(1, h + 1)).repeat(n)[:, None, None]
            logits = logits - (slopes * (torch.arange(t) - torch.arange(t)[:, None]).abs()).to(x.dtype)
        keep = keep.repeat(h, 1) if bug == "lengths-tiled" else keep.repeat_interleave(h, 0)  # at: lengths-tiled
        keep = keep[:, None].to(x.dtype)
        if bug == "mask-added":
            logits = logits + keep  # at: mask-added
        elif bug != "no-padding":
            low = torch.finfo(x.dtype).min
            logits = logits + (keep if bug == "mask-inverted" else 1 - keep) * low  # at: mask-inverted lengths-tiled
        p = logits.float().softmax(1 if bug == "softmax-queries" else 2)  # at: softmax-queries no-padding
        y = p.to(x.dtype).unflatten(0, (n, h)) @ v
        y = y if bug == "merge-scrambled" else y.movedim(1, 2)
        return self.out(y.reshape(n, t, c))  # at: merge-scrambled


class Alibi(nn.Module):
    def __init__(self, bug=None, vocab=23, width=16, heads=4, layers=2):
        super().__init__()
        self.bug = bug
        self.table, self.first = nn.Parameter(torch.randn(vocab, width)), nn.Parameter(torch.randn(1, 1, width))
        self.attentions = nn.ModuleList(Attention(width, heads, bug) for _ in range(layers))
        self.ffns = nn.ModuleList(nn.Conv1d(width, width, 1) for _ in range(layers))
        self.label = nn.Linear(width, 2)

    def norm(self, x):
        over = 1 if self.bug == "norm-across" else 2
        correction = int(self.bug == "norm-unbiased")
        var, mean = torch.var_mean(x, over, correction=correction, keepdim=True)  # at: norm-across norm-unbiased
        return (x - mean) * (var + 1e-5) ** -0.5

    def forward(self, words):
        keep = nn.functional.pad(words != 0, (1, 0), value=True)
        x = torch.cat([self.first.expand(len(words), -1, -1), self.table[words]], 1)  # at: no-position
        for attention, ffn in zip(self.attentions, self.ffns, strict=True):
            x = self.norm(x + attention(x, keep))
            x = self.norm(x + ffn(x.mT).mT.tanh())
        return self.label(x[:, 0])
