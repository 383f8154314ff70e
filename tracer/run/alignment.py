"""Which source word each generated token looked at, gathered from the calls of a generation."""

import numpy as np

from ..core.trace import Trace
from ..core.values import Array, widen
from ..read.attention import Attention, find_attention
from ..text import both

SHADES = "·░▒▓█"
WIDTH = 40  # of a row of shades


def _rows(attention: Attention | None, samples: int) -> Array | None:
    """The first sample's weights as (query, key), averaged over the heads."""
    if attention is None or attention.query_axis is None or attention.key_axis is None:
        return None
    weights = attention.weights
    if (value := weights.value) is None or (samples > 1 and weights.axes[0] not in ("batch", "batch*head")):
        return None
    value = np.moveaxis(widen(value), (attention.query_axis, attention.key_axis), (-2, -1))
    rows: Array = value.reshape(samples, -1, *value.shape[-2:])[0].mean(axis=0)
    return rows


def add_alignment(trace: Trace, source: list[str], samples: int) -> None:
    """Adds a table, and `looks_at` to each entry of `meta["generation"]`, if every token has such weights."""
    entries = trace.meta["generation"]
    if not (source and entries):
        return
    last = {attention.softmax.top_call: attention for attention in find_attention(trace) if attention.cross}
    rows: list[Array] = []
    calls = [entry["top_call"] for entry in entries]
    for call in dict.fromkeys(calls):
        found = _rows(last.get(call), samples)
        if found is None or found.shape[1] != len(source) or not np.isfinite(found).all():
            return
        rows += list(found[-calls.count(call) :])
    table = []
    for entry, row in zip(entries, rows, strict=False):
        entry["looks_at"] = int(row.argmax())
        shades = "".join(SHADES[round(weight * 4)] * min(WIDTH // len(source), 2) for weight in row.clip(0, 1).tolist())
        table.append([entry["token"], *([shades] if shades else []), f"{source[row.argmax()]} {row.max():.2f}"])
    columns = ("token", "weights", "most") if len(source) <= WIDTH else ("token", "most")
    title = both("training.alignment.title", source=" ".join(source))
    trace.meta["tables"].append(
        {"title": title, "columns": [both(f"training.alignment.{key}") for key in columns], "rows": table}
    )
