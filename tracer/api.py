"""The trace that users get from `load` and `record`: the core's, joined to what the layers above can do with it.

Each method imports its work when it is called, so that opening or recording a trace stays quick.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from .core import file, trace
from .core.display import Displayed
from .core.step import Step

if TYPE_CHECKING:
    import pandas


class Trace(trace.Trace):
    """The steps of a run, in order. `trace[name]` is one of them."""

    def to_pandas(self) -> pandas.DataFrame:
        """Return a table with a row for each step."""
        import pandas

        from .views.sheets import step_sheet

        frame = pandas.DataFrame(step_sheet(self, self.steps, full_paths=True))
        counts = dict.fromkeys(("zeros", "nan", "posinf", "neginf", "line"), "Int64")
        return frame.astype(counts | dict.fromkeys(("min", "max", "mean", "std"), "float64"))

    def nan_origin(self) -> Step | None:
        """Return the step that made a result NaN or infinite, or None if every result is finite."""
        from .read.nan_origin import find_origin

        origin = find_origin(self)
        return origin.step if origin else None


def load(path: str | os.PathLike[str]) -> Trace:
    """Open a trace file. Values are read when they are asked for, and no code in the file is ever run."""
    return Trace(file.read(path))


def _to_html(shown: Any) -> str:
    from .page.notebook import to_html

    return to_html(shown)


Displayed.to_html = _to_html
