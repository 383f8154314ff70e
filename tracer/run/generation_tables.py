"""What a generation measured, as tables: the work is counted from the recorded shapes."""

from collections import Counter
from itertools import pairwise
from typing import Any

from .. import ops
from ..core.trace import Trace
from ..text import both


def multiply_adds_by_call(trace: Trace) -> Counter[int]:
    work: Counter[int] = Counter()
    for step in trace.steps:
        if step.role == "op":
            work[step.top_call] += ops.multiply_adds(step)
    return work


def work_cells(entries: list[dict[str, Any]]) -> list[str]:
    """Each token's multiply-adds, with the change from the token before."""
    counts = [entry["multiply_adds"] for entry in entries]
    changes = [f" ({now - before:+,})" if now else "" for before, now in pairwise(counts)]
    return [f"{count:,}{change}" for count, change in zip(counts, ["", *changes], strict=False)]


def report(trace: Trace, method: str, work: Counter[int], gap: float | None, met_nan: bool) -> None:
    """Adds `measured` and two tables to a trace that has `meta["generation"]` and `meta["generated"]`."""
    entries, texts = trace.meta["generation"], trace.meta["generated"]
    counts = [entry["multiply_adds"] for entry in entries]
    measured: dict[str, float] = {"multiply_adds": sum(work.values())}
    if method != "parallel" and len(counts) > 3:  # the first call may hold a whole prompt
        measured["work_growth"] = counts[-1] - counts[-2]
        measured["work_curvature"] = (counts[-1] - counts[-2]) - (counts[2] - counts[1])
    rows: list[list[Any]] = [
        [both("training.generation.output" if len(texts) == 1 else "training.generation.output_n", n=n), text]
        for n, text in enumerate(texts)
    ]
    rows.append([both("training.generation.method"), both(f"training.method.{method}")])
    if entries and entries[0]["top_call"] > 1:
        rows.append([both("training.generation.encoder_work"), f"{work[1]:,}"])
    rows.append([both("training.generation.total_work"), f"{measured['multiply_adds']:,}"])
    if gap is not None:
        measured["logit_gap"] = gap
        rows.append([both(f"training.generation.{'gap_parallel' if method == 'parallel' else 'gap'}"), f"{gap:.1e}"])
    if met_nan:
        rows.append([both("training.generation.stopped"), both("training.generation.nan")])
    trace.meta["measured"] = measured
    columns = [both("training.what"), both("training.measured")]
    summary = {"title": both("training.generation.title"), "columns": columns, "rows": rows}
    trace.meta["tables"] += [_token_table(entries, method, len(texts)), summary] if entries else [summary]


def _likeliest(candidates: list[dict[str, Any]]) -> str:
    """The first two, and the third if it had a chance."""
    shown = [each for rank, each in enumerate(candidates[:3]) if rank < 2 or each["probability"] >= 0.01]
    return ", ".join(f"{each['token']} {(p := each['probability']):{'.2f' if p >= 0.01 else '.0e'}}" for each in shown)


def _token_table(entries: list[dict[str, Any]], method: str, samples: int) -> dict[str, Any]:
    columns = {
        "call": [str(entry["top_call"]) for entry in entries],
        "fed": [entry["fed"] for entry in entries],
        "chosen": [entry["token"] for entry in entries],
        "candidates": [_likeliest(entry["candidates"]) for entry in entries],
    }
    if method == "cached":
        columns["cache"] = [str(entry["cache_length"]) for entry in entries]
    if method != "parallel":
        columns["work"] = work_cells(entries)
    return {
        "title": both("training.tokens.title" if samples == 1 else "training.tokens.title_first"),
        "columns": [both(f"training.tokens.{key}") for key in columns],
        "rows": [list(row) for row in zip(*columns.values(), strict=True)],
    }
