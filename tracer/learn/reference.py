"""What each exercise must compute: the built-in model's parts, behind the signatures of the starter files."""

from copy import deepcopy
from importlib import import_module
from typing import Self

import torch
from torch import Tensor, nn

models = import_module("tracer.models")


class Reference(nn.Module):
    """A reference has every bias, so that the weights of any solution find a place in it."""

    def dropouts(self) -> list[str]:
        """Return the paths of the dropouts that a solution must have too. Those on attention weights are left open."""
        found = [path for path, module in self.named_modules() if isinstance(module, nn.Dropout)]
        return [path for path in found if not path.endswith("attention.dropout")]

    def without_eps(self) -> Self:
        """Return a copy whose norms add nothing to the variance. A solution's eps may lie between that and ours."""
        copy = deepcopy(self)
        for module in copy.modules():
            if isinstance(module, nn.LayerNorm):
                module.eps = 0
        return copy


class DotProductAttention(Reference):
    def __init__(self) -> None:
        super().__init__()
        self.attention = models.DotProductAttention()

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None) -> object:
        return self.attention(queries, keys, values, mask=mask)


class MultiHeadAttention(Reference):
    def __init__(self, num_hiddens: int, num_heads: int) -> None:
        super().__init__()
        self.heads = models.MultiHeadAttention(num_hiddens, num_heads, use_bias=True)

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None) -> object:
        return self.heads(queries, keys, values, mask=mask)


class PositionWiseFFN(Reference):
    def __init__(self, num_hiddens: int, ffn_num_hiddens: int, dropout: float) -> None:
        super().__init__()
        self.ffn = models.PositionWiseFFN(num_hiddens, ffn_num_hiddens, num_hiddens, dropout)

    def forward(self, X: Tensor) -> object:
        return self.ffn(X)


class PositionalEncoding(Reference):
    def __init__(self, num_hiddens: int, dropout: float, max_len: int) -> None:
        super().__init__()
        self.positions = models.PositionalEncoding(num_hiddens, dropout, max_len)

    def forward(self, X: Tensor) -> object:
        return self.positions(X)


class EncoderLayer(Reference):
    def __init__(self, num_hiddens: int, num_heads: int, ffn_num_hiddens: int, dropout: float) -> None:
        super().__init__()
        self.block = models.EncoderBlock(num_hiddens, num_heads, ffn_num_hiddens, dropout=dropout, use_bias=True)

    def forward(self, X: Tensor, mask: Tensor | None = None) -> object:
        Y = self.block.addnorm1(X, self.block.attention(X, X, X, mask=mask))
        return self.block.addnorm2(Y, self.block.ffn(Y))


class DecoderLayer(Reference):
    def __init__(self, num_hiddens: int, num_heads: int, ffn_num_hiddens: int, dropout: float) -> None:
        super().__init__()
        self.block = models.DecoderBlock(num_hiddens, num_heads, ffn_num_hiddens, dropout=dropout, use_bias=True)

    def forward(self, X: Tensor, memory: Tensor, memory_mask: Tensor | None = None) -> object:
        causal = torch.ones(X.shape[1], X.shape[1], dtype=torch.bool).tril()
        Y = self.block.addnorm1(X, self.block.attention1(X, X, X, mask=causal))
        Z = self.block.addnorm2(Y, self.block.attention2(Y, memory, memory, mask=memory_mask))
        return self.block.addnorm3(Z, self.block.ffn(Z))


class Transformer(Reference):
    def __init__(self, **settings: float) -> None:
        super().__init__()
        self.model = models.Transformer(**settings, use_bias=True)

    def forward(self, src: Tensor, tgt: Tensor, valid_lens: Tensor | None = None) -> object:
        return self.model(src, tgt, valid_lens)
