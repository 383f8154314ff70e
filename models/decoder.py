"""The decoder: one block, the state that it keeps between tokens, and the stack."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from .attention import Cache, MultiHeadAttention
from .layers import AddNorm, NormShape, PositionalEncoding, PositionWiseFFN
from .quirks import CACHE_INPUTS, EVAL_UNMASKED, POSITION_ZERO, Quirks, parse_quirks


@dataclass
class DecoderState:
    """What the decoder needs besides the new tokens. Each call extends the caches and advances `position`."""

    enc_outputs: Tensor  # (batch, source position, feature)
    enc_valid_lens: Tensor | None  # (batch,)
    cache: list[Cache]  # one per block, empty at first
    position: int = 0


class DecoderBlock(nn.Module):
    """Causal self-attention, attention to the encoder's output, then the feed-forward network.

    `cache` starts as an empty dict. It gains `keys` and `values`, each (batch, head, position, head_dim),
    or with the quirk `cache-inputs` the block's own inputs as `key_values`, (batch, position, feature).
    """

    def __init__(
        self,
        num_hiddens: int,
        num_heads: int,
        ffn_num_hiddens: int,
        norm_shape: NormShape | None = None,
        dropout: float = 0.0,
        use_bias: bool = False,
        quirks: Quirks = None,
    ) -> None:
        super().__init__()
        self.quirks = parse_quirks(quirks)
        self.attention1 = MultiHeadAttention(num_hiddens, num_heads, dropout, use_bias)
        self.addnorm1 = AddNorm(norm_shape or num_hiddens, dropout)
        self.attention2 = MultiHeadAttention(num_hiddens, num_heads, dropout, use_bias)
        self.addnorm2 = AddNorm(norm_shape or num_hiddens, dropout)
        self.ffn = PositionWiseFFN(num_hiddens, ffn_num_hiddens, num_hiddens)
        self.addnorm3 = AddNorm(norm_shape or num_hiddens, dropout)

    def forward(
        self, X: Tensor, enc_outputs: Tensor, enc_valid_lens: Tensor | None = None, cache: Cache | None = None
    ) -> Tensor:
        batch, length, _ = X.shape
        seen = next(iter(cache.values())).shape[-2] if cache else 0
        dec_valid_lens = None
        if self.training or EVAL_UNMASKED not in self.quirks:  # a query sees itself and what came before it
            dec_valid_lens = torch.arange(seen + 1, seen + length + 1, device=X.device).expand(batch, length)
        if cache is not None and CACHE_INPUTS in self.quirks:
            key_values = torch.cat([cache["key_values"], X], dim=1) if cache else X
            cache["key_values"] = key_values
            X2 = self.attention1(X, key_values, key_values, dec_valid_lens)
        else:
            X2 = self.attention1(X, X, X, dec_valid_lens, cache=cache)
        Y = self.addnorm1(X, X2)  # every line from here is (batch, position, feature)
        Y2 = self.attention2(Y, enc_outputs, enc_outputs, enc_valid_lens)
        Z = self.addnorm2(Y, Y2)
        ffn_out = self.ffn(Z)
        out: Tensor = self.addnorm3(Z, ffn_out)
        return out


class TransformerDecoder(nn.Module):
    """Target token ids (batch, position) to logits (batch, position, vocab), all at once or a few per call.

    After a call, `attention_weights` holds the blocks' self-attention weights and their
    cross-attention weights, two lists of (batch*head, query, key).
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
        quirks: Quirks = None,
    ) -> None:
        super().__init__()
        self.num_hiddens = num_hiddens
        self.num_layers = num_layers
        self.quirks = parse_quirks(quirks)
        self.embedding = nn.Embedding(vocab_size, num_hiddens)
        self.pos_encoding = PositionalEncoding(num_hiddens, dropout)
        self.blks = nn.ModuleDict()
        for i in range(num_layers):
            self.blks[f"block{i}"] = DecoderBlock(
                num_hiddens, num_heads, ffn_num_hiddens, norm_shape, dropout, use_bias, quirks
            )
        self.dense = nn.Linear(num_hiddens, vocab_size)
        self.attention_weights: tuple[list[Tensor], list[Tensor]] = ([], [])

    def init_state(self, enc_outputs: Tensor, enc_valid_lens: Tensor | None = None) -> DecoderState:
        return DecoderState(enc_outputs, enc_valid_lens, [{} for _ in self.blks])

    def forward(self, X: Tensor, state: DecoderState) -> Tensor:
        scaled_emb = self.embedding(X) * math.sqrt(self.num_hiddens)  # (batch, position, feature)
        X = self.pos_encoding(scaled_emb, 0 if POSITION_ZERO in self.quirks else state.position)
        self.attention_weights = ([], [])
        for block, cache in zip(cast(Iterable[DecoderBlock], self.blks.values()), state.cache, strict=True):
            X = block(X, state.enc_outputs, state.enc_valid_lens, cache)
            self_weights = block.attention1.attention.attention_weights.flatten(0, 1)
            cross_weights = block.attention2.attention.attention_weights.flatten(0, 1)
            self.attention_weights[0].append(self_weights)
            self.attention_weights[1].append(cross_weights)
        state.position += X.shape[1]
        logits: Tensor = self.dense(X)  # (batch, position, vocab)
        return logits
