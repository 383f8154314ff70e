"""Multi-head self-attention with one mistake. Every shape is right."""

import math

from torch import nn


class SelfAttention(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)

    def forward(self, x):
        batch, length, width = x.shape
        head_dim = width // self.heads
        q, k, v = (part.view(batch, length, self.heads, head_dim).transpose(1, 2) for part in self.qkv(x).chunk(3, -1))
        scores = q @ k.transpose(-2, -1) / math.sqrt(head_dim)
        weights = scores.softmax(dim=-1)
        context = weights @ v
        merged = context.reshape(batch, length, width)
        return self.out(merged)
