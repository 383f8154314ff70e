"""A sentence classifier with one mistake. It trains, but its answer for a sentence is not always the same."""

import torch
from torch import nn


class Classifier(nn.Module):
    def __init__(self, vocab, width, heads):
        super().__init__()
        self.tokens = nn.Embedding(vocab, width)
        self.positions = nn.Embedding(64, width)
        self.layer = nn.TransformerEncoderLayer(width, heads, dim_feedforward=4 * width)
        self.classes = nn.Linear(width, 2)

    def forward(self, ids):
        x = self.tokens(ids) + self.positions(torch.arange(ids.shape[1]))
        x = self.layer(x)
        return self.classes(x.mean(dim=1))
