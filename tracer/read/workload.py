"""What differs between training and inference: the work and memory of attention, its masks, and dropout."""

from typing import NamedTuple

import numpy as np

from .. import ops
from ..core.trace import Trace
from ..core.values import numpy_dtype, widen
from .attention import Attention, find_attention
from .masked import is_masked


class Masked(NamedTuple):
    future: int  # masked scores of later keys,
    own: int  # out of all those of self-attention
    padding: int  # other masked scores,
    cross: int  # out of all those of cross-attention, or of self-attention where there is none


class Workload(NamedTuple):
    """What one self-attention did."""

    queries: int
    keys: int
    multiply_adds: int
    cache_bytes: int  # of its keys and values
    masked: Masked | None  # None if the scores were not kept


def last_layers(trace: Trace) -> list[Workload]:
    """Measure the last self-attention of each top-level call, which is the decoder's."""
    found = [each for each in find_attention(trace) if each.query_axis is not None and each.key_axis is not None]
    cross = next((each for each in reversed(found) if each.cross), None)
    by_call = {each.softmax.top_call: each for each in found if not each.cross}
    return [_workload(own, cross) for own in by_call.values()]


def _workload(own: Attention, cross: Attention | None) -> Workload:
    assert own.query_axis is not None and own.key_axis is not None
    queries, keys = own.weights.shape[own.query_axis], own.weights.shape[own.key_axis]
    multiply_adds = 2 * own.weights.size * own.head_dim  # each weight is one query times one key, and weighs one value
    cache_bytes = sum(step.size * numpy_dtype(step.dtype).itemsize for step in (own.keys, own.values))
    scores, others, masked = own.scores.value, (cross or own).scores.value, None
    if scores is not None and others is not None:
        hidden = np.moveaxis(is_masked(widen(scores)), (own.query_axis, own.key_axis), (-2, -1))
        future = int(np.triu(hidden, keys - queries + 1).sum())
        padding = int(is_masked(widen(others)).sum()) - (0 if cross else future)
        masked = Masked(future, scores.size, padding, others.size)
    return Workload(queries, keys, multiply_adds, cache_bytes, masked)


def count_dropped(trace: Trace) -> tuple[int, int] | None:
    """Return how many non-zero values dropout set to 0 and how many it saw, or None if they were not kept."""
    dropped = seen = 0
    for step in trace.steps:
        if ops.kind(step) == "dropout":
            before, after = step.sources[0].value, step.value
            if before is None or after is None:
                return None
            seen += int(np.count_nonzero(before))
            dropped += int(np.count_nonzero((before != 0) & (after == 0)))
    return dropped, seen
