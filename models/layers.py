"""The small parts: feed-forward network, residual sum with its norm, and positional encoding."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

NormShape = int | Sequence[int]


class PositionWiseFFN(nn.Module):
    """max(0, X W₁ + b₁) W₂ + b₂, the same at every position, with optional dropout after the ReLU."""

    def __init__(self, ffn_num_input: int, ffn_num_hiddens: int, ffn_num_outputs: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.dense1 = nn.Linear(ffn_num_input, ffn_num_hiddens)
        self.relu = nn.ReLU()
        self.dropout = nn.Dropout(dropout) if dropout else None
        self.dense2 = nn.Linear(ffn_num_hiddens, ffn_num_outputs)

    def forward(self, X: Tensor) -> Tensor:
        hidden = self.relu(self.dense1(X))  # (batch, position, ffn_num_hiddens)
        if self.dropout is not None:
            hidden = self.dropout(hidden)
        out: Tensor = self.dense2(hidden)  # (batch, position, ffn_num_outputs)
        return out


class AddNorm(nn.Module):
    """LayerNorm(dropout(Y) + X), where X went into a sublayer and Y came out of it."""

    def __init__(self, norm_shape: NormShape, dropout: float = 0.0) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.ln = nn.LayerNorm(norm_shape if isinstance(norm_shape, int) else list(norm_shape))

    def forward(self, X: Tensor, Y: Tensor) -> Tensor:
        Y_drop = self.dropout(Y)
        residual = Y_drop + X
        out: Tensor = self.ln(residual)
        return out


class PositionalEncoding(nn.Module):
    """X + P, where P[p, 2i] = sin(p / 10000^(2i/d)) and P[p, 2i+1] is the cosine of the same angle."""

    P: Tensor

    def __init__(self, num_hiddens: int, dropout: float = 0.0, max_len: int = 5000) -> None:
        super().__init__()
        self.num_hiddens = num_hiddens
        self.max_len = max_len
        self.dropout = nn.Dropout(dropout)
        positions = torch.arange(max_len, dtype=torch.float64)[:, None]
        angles = positions / 10000 ** (torch.arange(0, num_hiddens, 2, dtype=torch.float64) / num_hiddens)
        P = torch.zeros(max_len, num_hiddens)
        P[:, 0::2] = angles.sin()
        P[:, 1::2] = angles.cos()[:, : num_hiddens // 2]
        self.register_buffer("P", P, persistent=False)

    def forward(self, X: Tensor, start: int = 0) -> Tensor:
        """`start` is the position of X's first token: not 0 when decoding goes on from a cache."""
        end = start + X.shape[1]
        if end > self.max_len:
            raise ValueError(f"The sequence has {end} positions, but only {self.max_len} are encoded. Shorten it.")
        encoding = self.P[start:end]  # (position, feature)
        encoded = X + encoding  # (batch, position, feature)
        out: Tensor = self.dropout(encoded)
        return out
