"""Tries several ways to hide float16 scores."""

import math

import torch
from torch import Tensor, nn


def raises(scores: Tensor, hidden: Tensor, fill: float) -> bool:
    try:
        scores.masked_fill(hidden, fill)
    except RuntimeError:
        return True
    return False


class HalfMask(nn.Module):
    def forward(self, scores: Tensor, hidden: Tensor, fills: Tensor) -> Tensor:
        in_float16 = fills.half()  # noqa: F841  (only to be looked at)
        refused = torch.tensor([raises(scores, hidden, fill) for fill in fills.tolist()])  # noqa: F841
        weights = scores.masked_fill(hidden, -math.inf).softmax(dim=-1)
        return weights
