"""A deep stack of the Transformer's feed-forward sublayers, with or without their residual connections."""

from torch import Tensor, nn


class Layer(nn.Module):
    def __init__(self, width: int, residual: bool, norm: bool) -> None:
        super().__init__()
        self.residual = residual
        self.ffn = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width))
        self.norm = nn.LayerNorm(width) if norm else nn.Identity()

    def forward(self, X: Tensor) -> Tensor:
        Y = self.ffn(X)
        if self.residual:
            Y = X + Y
        out: Tensor = self.norm(Y)
        return out


class Stack(nn.Module):
    def __init__(self, width: int, depth: int, residual: bool, norm: bool) -> None:
        super().__init__()
        self.layers = nn.Sequential(*(Layer(width, residual, norm) for _ in range(depth)))
        self.head = nn.Linear(width, 1)

    def forward(self, X: Tensor) -> Tensor:
        out: Tensor = self.head(self.layers(X))
        return out
