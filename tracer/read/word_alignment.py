"""How much each generated token looked at each source word."""

from collections import Counter

import numpy as np

from ..core.trace import Trace
from ..core.values import Array, widen
from .attention import Attention, find_attention


def word_alignment(trace: Trace, calls: list[int], words: int, samples: int) -> Array | None:
    """Return the last cross-attention's weights as (token, source word), if every token has them.

    `calls` holds the top-level call that chose each token.
    """
    last = {attention.softmax.top_call: attention for attention in find_attention(trace) if attention.cross}
    rows = []
    for call, tokens in Counter(calls).items():
        weights = _first_sample(last[call], samples) if call in last else None
        if weights is None or weights.shape[1] != words or not np.isfinite(weights).all():
            return None
        rows.append(weights[-tokens:])
    return np.concatenate(rows) if rows else None


def _first_sample(attention: Attention, samples: int) -> Array | None:
    """Return the first sample's weights as (query, key), averaged over the heads."""
    weights = attention.weights
    if attention.query_axis is None or attention.key_axis is None:
        return None
    if (value := weights.value) is None or (samples > 1 and weights.axes[0] not in ("batch", "batch*head")):
        return None
    value = np.moveaxis(widen(value), (attention.query_axis, attention.key_axis), (-2, -1))
    rows: Array = value.reshape(samples, -1, *value.shape[-2:])[0].mean(axis=0)
    return rows
