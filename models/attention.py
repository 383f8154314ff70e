"""Scaled dot-product attention and multi-head attention."""

import math

import torch
from torch import Tensor, nn

Cache = dict[str, Tensor]


def mask_from_lengths(valid_lens: Tensor, scores: Tensor) -> Tensor:
    """True for the keys that come before the length: one length per sample, or one per sample and query."""
    batch, num_queries, num_keys = scores.shape[0], scores.shape[-2], scores.shape[-1]
    if valid_lens.shape not in ((batch,), (batch, num_queries)):
        raise ValueError(
            f"valid_lens: its shape is {tuple(valid_lens.shape)}, but the batch has {batch} samples. "
            f"Give one length per sample, ({batch},), or one per query, ({batch}, {num_queries})."
        )
    lengths = valid_lens[:, None, None] if valid_lens.dim() == 1 else valid_lens[:, :, None]  # (batch, query, 1)
    if scores.dim() == 4:
        lengths = lengths[:, None]  # every head of a sample shares its lengths
    key_positions = torch.arange(num_keys, device=scores.device)
    visible = key_positions < lengths
    return visible


class DotProductAttention(nn.Module):
    """softmax(Q Kᵀ / √d) V, on (batch, head, position, head_dim) or (batch, position, feature).

    A key is hidden if it lies at or past `valid_lens`, or where the boolean `mask` is False.
    A query that may see no key (a length of 0) gets all-zero weights, and so an all-zero output.
    """

    def __init__(self, dropout: float = 0.0) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.attention_weights = torch.empty(0)

    def forward(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        valid_lens: Tensor | None = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        head_dim = queries.shape[-1]
        scores = queries @ keys.transpose(-2, -1) / math.sqrt(head_dim)  # (batch, head, query, key)
        if mask is not None and mask.dtype != torch.bool:
            raise ValueError(f"mask: it holds {mask.dtype}. Give booleans, True where a key may be seen.")
        if valid_lens is not None:
            within_length = mask_from_lengths(valid_lens, scores)
            mask = within_length if mask is None else mask & within_length
        if mask is None:
            weights = scores.softmax(dim=-1)
        else:
            masked_scores = scores.masked_fill(~mask, -math.inf)  # -1e9 would not fit float16
            sees_a_key = mask.any(dim=-1, keepdim=True)
            if sees_a_key.all():
                weights = masked_scores.softmax(dim=-1)
            else:  # the softmax of a row that is all -inf is NaN
                weights = masked_scores.masked_fill(~sees_a_key, 0).softmax(dim=-1) * sees_a_key
        self.attention_weights = weights.detach()
        context: Tensor = self.dropout(weights) @ values  # (batch, head, query, head_dim)
        return context


class MultiHeadAttention(nn.Module):
    """Concat(head_1, …, head_h) W_o, where head_i = Attention(Q W_q, K W_k, V W_v) on its share of the features.

    `mask` broadcasts against (batch, head, query, key). With a `cache`, the keys and values
    of this call are appended to those of earlier calls, and the queries attend to them all.
    """

    def __init__(self, num_hiddens: int, num_heads: int, dropout: float = 0.0, use_bias: bool = False) -> None:
        super().__init__()
        if num_heads < 1 or num_hiddens % num_heads:
            divisors = [count for count in range(1, num_hiddens + 1) if num_hiddens % count == 0]
            nearest = sorted(sorted(divisors, key=lambda count: (abs(count - num_heads), -count))[:3])
            choices = " or ".join(", ".join(map(str, nearest)).rsplit(", ", 1))
            raise ValueError(f"num_heads: {num_hiddens} features do not split into {num_heads} heads. Try {choices}.")
        self.num_heads = num_heads
        self.head_dim = num_hiddens // num_heads
        self.attention = DotProductAttention(dropout)
        self.W_q = nn.Linear(num_hiddens, num_hiddens, bias=use_bias)
        self.W_k = nn.Linear(num_hiddens, num_hiddens, bias=use_bias)
        self.W_v = nn.Linear(num_hiddens, num_hiddens, bias=use_bias)
        self.W_o = nn.Linear(num_hiddens, num_hiddens, bias=use_bias)

    def forward(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        valid_lens: Tensor | None = None,
        mask: Tensor | None = None,
        cache: Cache | None = None,
    ) -> Tensor:
        heads = (self.num_heads, self.head_dim)
        Q = self.W_q(queries).unflatten(-1, heads).transpose(1, 2)  # (batch, head, query, head_dim)
        K = self.W_k(keys).unflatten(-1, heads).transpose(1, 2)  # (batch, head, key, head_dim)
        V = self.W_v(values).unflatten(-1, heads).transpose(1, 2)  # (batch, head, key, head_dim)
        if cache is not None:
            if cache:
                K = torch.cat([cache["keys"], K], dim=2)
                V = torch.cat([cache["values"], V], dim=2)
            cache["keys"], cache["values"] = K, V
        context = self.attention(Q, K, V, valid_lens, mask)  # (batch, head, query, head_dim)
        merged = context.transpose(1, 2).flatten(2)  # (batch, query, feature)
        out: Tensor = self.W_o(merged)
        return out
