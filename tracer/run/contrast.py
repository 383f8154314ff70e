"""Tables that set the runs of one scenario side by side."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from ..core.trace import Trace
from ..text import both
from ..views.output import number
from .generation_tables import work_cells
from .modes import modes_table


def contrast(traces: Sequence[Trace]) -> list[dict[str, Any]]:
    """Gradients of the runs with a loss, work of those that generate, and one of each kind against the other."""
    learning = [trace for trace in traces if "gradient_norms" in trace.meta]
    stepwise = [trace for trace in traces if len({entry["top_call"] for entry in trace.meta.get("generation", ())}) > 1]
    tables = []
    if len(learning) > 1:
        tables.append(_gradients(learning))
    if len({tuple(work_cells(trace.meta["generation"])) for trace in stepwise}) > 1:
        tables.append(_work(stepwise))
    if learning and stepwise:
        tables.append(modes_table(learning[0], stepwise[0]))
    return tables


def _gradients(traces: list[Trace]) -> dict[str, Any]:
    norms = [trace.meta["gradient_norms"] for trace in traces]
    parts = dict.fromkeys(part for each in norms for part in each)
    return {
        "title": both("training.contrast.gradients"),
        "columns": [both("training.backward.part"), *(trace.meta["run"] for trace in traces)],
        "rows": [[part, *(number(each[part]) if part in each else "" for each in norms)] for part in parts],
    }


def _work(traces: list[Trace]) -> dict[str, Any]:
    entries = [trace.meta["generation"] for trace in traces]
    cells = zip_longest(*map(work_cells, entries), fillvalue="")
    totals = [f"{sum(entry['multiply_adds'] for entry in each):,}" for each in entries]
    return {
        "title": both("training.contrast.work"),
        "columns": [both("training.contrast.token"), *(trace.meta["run"] for trace in traces)],
        "rows": [*([str(n), *row] for n, row in enumerate(cells, 1)), [both("training.contrast.total"), *totals]],
    }
