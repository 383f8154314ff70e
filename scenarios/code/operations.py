"""The single operations of attention, each as a module of its own so that it can be traced."""

import math

import torch
from torch import Tensor, nn


class Scores(nn.Module):
    def forward(self, Q: Tensor, K: Tensor) -> Tensor:
        K_T = K.transpose(-2, -1)  # (batch, head, head_dim, key)
        scores = torch.matmul(Q, K_T)  # (batch, head, query, key)
        return scores


class Scale(nn.Module):
    def forward(self, Q: Tensor, K: Tensor) -> tuple[Tensor, Tensor]:
        scores = Q @ K.transpose(-2, -1)
        scaled = scores / math.sqrt(Q.shape[-1])
        unscaled_weights = scores.softmax(dim=-1)  # only to compare with
        weights = scaled.softmax(dim=-1)
        return weights, unscaled_weights


class MaskedFill(nn.Module):
    def __init__(self, fill: float = -math.inf) -> None:
        super().__init__()
        self.fill = fill

    def forward(self, scores: Tensor, mask: Tensor) -> Tensor:
        hidden = mask == 0
        masked = scores.masked_fill(hidden, self.fill)
        weights = masked.softmax(dim=-1)
        return weights


class Heads(nn.Module):
    def __init__(self, num_heads: int, transpose: bool = True) -> None:
        super().__init__()
        self.num_heads = num_heads
        self.transpose = transpose

    def forward(self, X: Tensor) -> Tensor:
        batch, length, d_model = X.shape
        if not self.transpose:
            scrambled = X.view(batch, self.num_heads, length, -1)  # the right shape, and the wrong numbers
            return scrambled
        cut = X.view(batch, length, self.num_heads, -1)  # (batch, position, head, head_dim)
        heads = cut.transpose(1, 2)  # (batch, head, position, head_dim)
        back = heads.transpose(1, 2).contiguous()  # (batch, position, head, head_dim)
        merged = back.view(batch, length, d_model)  # (batch, position, feature)
        return merged
