"""An encoder-decoder in the manner of Dive into Deep Learning: heads folded into the batch, masks from lengths."""

import math

import torch
from torch import nn


def masked_softmax(X, valid_lens, bug):
    if valid_lens is not None:
        shape = X.shape
        valid_lens = valid_lens.repeat_interleave(shape[1]) if valid_lens.dim() == 1 else valid_lens.reshape(-1)
        X = X.reshape(-1, shape[-1])
        mask = torch.arange(shape[-1], dtype=torch.float32)[None, :] < valid_lens[:, None]
        if bug == "mask-added":
            X = X + mask.float()  # at: mask-added
        elif bug == "mask-inverted":
            X[mask] = -1e6  # at: mask-inverted
        else:
            X[~mask] = -math.inf if bug == "row-masked" else -1e6  # at: row-masked lengths-tiled
        X = X.reshape(shape)
    return torch.softmax(X, dim=1 if bug == "softmax-queries" else -1)  # at: softmax-queries no-causal no-padding


class Attention(nn.Module):
    def __init__(self, width, heads, bug):
        super().__init__()
        self.heads, self.width, self.bug = heads, width, bug
        self.W_q, self.W_k, self.W_v, self.W_o = (nn.Linear(width, width, bias=False) for _ in range(4))

    def fold(self, X):
        if self.bug == "split-scrambled":
            return X.reshape(X.shape[0] * self.heads, X.shape[1], -1)  # at: split-scrambled
        X = X.reshape(X.shape[0], X.shape[1], self.heads, -1).permute(0, 2, 1, 3)
        return X.reshape(-1, X.shape[2], X.shape[3])

    def unfold(self, X):
        if self.bug == "merge-scrambled":
            return X.reshape(-1, X.shape[1], self.width)  # at: merge-scrambled
        X = X.reshape(-1, self.heads, X.shape[1], X.shape[2]).permute(0, 2, 1, 3)
        return X.reshape(X.shape[0], X.shape[1], -1)

    def forward(self, queries, pairs, valid_lens):
        queries, keys, values = self.fold(self.W_q(queries)), self.fold(self.W_k(pairs)), self.fold(self.W_v(pairs))
        if valid_lens is not None and self.bug == "lengths-tiled":
            valid_lens = valid_lens.repeat(self.heads, *[1] * (valid_lens.dim() - 1))  # at: lengths-tiled
        elif valid_lens is not None:
            valid_lens = torch.repeat_interleave(valid_lens, self.heads, dim=0)
        d = {"no-scale": 1, "width-scale": self.width}.get(self.bug, queries.shape[-1])
        scores = torch.bmm(queries, keys.transpose(1, 2)) / math.sqrt(d)  # at: no-scale width-scale
        return self.W_o(self.unfold(torch.bmm(masked_softmax(scores, valid_lens, self.bug), values)))


class AddNorm(nn.Module):
    def __init__(self, width, bug):
        super().__init__()
        self.bug, self.ln = bug, nn.LayerNorm(width)

    def forward(self, X, Y):
        X = X + torch.dropout(Y, 0.2, self.training or self.bug == "dropout-eval")  # at: dropout-eval
        if self.bug == "norm-across":
            X = nn.functional.instance_norm(X.transpose(1, 2)).transpose(1, 2)  # at: norm-across
        elif self.bug == "norm-unbiased":
            X = (X - X.mean(2, keepdim=True)) * (X.var(2, keepdim=True) + 1e-5).rsqrt()  # at: norm-unbiased
        else:
            return self.ln(X)
        return X * self.ln.weight + self.ln.bias


class Block(nn.Module):
    def __init__(self, width, heads, cross, bug):
        super().__init__()
        self.bug = bug
        self.attention1, self.addnorm1 = Attention(width, heads, bug), AddNorm(width, bug)
        if cross:
            self.attention2, self.addnorm2 = Attention(width, heads, bug), AddNorm(width, bug)
        self.dense1, self.dense2 = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        self.addnorm3 = AddNorm(width, bug)

    def forward(self, X, valid_lens, memory=None, memory_lens=None):
        X = self.addnorm1(X, self.attention1(X, X, valid_lens))
        if memory is not None:
            X = self.addnorm2(X, self.attention2(X, memory, memory_lens))
        with torch.set_grad_enabled(torch.is_grad_enabled() and self.bug != "detached"):
            hidden = self.dense1(X)  # at: detached
        return self.addnorm3(X, self.dense2(hidden.relu()))


class Book(nn.Module):
    def __init__(self, bug=None, vocab=23, width=16, heads=4, layers=2):
        super().__init__()
        self.bug = bug
        self.source, self.target = nn.Embedding(vocab, width), nn.Embedding(vocab, width)
        angles = torch.arange(64.0).reshape(-1, 1) / 10000 ** (torch.arange(0, width, 2) / width)
        self.P = torch.zeros(1, 64, width)
        self.P[:, :, 0::2], self.P[:, :, 1::2] = angles.sin(), angles.cos()
        self.encoder = nn.ModuleList(Block(width, heads, False, bug) for _ in range(layers))
        self.decoder = nn.ModuleList(Block(width, heads, True, bug) for _ in range(layers))
        self.dense = nn.Linear(width, vocab)

    def embed(self, table, ids):
        X = table(ids)  # at: no-position
        if self.bug == "position-by-batch":
            return X + self.P.transpose(0, 1)[: X.shape[0]]  # at: position-by-batch
        return X if self.bug == "no-position" else X + self.P[:, : X.shape[1], :]

    def forward(self, src, tgt, valid_lens):
        valid_lens = None if self.bug == "no-padding" else valid_lens
        first = 0 if self.bug == "row-masked" else 1
        steps = torch.arange(first, tgt.shape[1] + first).repeat(tgt.shape[0], 1)
        memory, X = self.embed(self.source, src), self.embed(self.target, tgt)
        for block in self.encoder:
            memory = block(memory, valid_lens)
        for block in self.decoder:
            X = block(X, None if self.bug == "no-causal" else steps, memory, valid_lens)
        return self.dense(X)
