"""No layer of torch's: bare weights, einsum, one matrix for Q, K and V, and a softmax, norm and dropout by hand."""

import torch
from torch import nn


def weight(*shape):
    return nn.Parameter(torch.randn(shape) * 0.1)


def drop(module, x):
    return x * (torch.rand_like(x) >= module.p) / (1 - module.p) if module.training else x


class DotProductAttention(nn.Module):
    def forward(self, queries, keys, values, mask=None):
        energy = torch.einsum("bhqd,bhkd->bhkq", queries * queries.shape[-1] ** -0.5, keys)
        if mask is not None:
            energy = energy + torch.where(mask, 0.0, float("-inf")).mT
        powers = (energy - energy.amax(2, keepdim=True)).exp()
        shares = powers / powers.sum(2, keepdim=True)
        return torch.einsum("bhkq,bhkd->bhqd", shares, values), shares


class MultiHeadAttention(nn.Module):
    def __init__(self, num_hiddens, num_heads):
        super().__init__()
        self.mix = weight(num_heads, num_hiddens // num_heads, num_hiddens)
        self.vkq = weight(3, num_hiddens, num_heads, num_hiddens // num_heads)

    def forward(self, queries, keys, values, mask=None):
        v, k, q = (torch.einsum("bnm,mhd->bhnd", x, w) for x, w in zip((values, keys, queries), self.vkq, strict=True))
        return torch.einsum("bhnd,hdm->bnm", DotProductAttention()(q, k, v, mask)[0], self.mix)


class PositionWiseFFN(nn.Module):
    def __init__(self, num_hiddens, ffn_num_hiddens, dropout=0.0):
        super().__init__()
        self.b, self.down, self.p = weight(ffn_num_hiddens), weight(ffn_num_hiddens, num_hiddens), dropout
        self.up = weight(num_hiddens, ffn_num_hiddens)

    def forward(self, X):
        return drop(self, (X @ self.up + self.b).clamp(min=0)) @ self.down


class PositionalEncoding(nn.Module):
    def __init__(self, num_hiddens, dropout=0.0, max_len=5000):
        super().__init__()
        self.p = dropout

    def forward(self, X):
        feature = torch.arange(X.shape[2])
        angles = torch.arange(X.shape[1])[:, None] / 10000 ** (feature // 2 * 2 / X.shape[2])
        return drop(self, X + torch.where(feature % 2 == 0, angles.sin(), angles.cos()))


class Residual(nn.Module):
    def __init__(self, width, p):
        super().__init__()
        self.beta, self.gamma, self.p = nn.Parameter(torch.zeros(width)), nn.Parameter(torch.ones(width)), p

    def forward(self, x, y):
        z = drop(self, y) + x
        centred = z - z.mean(-1, keepdim=True)
        return self.gamma * centred / torch.sqrt(centred.pow(2).mean(-1, keepdim=True) + 1e-6) + self.beta


class EncoderLayer(nn.Module):
    def __init__(self, num_hiddens, num_heads, ffn_num_hiddens, dropout=0.0):
        super().__init__()
        self.a, self.b = Residual(num_hiddens, dropout), Residual(num_hiddens, dropout)
        self.think = PositionWiseFFN(num_hiddens, ffn_num_hiddens, dropout)
        self.look = MultiHeadAttention(num_hiddens, num_heads)

    def forward(self, X, mask=None):
        X = self.b(X, self.look(X, X, X, mask))
        return self.a(X, self.think(X))


class DecoderLayer(EncoderLayer):
    def __init__(self, num_hiddens, num_heads, ffn_num_hiddens, dropout=0.0):
        super().__init__(num_hiddens, num_heads, ffn_num_hiddens, dropout)
        self.c, self.look_back = Residual(num_hiddens, dropout), MultiHeadAttention(num_hiddens, num_heads)

    def forward(self, X, memory, memory_mask=None):
        at = torch.arange(X.shape[1])
        X = self.c(X, self.look_back(X, X, X, at[:, None] >= at))
        X = self.b(X, self.look(X, memory, memory, memory_mask))
        return self.a(X, self.think(X))


class Transformer(nn.Module):
    def __init__(self, vocab_size, num_hiddens, num_heads, ffn_num_hiddens, num_layers, dropout=0.0):
        super().__init__()
        sizes = (num_hiddens, num_heads, ffn_num_hiddens, dropout)
        self.words, self.unembed = weight(2, vocab_size, num_hiddens), weight(num_hiddens, vocab_size)
        self.layers = nn.ModuleList(kind(*sizes) for _ in range(num_layers) for kind in (DecoderLayer, EncoderLayer))
        self.place = PositionalEncoding(num_hiddens, dropout)

    def forward(self, src, tgt, valid_lens=None):
        mask = None if valid_lens is None else torch.arange(src.shape[1]) < valid_lens.view(-1, 1, 1, 1)
        x, y = (self.place(self.words[i][ids] * self.words.shape[2] ** 0.5) for i, ids in enumerate((src, tgt)))
        for layer in self.layers[1::2]:
            x = layer(x, mask)
        for layer in self.layers[::2]:
            y = layer(y, x, mask)
        return y @ self.unembed
