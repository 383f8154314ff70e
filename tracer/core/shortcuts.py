"""The late imports behind a trace's convenience methods: the only place where the core reaches up."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas

    from .step import Step
    from .trace import Trace


def to_pandas(trace: Trace) -> pandas.DataFrame:
    from ..views.frames import step_frame

    return step_frame(trace, trace.steps)


def nan_origin(trace: Trace) -> Step | None:
    from ..analysis.nan_origin import find_origin

    origin = find_origin(trace)
    return origin.step if origin else None
