"""A tagger made of torch.nn's encoder layers, as in PyTorch's tutorials: a sine table, and batch-first data."""

import math

import torch
from torch import nn


class Tutorial(nn.Module):
    def __init__(self, bug=None, vocab=23, width=16, heads=4, layers=2):
        super().__init__()
        self.bug, self.embedding = bug, nn.Embedding(vocab, width)
        angles = torch.arange(64).unsqueeze(1) * torch.exp(torch.arange(0, width, 2) * (-math.log(10000.0) / width))
        self.register_buffer("pe", torch.cat([angles.sin(), angles.cos()], 1).unsqueeze(1))
        layer = nn.TransformerEncoderLayer(width, heads, 2 * width, norm_first=True)
        self.encoder = nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)
        self.tags = nn.Linear(width, 5)

    def forward(self, sentence):
        x = self.embedding(sentence) * math.sqrt(self.embedding.embedding_dim)  # at: no-position
        if self.bug == "position-by-batch":
            x = x + self.pe[: x.size(0)]  # at: position-by-batch
        elif self.bug != "no-position":
            x = x + self.pe[: x.size(1)].transpose(0, 1)
        if self.bug == "batch-first":
            return self.tags(self.encoder(x)).flatten(0, 1)  # at: batch-first
        return self.tags(self.encoder(x.transpose(0, 1)).transpose(0, 1)).flatten(0, 1)
