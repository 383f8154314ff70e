"""A language model with one mistake. Its training loss falls very fast, and it writes nonsense."""

import torch
from torch import nn


class LanguageModel(nn.Module):
    def __init__(self, vocab, width, heads):
        super().__init__()
        self.tokens = nn.Embedding(vocab, width)
        self.positions = nn.Embedding(64, width)
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
        self.norm = nn.LayerNorm(width)
        self.logits = nn.Linear(width, vocab)

    def forward(self, ids):
        length = ids.shape[1]
        x = self.tokens(ids) + self.positions(torch.arange(length))
        future = torch.ones(length, length).triu(1)
        attended, _ = self.attention(x, x, x, attn_mask=future)
        return self.logits(self.norm(x + attended))
