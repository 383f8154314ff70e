"""An encoder-decoder in the manner of the Annotated Transformer: 0/1 masks, -1e9, a hand-written LayerNorm."""

import math

import torch
import torch.nn.functional as F
from torch import nn


class LayerNorm(nn.Module):
    def __init__(self, width, bug):
        super().__init__()
        self.gain, self.shift, self.bug = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width)), bug

    def forward(self, x):
        over = (-2, -1) if self.bug == "norm-across" else -1
        mean = x.mean(over, keepdim=True)  # at: norm-across
        var = x.var(over, keepdim=True, unbiased=self.bug == "norm-unbiased")  # at: norm-unbiased
        return self.gain * (x - mean) / torch.sqrt(var + 1e-5) + self.shift


def attention(query, key, value, mask, width, bug):
    divisor = {"no-scale": 1, "width-scale": math.sqrt(width)}.get(bug, math.sqrt(query.size(-1)))
    scores = torch.matmul(query, key.transpose(-2, -1)) / divisor  # at: no-scale width-scale
    if mask is not None and bug == "mask-added":
        scores = scores + mask.float()  # at: mask-added
    elif mask is not None:
        hidden = mask == (1 if bug == "mask-inverted" else 0)  # at: mask-inverted
        fill = -math.inf if bug == "row-masked" else -1e9
        scores = scores.masked_fill(hidden, fill)  # at: mask-inverted row-masked no-causal no-padding
    p = scores.softmax(dim=-2 if bug == "softmax-queries" else -1)  # at: softmax-queries no-causal no-padding
    return torch.matmul(p, value)


class MultiHeaded(nn.Module):
    def __init__(self, width, heads, bug):
        super().__init__()
        self.h, self.d_k, self.bug = heads, width // heads, bug
        self.linears = nn.ModuleList(nn.Linear(width, width) for _ in range(4))

    def split(self, x):
        if self.bug == "split-scrambled":
            return x.view(x.size(0), self.h, -1, self.d_k)  # at: split-scrambled
        return x.view(x.size(0), -1, self.h, self.d_k).transpose(1, 2)

    def forward(self, query, key, value, mask):
        query, key, value = (self.split(f(x)) for f, x in zip(self.linears, (query, key, value), strict=False))
        x = attention(query, key, value, None if mask is None else mask.unsqueeze(1), self.h * self.d_k, self.bug)
        if self.bug != "merge-scrambled":
            x = x.transpose(1, 2)
        x = x.contiguous().view(x.size(0), -1, self.h * self.d_k)  # at: merge-scrambled
        return self.linears[-1](x)


class Layer(nn.Module):
    def __init__(self, width, heads, cross, bug):
        super().__init__()
        self.bug = bug
        self.self_attn = MultiHeaded(width, heads, bug)
        self.src_attn = MultiHeaded(width, heads, bug) if cross else None
        self.w_1, self.w_2 = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        self.norms = nn.ModuleList(LayerNorm(width, bug) for _ in range(3 if cross else 2))

    def forward(self, x, mask, memory=None, memory_mask=None):
        y = self.norms[0](x)
        x = x + self.self_attn(y, y, y, mask)
        if self.src_attn is not None:
            x = x + self.src_attn(self.norms[2](x), memory, memory, memory_mask)
        hidden = self.w_1(self.norms[1](x)).relu()
        if self.bug == "detached":
            hidden = hidden.detach()  # at: detached
        return x + self.w_2(F.dropout(hidden, 0.1, self.training or self.bug == "dropout-eval"))  # at: dropout-eval


class Annotated(nn.Module):
    def __init__(self, bug=None, vocab=23, width=16, heads=4, layers=2):
        super().__init__()
        self.bug, self.width = bug, width
        self.src_embed, self.tgt_embed = nn.Embedding(vocab, width), nn.Embedding(vocab, width)
        angles = torch.arange(64)[:, None] * torch.exp(torch.arange(0, width, 2) * -math.log(10000) / width)
        self.register_buffer("pe", torch.stack([angles.sin(), angles.cos()], -1).flatten(1)[None])
        self.encoder = nn.ModuleList(Layer(width, heads, False, bug) for _ in range(layers))
        self.decoder = nn.ModuleList(Layer(width, heads, True, bug) for _ in range(layers))
        self.encoder_norm, self.decoder_norm = LayerNorm(width, bug), LayerNorm(width, bug)
        self.generator = nn.Linear(width, vocab)

    def embed(self, table, ids):
        x = table(ids)  # at: no-position
        if self.bug == "position-by-batch":
            return x + self.pe[0, : x.size(0), None]  # at: position-by-batch
        return x if self.bug == "no-position" else x + self.pe[:, : x.size(1)]

    def forward(self, src, tgt, src_mask):
        src_mask = None if self.bug == "no-padding" else src_mask.unsqueeze(-2)
        square = torch.ones(1, tgt.size(1), tgt.size(1), dtype=torch.long)
        tgt_mask = None if self.bug == "no-causal" else square.tril(-1 if self.bug == "row-masked" else 0)
        memory = self.embed(self.src_embed, src)
        for layer in self.encoder:
            memory = layer(memory, src_mask)
        memory = self.encoder_norm(memory)
        x = self.embed(self.tgt_embed, tgt)
        for layer in self.decoder:
            x = layer(x, tgt_mask, memory, src_mask)
        return self.generator(self.decoder_norm(x)).log_softmax(-1)
