"""A vision Transformer: images in, patches by a convolution, no masks."""

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, width, heads, bug):
        super().__init__()
        self.heads, self.bug = heads, bug
        self.scale = {"no-scale": 1, "width-scale": width}.get(bug, width // heads) ** -0.5
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm([10, width] if bug == "norm-across" else width)
        self.to_qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.fc1, self.fc2 = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)

    def split(self, x):
        if self.bug == "split-scrambled":
            return x.reshape(len(x), self.heads, x.shape[1], -1)  # at: split-scrambled
        return x.reshape(*x.shape[:2], self.heads, -1).permute(0, 2, 1, 3)

    def forward(self, x):
        bug = self.bug
        q, k, v = map(self.split, self.to_qkv(self.norm1(x)).chunk(3, dim=-1))
        dots = torch.matmul(q, k.transpose(-1, -2)) * self.scale  # at: no-scale width-scale
        out = dots.softmax(-2 if bug == "softmax-queries" else -1) @ v  # at: softmax-queries
        out = out if bug == "merge-scrambled" else out.permute(0, 2, 1, 3)
        x = x + self.proj(out.reshape(x.shape))  # at: merge-scrambled
        hidden = self.fc1(self.norm2(x))  # at: norm-across
        hidden = nn.Dropout(0.1)(hidden) if bug == "dropout-eval" else hidden  # at: dropout-eval
        return x + self.fc2(nn.functional.gelu(hidden))


class Vision(nn.Module):
    def __init__(self, bug=None, vocab=23, width=16, heads=4, layers=2):
        super().__init__()
        self.patches = nn.Conv2d(3, width, 4, stride=4)
        self.cls, self.pos = nn.Parameter(torch.zeros(1, 1, width)), nn.Parameter(torch.randn(1, 10, width) * 0.02)
        self.blocks = nn.Sequential(*(Block(width, heads, bug) for _ in range(layers)))
        self.head = nn.Linear(width, vocab)

    def forward(self, images):
        x = self.patches(images).flatten(2).transpose(1, 2)
        x = torch.cat((self.cls.expand(len(x), -1, -1), x), dim=1) + self.pos
        return self.head(self.blocks(x).mean(1))
