"""The tables that set the runs of one scenario side by side, such as training against inference."""

from collections.abc import Sequence
from typing import Any

from ..core.step import steps_in
from ..core.trace import Trace
from ..read.workload import Workload, count_dropped, last_layers
from .backward import gradients_by_run
from .generation import work_by_run, work_cells
from .lesson_table import Cell, LessonTable, lesson_table, words
from .output import number

MEASURED = ["mode", "dropout", "gradients", "weights", "input", "masks", "self_attention", "cache", "cost", "memory"]
MEASURED += ["output", "next_token"]
EXPLAINED = ("purpose", "bottleneck", "parallelism")
Cells = dict[str, Cell | None]  # by row; None where nothing could be measured


def contrast(traces: Sequence[Trace]) -> list[LessonTable]:
    """Compare the gradients of the runs with a loss, the work of those that generate, and one run of each kind."""
    learning = [trace for trace in traces if "gradient_norms" in trace.meta]
    stepwise = [trace for trace in traces if len({entry["top_call"] for entry in trace.meta.get("generation", ())}) > 1]
    tables = []
    if len(learning) > 1:
        tables.append(gradients_by_run(learning))
    if len({tuple(work_cells(trace)) for trace in stepwise}) > 1:
        tables.append(work_by_run(stepwise))
    if learning and stepwise:
        tables.append(_modes_table(learning[0], stepwise[0]))
    return tables


def _cell(key: str, **fields: Any) -> Cell:
    return words(f"modes.cell.{key}", **fields)


def _modes_table(training: Trace, inference: Trace) -> LessonTable:
    columns = [_common(training) | _training(training), _common(inference) | _inference(inference)]
    rows = [["", words("modes.training"), words("modes.inference")]]
    rows += [[words(f"modes.{key}"), *(cells.get(key) or _cell("unknown") for cells in columns)] for key in MEASURED]
    rows += [[words(f"modes.{key}"), _cell(f"{key}_training"), _cell(f"{key}_inference")] for key in EXPLAINED]
    return lesson_table(words("modes.title"), rows)


def _common(trace: Trace) -> Cells:
    whole = len({parameter.owner for module in trace.modules.values() for parameter in module.parameters.values()})
    graded = sum(step.role == "gradient" for step in trace.steps)
    updated = trace.meta["measured"].get("updated", 0)
    cells: Cells = {
        "mode": "train()" if trace.calls[0].training else "eval()",
        "gradients": _cell("gradients_on" if graded else "gradients_off", count=graded, whole=whole),
        "weights": _cell("weights_on" if updated else "weights_off", count=updated, whole=whole),
        "memory": _cell("memory_backward", count=sum(trace.meta.get("saved_for_backward", ()))),
    }
    if counts := count_dropped(trace):
        dropped, seen = counts
        key = "dropout_on" if dropped else "dropout_off" if seen else "dropout_none"
        cells["dropout"] = _cell(key, dropped=dropped, seen=seen)
    return cells


def _training(trace: Trace) -> Cells:
    measured, cells = trace.meta["measured"], Cells()
    if "scored_tokens" in measured:
        shape = next((step.shape for step in steps_in(trace.calls[0].output) if len(step.shape) == 3), "")
        cells["output"] = _cell("output_logits", shape=shape, loss=number(measured["loss"]))
        cells["next_token"] = _cell("next_given", count=measured["scored_tokens"])
    if calls := last_layers(trace):
        cells |= _attention(calls[-1]) | {"input": _cell("input_whole", tokens=calls[-1].queries)}
    return cells


def _inference(trace: Trace) -> Cells:
    cells: Cells = {
        "output": _cell("output_tokens", text=trace.meta["generated"][0]),
        "next_token": _cell("next_forced" if trace.meta["scenario"]["generate"].get("forced") else "next_unknown"),
    }
    calls = last_layers(trace)[-len(trace.meta["generation"]) :]  # without the encoder's
    if not calls:
        return cells
    last = calls[-1]
    cells |= _attention(last)
    cells["input"] = _cell("input_stepwise", tokens=sum(each.queries for each in calls), calls=len(calls))
    if last.queries == last.keys:
        return cells
    costs = [f"{each.multiply_adds:,}" for each in calls]
    return cells | {
        "self_attention": _cell("attention_new", queries=last.queries, first=calls[0].keys, keys=last.keys),
        "cache": _cell("cache_on", old=last.keys - last.queries, keys=last.keys),
        "cost": _cell("cost_new", counts=", ".join(costs if len(costs) < 6 else [*costs[:3], "…", costs[-1]])),
        "memory": _cell("memory_cache", count=last.cache_bytes),
    }


def _attention(layer: Workload) -> Cells:
    queries, keys, cost = layer.queries, layer.keys, layer.multiply_adds
    return {
        "masks": layer.masked and _cell("masks" if queries > 1 else "masks_no_future", **layer.masked._asdict()),
        "self_attention": _cell("attention_whole", queries=queries, keys=keys),
        "cache": _cell("cache_off") if queries == keys else None,
        "cost": _cell("cost_whole", queries=queries, keys=keys, unit=cost // (queries * keys), count=cost),
    }
