"""The encoder: one block, and the stack of them."""

import math
from collections.abc import Iterable
from typing import cast

from torch import Tensor, nn

from .attention import MultiHeadAttention
from .layers import AddNorm, NormShape, PositionalEncoding, PositionWiseFFN


class EncoderBlock(nn.Module):
    """Self-attention, then the feed-forward network, each followed by a residual sum and a norm."""

    def __init__(
        self,
        num_hiddens: int,
        num_heads: int,
        ffn_num_hiddens: int,
        norm_shape: NormShape | None = None,
        dropout: float = 0.0,
        use_bias: bool = False,
    ) -> None:
        super().__init__()
        self.attention = MultiHeadAttention(num_hiddens, num_heads, dropout, use_bias)
        self.addnorm1 = AddNorm(norm_shape or num_hiddens, dropout)
        self.ffn = PositionWiseFFN(num_hiddens, ffn_num_hiddens, num_hiddens)
        self.addnorm2 = AddNorm(norm_shape or num_hiddens, dropout)

    def forward(self, X: Tensor, valid_lens: Tensor | None = None) -> Tensor:
        attn_out = self.attention(X, X, X, valid_lens)  # every line here is (batch, position, feature)
        Y = self.addnorm1(X, attn_out)
        ffn_out = self.ffn(Y)
        out: Tensor = self.addnorm2(Y, ffn_out)
        return out


class TransformerEncoder(nn.Module):
    """Token ids (batch, position) to one vector per token, (batch, position, feature).

    After a call, `attention_weights` holds each block's weights as (batch*head, query, key).
    """

    def __init__(
        self,
        vocab_size: int,
        num_hiddens: int,
        num_heads: int,
        ffn_num_hiddens: int,
        num_layers: int,
        norm_shape: NormShape | None = None,
        dropout: float = 0.0,
        use_bias: bool = False,
    ) -> None:
        super().__init__()
        self.num_hiddens = num_hiddens
        self.num_layers = num_layers
        self.embedding = nn.Embedding(vocab_size, num_hiddens)
        self.pos_encoding = PositionalEncoding(num_hiddens, dropout)
        self.blks = nn.ModuleDict()
        for i in range(num_layers):
            self.blks[f"block{i}"] = EncoderBlock(
                num_hiddens, num_heads, ffn_num_hiddens, norm_shape, dropout, use_bias
            )
        self.attention_weights: list[Tensor] = []

    def forward(self, X: Tensor, valid_lens: Tensor | None = None) -> Tensor:
        scaled_emb = self.embedding(X) * math.sqrt(self.num_hiddens)  # (batch, position, feature)
        X = self.pos_encoding(scaled_emb)
        self.attention_weights = []
        for block in cast(Iterable[EncoderBlock], self.blks.values()):
            X = block(X, valid_lens)
            folded_weights = block.attention.attention.attention_weights.flatten(0, 1)
            self.attention_weights.append(folded_weights)
        return cast(Tensor, X)
