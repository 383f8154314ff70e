"""Multi-head attention on its own, as in a first exercise: three float inputs and a boolean mask."""

import math

import torch
from torch import nn


class Lone(nn.Module):
    def __init__(self, bug=None, vocab=23, width=16, heads=4, layers=2):
        super().__init__()
        self.heads, self.bug = heads, bug
        self.Wq, self.Wk, self.Wv, self.Wo = (nn.Parameter(torch.randn(width, width) / 4) for _ in range(4))

    def split(self, x):
        if self.bug == "split-scrambled":
            return x.view(x.shape[0], self.heads, x.shape[1], -1)  # at: split-scrambled
        return torch.stack(x.split(x.shape[-1] // self.heads, dim=-1), dim=1)

    def forward(self, query, key, value, mask):
        """`mask` is (batch, 1, 1, key), True at padding."""
        bug = self.bug
        Q, K, V = self.split(query @ self.Wq), self.split(key @ self.Wk), self.split(value @ self.Wv)
        S = Q @ K.permute(0, 1, 3, 2)  # at: no-scale
        if bug != "no-scale":
            S = S / torch.sqrt(torch.tensor(float((query if bug == "width-scale" else Q).size(-1))))  # at: width-scale
        if bug == "mask-added":
            S = S + mask  # at: mask-added
        elif bug != "no-padding":
            S.masked_fill_(~mask if bug == "mask-inverted" else mask, -math.inf)  # at: mask-inverted
        A = nn.Softmax(dim=2 if bug == "softmax-queries" else 3)(S)  # at: softmax-queries no-padding
        out = (A @ V).reshape(query.shape) if bug == "merge-scrambled" else None  # at: merge-scrambled
        return (torch.cat((A @ V).unbind(1), -1) if out is None else out) @ self.Wo, A
