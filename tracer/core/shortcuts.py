"""The late imports behind a trace's convenience methods: the only place where the core reaches up."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas

    from ..mistakes.diff import Diff
    from .step import Step
    from .trace import Trace


def to_pandas(trace: Trace) -> pandas.DataFrame:
    import pandas

    from ..views.sheets import step_sheet

    frame = pandas.DataFrame(step_sheet(trace, trace.steps, full_paths=True))
    counts = dict.fromkeys(("zeros", "nan", "posinf", "neginf", "line"), "Int64")
    return frame.astype(counts | dict.fromkeys(("min", "max", "mean", "std"), "float64"))


def nan_origin(trace: Trace) -> Step | None:
    from ..read.nan_origin import find_origin

    origin = find_origin(trace)
    return origin.step if origin else None


def page_html(traces: list[Trace], diff: Diff | None = None) -> str:
    from ..page.notebook import page

    return page(traces, diff)


def step_html(step: Step) -> str:
    from ..page.notebook import table

    return table(step)
