"""A classifier with one small module per head, torch.where for the mask, and mean pooling."""

import torch
import torch.nn.functional as F
from torch import nn


class Head(nn.Module):
    def __init__(self, width, size, bug):
        super().__init__()
        self.bug = bug
        self.query, self.key, self.value = (nn.Linear(width, size, bias=False) for _ in range(3))

    def forward(self, x, real):
        q, k, bug = self.query(x), self.key(x), self.bug
        wei = q @ k.mT  # at: no-scale
        if bug != "no-scale":
            wei /= (x if bug == "width-scale" else k).shape[-1] ** 0.5  # at: width-scale
        if bug == "mask-added":
            wei += real[:, None].float()  # at: mask-added
        elif bug == "row-masked":
            wei = torch.where(real[:, None] & real[:, :, None], wei, -torch.inf)  # at: row-masked
        elif bug != "no-padding":
            wei = torch.where((~real if bug == "mask-inverted" else real)[:, None], wei, -1e4)  # at: mask-inverted
        wei = F.softmax(wei, dim=1 if bug == "softmax-queries" else 2)  # at: softmax-queries no-padding
        return wei @ self.value(x)


class Block(nn.Module):
    def __init__(self, width, heads, bug):
        super().__init__()
        self.bug = bug
        self.heads = nn.ModuleList(Head(width, width // heads, bug) for _ in range(heads))
        self.proj, self.ln1, self.ln2 = nn.Linear(width, width), nn.LayerNorm(width), nn.RMSNorm(width)
        self.net = nn.Sequential(nn.Linear(width, 2 * width), nn.SiLU(), nn.Linear(2 * width, width))

    def forward(self, x, real):
        outputs = [head(self.ln1(x), real) for head in self.heads]
        if self.bug == "merge-scrambled":
            merged = torch.stack(outputs, dim=1).view(x.shape)  # at: merge-scrambled
        else:
            merged = torch.cat(outputs, dim=-1)
        x = x + F.dropout(self.proj(merged), 0.1, self.training or self.bug == "dropout-eval")  # at: dropout-eval
        return x + self.net(self.ln2(x))


class Loops(nn.Module):
    def __init__(self, bug=None, vocab=23, width=16, heads=4, layers=2):
        super().__init__()
        self.bug = bug
        self.tokens, self.positions = nn.Embedding(vocab, width, padding_idx=0), nn.Embedding(32, width)
        self.blocks = nn.ModuleList(Block(width, heads, bug) for _ in range(layers))
        self.classes = nn.Linear(width, 3)

    def forward(self, ids, real):
        x = self.tokens(ids)  # at: no-position
        if self.bug == "position-by-batch":
            x = x + self.positions(torch.arange(len(ids))[:, None])  # at: position-by-batch
        elif self.bug != "no-position":
            x = x + self.positions(torch.arange(ids.shape[1]).expand_as(ids))
        for block in self.blocks:
            x = block(x, real)
        return self.classes((x * real[..., None]).sum(1) / real.sum(1, keepdim=True))
