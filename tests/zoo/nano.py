"""A decoder in the manner of nanoGPT: one projection for Q, K and V, pre-norm, learned positions, tied weights."""

import math

import torch
import torch.nn.functional as F
from torch import nn


class CausalSelfAttention(nn.Module):
    def __init__(self, width, heads, bug):
        super().__init__()
        self.n_head, self.bug = heads, bug
        self.c_attn, self.c_proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.register_buffer("bias", torch.ones(32, 32).tril(-1 if bug == "row-masked" else 0).view(1, 1, 32, 32))

    def forward(self, x):
        B, T, C = x.size()
        parts, bug, size = self.c_attn(x).split(C, dim=2), self.bug, C // self.n_head
        if bug == "split-scrambled":
            q, k, v = (part.reshape(B, self.n_head, T, size) for part in parts)  # at: split-scrambled
        else:
            q, k, v = (part.view(B, T, self.n_head, size).transpose(1, 2) for part in parts)
        att = q @ k.transpose(-2, -1)  # at: no-scale
        if bug != "no-scale":
            att = att * (1.0 / math.sqrt(C if bug == "width-scale" else size))  # at: width-scale
        allowed = self.bias[:, :, :T, :T]
        if bug == "mask-added":
            att = att + allowed  # at: mask-added
        elif bug != "no-causal":
            att = att.masked_fill(allowed == int(bug == "mask-inverted"), -math.inf)  # at: mask-inverted row-masked
        att = F.softmax(att, dim=2 if bug == "softmax-queries" else -1)  # at: softmax-queries no-causal
        att = F.dropout(att, 0.1, self.training or bug == "dropout-eval")  # at: dropout-eval
        y = att @ v
        if bug != "merge-scrambled":
            y = y.transpose(1, 2)
        y = y.contiguous().view(B, T, C)  # at: merge-scrambled
        return self.c_proj(y)


class Norm(nn.Module):
    def __init__(self, width, bug):
        super().__init__()
        self.weight, self.bug = nn.Parameter(torch.ones(width)), bug

    def forward(self, x):
        if self.bug == "norm-across":
            return F.layer_norm(x, x.shape[1:]) * self.weight  # at: norm-across
        if self.bug == "norm-unbiased":
            return (x - x.mean(-1, True)) / (x.std(-1, keepdim=True) + 1e-5) * self.weight  # at: norm-unbiased
        return F.layer_norm(x, self.weight.shape, self.weight)


class Block(nn.Module):
    def __init__(self, width, heads, bug):
        super().__init__()
        self.bug = bug
        self.ln_1, self.attn, self.ln_2 = Norm(width, bug), CausalSelfAttention(width, heads, bug), Norm(width, bug)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x):
        x = x + self.attn(self.ln_1(x))
        y = self.mlp(self.ln_2(x))
        return x + (y.data if self.bug == "detached" else y)  # at: detached


class Nano(nn.Module):
    def __init__(self, bug=None, vocab=23, width=16, heads=4, layers=2):
        super().__init__()
        self.bug = bug
        self.wte, self.wpe = nn.Embedding(vocab, width), nn.Embedding(32, width)
        self.h = nn.ModuleList(Block(width, heads, bug) for _ in range(layers))
        self.ln_f, self.lm_head = Norm(width, bug), nn.Linear(width, vocab, bias=False)
        self.lm_head.weight = self.wte.weight

    def forward(self, idx):
        x = self.wte(idx)  # at: no-position
        if self.bug == "position-by-batch":
            x = x + self.wpe(torch.arange(idx.size(0)))[:, None]  # at: position-by-batch
        elif self.bug != "no-position":
            x = x + self.wpe(torch.arange(idx.size(1)))
        for block in self.h:
            x = block(x)
        return self.lm_head(self.ln_f(x))
