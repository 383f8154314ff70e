"""Training against inference: one table, whose cells are read from a trace of each."""

from typing import Any

import numpy as np

from .. import ops
from ..core.step import Step, steps_in
from ..core.trace import Trace
from ..core.values import numpy_dtype, widen
from ..read.attention import Attention, find_attention
from ..text import both
from ..views.output import number

MEASURED = ["mode", "dropout", "gradients", "weights", "input", "masks", "self_attention", "cache", "cost", "memory"]
MEASURED += ["output", "next_token"]
EXPLAINED = ("purpose", "bottleneck", "parallelism")
HIDDEN = -1e4  # a score this low was masked: models fill in -1e4, -1e6, -1e9 or -inf
Cells = dict[str, Any]


def _cell(key: str, **fields: Any) -> dict[str, str]:
    return both(f"training.modes.cell.{key}", **fields)


def modes_table(training: Trace, inference: Trace) -> dict[str, Any]:
    columns = [_common(training) | _training(training), _common(inference) | _inference(inference)]
    rows = [[key, *(cells.get(key) or _cell("unknown") for cells in columns)] for key in MEASURED]
    rows += [[key, _cell(f"{key}_training"), _cell(f"{key}_inference")] for key in EXPLAINED]
    return {
        "title": both("training.modes.title"),
        "columns": ["", both("training.modes.training"), both("training.modes.inference")],
        "rows": [[both(f"training.modes.{key}"), *cells] for key, *cells in rows],
    }


def _common(trace: Trace) -> Cells:
    whole = len({parameter.owner for module in trace.modules.values() for parameter in module.parameters.values()})
    graded = sum(step.role == "gradient" for step in trace.steps)
    updated = trace.meta["measured"].get("updated", 0)
    return {
        "mode": "train()" if trace.calls[0].training else "eval()",
        "dropout": _dropout(trace),
        "gradients": _cell("gradients_on" if graded else "gradients_off", count=graded, whole=whole),
        "weights": _cell("weights_on" if updated else "weights_off", count=updated, whole=whole),
    }


def _dropout(trace: Trace) -> dict[str, str] | None:
    dropped = seen = 0
    for step in trace.steps:
        if ops.kind_of(step).name == "dropout":
            before, after = step.sources[0].value, step.value
            if before is None or after is None:
                return None
            seen += int(np.count_nonzero(before))
            dropped += int(np.count_nonzero((before != 0) & (after == 0)))
    return _cell("dropout_on" if dropped else "dropout_off" if seen else "dropout_none", dropped=dropped, seen=seen)


def _training(trace: Trace) -> Cells:
    measured = trace.meta["measured"]
    cells: Cells = {"memory": _cell("memory_backward", count=measured["saved_bytes"])}
    if "scored_tokens" in measured:
        shape = next((step.shape for step in steps_in(trace.calls[0].output) if len(step.shape) == 3), "")
        cells["output"] = _cell("output_logits", shape=shape, loss=number(measured["loss"]))
        cells["next_token"] = _cell("next_given", count=measured["scored_tokens"])
    own, cross = _last_layer(trace)
    if own:
        cells |= _whole(own[-1]) | {"masks": _masks(own[-1], cross)}
        cells["input"] = _cell("input_whole", tokens=_lengths(own[-1])[0])
    return cells


def _inference(trace: Trace) -> Cells:
    entries, forced = trace.meta["generation"], trace.meta["scenario"]["generate"].get("forced")
    cells: Cells = {
        "output": _cell("output_tokens", text=trace.meta["generated"][0]),
        "next_token": _cell("next_forced" if forced else "next_unknown"),
        "memory": _cell("memory_backward", count=sum(trace.meta.get("saved_for_backward", ()))),
    }
    own, cross = _last_layer(trace)
    own = own[-len(entries) :]  # without the encoder's
    if not own:
        return cells
    queries, keys = _lengths(own[-1])
    cells["input"] = _cell("input_stepwise", tokens=sum(_lengths(each)[0] for each in own), calls=len(own))
    cells["masks"] = _masks(own[-1], cross)
    if queries == keys:
        return cells | _whole(own[-1])
    costs = [f"{_cost(each):,}" for each in own]
    return cells | {
        "self_attention": _cell("attention_new", queries=queries, first=_lengths(own[0])[1], keys=keys),
        "cache": _cell("cache_on", old=keys - queries, keys=keys),
        "cost": _cell("cost_new", counts=", ".join(costs if len(costs) < 6 else [*costs[:3], "…", costs[-1]])),
        "memory": _cell("memory_cache", count=_bytes(own[-1].keys) + _bytes(own[-1].values)),
    }


def _last_layer(trace: Trace) -> tuple[list[Attention], Attention | None]:
    """The last self-attention of each top-level call, which is the decoder's, and the last cross-attention."""
    found = [each for each in find_attention(trace) if each.query_axis is not None and each.key_axis is not None]
    own = {each.softmax.top_call: each for each in found if not each.cross}
    return list(own.values()), next((each for each in reversed(found) if each.cross), None)


def _lengths(attention: Attention) -> tuple[int, int]:
    assert attention.query_axis is not None and attention.key_axis is not None
    return attention.weights.shape[attention.query_axis], attention.weights.shape[attention.key_axis]


def _cost(attention: Attention) -> int:
    """Each weight is one product of a query with a key, and weighs one value."""
    return 2 * attention.weights.size * attention.head_dim


def _bytes(step: Step) -> int:
    return step.size * numpy_dtype(step.dtype).itemsize


def _whole(attention: Attention) -> Cells:
    (queries, keys), cost = _lengths(attention), _cost(attention)
    return {
        "self_attention": _cell("attention_whole", queries=queries, keys=keys),
        "cache": _cell("cache_off") if queries == keys else None,
        "cost": _cell("cost_whole", queries=queries, keys=keys, unit=cost // (queries * keys), count=cost),
    }


def _masks(own: Attention, cross: Attention | None) -> dict[str, str] | None:
    scores, others = own.scores.value, (cross or own).scores.value
    if scores is None or others is None:
        return None
    queries, keys = _lengths(own)
    hidden = np.moveaxis(widen(scores) <= HIDDEN, (own.query_axis, own.key_axis), (-2, -1))  # type: ignore[arg-type]
    future = int(np.triu(hidden, keys - queries + 1).sum())
    padding = int((widen(others) <= HIDDEN).sum()) - (0 if cross else future)
    key = "masks" if queries > 1 else "masks_no_future"
    return _cell(key, future=future, own=scores.size, padding=padding, cross=others.size)
