"""An encoder with one mistake. It works until a batch holds sentences of different lengths."""

import math

import torch
from torch import nn


class Encoder(nn.Module):
    def __init__(self, vocab, width):
        super().__init__()
        self.tokens = nn.Embedding(vocab, width)
        self.positions = nn.Embedding(64, width)
        self.query, self.key, self.value = (nn.Linear(width, width) for _ in range(3))

    def forward(self, ids, lengths):
        places = torch.arange(ids.shape[1])
        x = self.tokens(ids) + self.positions(places)
        real = places < lengths[:, None]
        visible = real[:, :, None] & real[:, None, :]
        scores = self.query(x) @ self.key(x).transpose(1, 2) / math.sqrt(x.shape[-1])
        scores = scores.masked_fill(~visible, -math.inf)
        x = x + scores.softmax(dim=-1) @ self.value(x)
        return (x * real[..., None]).sum(dim=1) / lengths[:, None]
