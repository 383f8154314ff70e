import torch
from step2_multi_head import MultiHeadAttention
from step3_feed_forward import PositionWiseFFN
from torch import nn


class DecoderLayer(nn.Module):
    def __init__(self, num_hiddens, num_heads, ffn_num_hiddens, dropout=0.0):
        super().__init__()
        self.cross = MultiHeadAttention(num_hiddens, num_heads)
        self.own = MultiHeadAttention(num_hiddens, num_heads)
        self.ff = PositionWiseFFN(num_hiddens, ffn_num_hiddens)
        self.norms = nn.ModuleList(nn.LayerNorm(num_hiddens) for _ in range(3))
        self.drop = nn.Dropout(dropout)

    def forward(self, X, memory, memory_mask=None):
        causal = torch.tril(torch.ones(1, 1, X.size(1), X.size(1))).bool()
        Y = self.norms[0](X + self.drop(self.own(X, X, X, causal)))
        Z = self.norms[1](Y + self.drop(self.cross(Y, memory, memory, memory_mask)))
        return self.norms[2](Z + self.drop(self.ff(Z)))
