"""A beginner's way: a module for each head, Python loops, NumPy for the table, and convolutions as in the paper."""

import copy

import numpy as np
import torch
from torch import nn


def attend(q, k, v, mask):
    scores = torch.bmm(q, k.permute(0, 2, 1)) / np.sqrt(k.shape[2])
    if mask is not None:
        scores[~mask[:, 0].expand_as(scores)] = -1e6
    return torch.bmm(nn.Softmax(dim=2)(scores), v)


class DotProductAttention(nn.Module):
    def forward(self, queries, keys, values, mask=None):
        return torch.stack([attend(queries[:, h], keys[:, h], values[:, h], mask) for h in range(keys.shape[1])], 1)


class Head(nn.Module):
    def __init__(self, width, size):
        super().__init__()
        self.key, self.query, self.value = (nn.Linear(width, size, bias=False) for _ in range(3))

    def forward(self, q, k, v, mask):
        return attend(self.query(q), self.key(k), self.value(v), mask)


class MultiHeadAttention(nn.Module):
    def __init__(self, num_hiddens, num_heads):
        super().__init__()
        self.heads = nn.ModuleList([Head(num_hiddens, num_hiddens // num_heads) for _ in range(num_heads)])
        self.proj = nn.Linear(num_hiddens, num_hiddens)
        self.spare = nn.Linear(3, 3)

    def forward(self, queries, keys, values, mask=None):
        print("heads:", len(self.heads))
        return self.proj(torch.cat([head(queries, keys, values, mask) for head in self.heads], dim=-1))


class PositionWiseFFN(nn.Module):
    def __init__(self, num_hiddens, ffn_num_hiddens, dropout=0.0):
        super().__init__()
        self.conv1 = nn.Conv1d(num_hiddens, ffn_num_hiddens, 1)
        self.conv2 = nn.Conv1d(ffn_num_hiddens, num_hiddens, 1)
        self.drop = nn.Dropout(dropout)

    def forward(self, X):
        return self.conv2(self.drop(self.conv1(X.transpose(1, 2)).relu())).transpose(1, 2)


class PositionalEncoding(nn.Module):
    def __init__(self, num_hiddens, dropout=0.0, max_len=5000):
        super().__init__()
        table = np.zeros((max_len, num_hiddens))
        for i in range(0, num_hiddens, 2):
            table[:, i] = np.sin(np.arange(max_len) / 10000 ** (i / num_hiddens))
            table[:, i + 1] = np.cos(np.arange(max_len) / 10000 ** (i / num_hiddens))
        self.table = nn.Parameter(torch.FloatTensor(table), requires_grad=False)
        self.drop = nn.Dropout(dropout)

    def forward(self, X):
        return self.drop(torch.stack([sample + self.table[: len(sample)] for sample in X]))


class EncoderLayer(nn.Module):
    def __init__(self, num_hiddens, num_heads, ffn_num_hiddens, dropout=0.0):
        super().__init__()
        self.parts = nn.ModuleDict()
        self.parts["attention"] = MultiHeadAttention(num_hiddens, num_heads)
        self.parts["ffn"] = PositionWiseFFN(num_hiddens, ffn_num_hiddens, dropout)
        self.norms = nn.ModuleList([nn.LayerNorm(num_hiddens, eps=1e-12) for _ in range(3)])
        self.drop = nn.Dropout(dropout)

    def chain(self, X, sublayers):
        for norm, sublayer in zip(self.norms, sublayers, strict=False):
            out = self.drop(sublayer(X))
            out += X
            X = norm(out)
        return X

    def forward(self, X, mask=None):
        return self.chain(X, [lambda x: self.parts["attention"](x, x, x, mask), self.parts["ffn"]])


class DecoderLayer(EncoderLayer):
    def __init__(self, num_hiddens, num_heads, ffn_num_hiddens, dropout=0.0):
        super().__init__(num_hiddens, num_heads, ffn_num_hiddens, dropout)
        self.cross = copy.deepcopy(self.parts["attention"])

    def forward(self, X, memory, memory_mask=None):
        causal = torch.from_numpy(np.triu(np.ones((1, 1, X.shape[1], X.shape[1])), k=1)) == 0
        own, cross = self.parts["attention"], self.cross
        sublayers = [lambda x: own(x, x, x, causal), lambda x: cross(x, memory, memory, memory_mask), self.parts["ffn"]]
        return self.chain(X, sublayers)


class Transformer(nn.Module):
    def __init__(self, vocab_size, num_hiddens, num_heads, ffn_num_hiddens, num_layers, dropout=0.0):
        super().__init__()
        layers = (kind(num_hiddens, num_heads, ffn_num_hiddens, dropout) for kind in (EncoderLayer, DecoderLayer))
        self.encoder, self.decoder = (nn.ModuleList(copy.deepcopy(x) for _ in range(num_layers)) for x in layers)
        self.tables = nn.ModuleList(nn.Embedding(vocab_size, num_hiddens, padding_idx=0) for _ in range(2))
        self.positions = nn.ModuleList(PositionalEncoding(num_hiddens, dropout) for _ in range(2))
        self.out = nn.Linear(num_hiddens, vocab_size, bias=False)
        self.out.weight = self.tables[1].weight

    def forward(self, src, tgt, valid_lens=None):
        mask = torch.ones(len(src), 1, 1, src.shape[1], dtype=torch.bool)
        for sample, length in enumerate([] if valid_lens is None else valid_lens):
            mask[sample, :, :, length:] = False
        x = self.positions[0](self.tables[0](src) * np.sqrt(self.out.in_features))
        for layer in self.encoder:
            x = layer(x, mask)
        y = self.positions[1](self.tables[1](tgt) * np.sqrt(self.out.in_features))
        for layer in self.decoder:
            y = layer(y, x, mask)
        return self.out(y)
