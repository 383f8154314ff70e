"""How traces, diffs and steps show themselves in Jupyter."""

import math
from html import escape

import numpy as np

from .. import limits
from ..core.step import Step, shape_text
from ..core.trace import Trace
from ..errors import BadInput
from ..mistakes.diff import Diff
from ..views.output import number
from ..views.summary import one_line, plain
from .build import build
from .html import TEMPLATES

_ROWS, _COLUMNS = 10, 12  # that a step shows


def to_html(shown: Trace | Step | Diff) -> str:
    if isinstance(shown, Step):
        return _table(shown)
    return _page([shown], None) if isinstance(shown, Trace) else _page([shown.a, shown.b], shown)


def _page(traces: list[Trace], diff: Diff | None) -> str:
    """Return the offline page in a frame that cannot reach the notebook around it."""
    try:
        html = build(traces, diff, opens_diff=diff is not None, megabytes=limits.NOTEBOOK_MB).html
    except BadInput:
        return f"<p>{escape(repr(diff or traces[0]))} is too long for a notebook. Save it and use trace report.</p>"
    style = "width: 100%; height: 720px; border: 1px solid #8886"
    return f'<iframe title="tensor-tracer" sandbox="allow-scripts" style="{style}" srcdoc="{escape(html)}"></iframe>'


def _colour(value: complex, reach: float) -> str:
    if not math.isfinite(abs(value)):
        return "rgba(140, 60, 180, 0.6)"
    return f"rgba({'60, 140, 220' if value.real < 0 else '240, 140, 30'}, {0.7 * abs(value) / reach:.2f})"


def _table(step: Step) -> str:
    """Return a corner of the tensor as plain HTML, which also shows where scripts may not run."""
    rows, caption = [], ""
    if step.size and (value := step.value) is not None:
        leading = (0,) * (value.ndim - 2)
        corner = plain(np.atleast_2d(value)[leading][:_ROWS, :_COLUMNS])
        cells = corner.tolist()
        reach = max((abs(cell) for row in cells for cell in row if math.isfinite(abs(cell))), default=0) or 1
        rows = [[(number(cell), _colour(cell, reach)) for cell in row] for row in cells]
        if corner.size < step.size:
            spans = [f":{size}" for size in corner.shape[-value.ndim :]]
            caption = f"value[{', '.join([*map(str, leading), *spans])}]"
    fields = {"name": step.name, "op": step.origin.op, "shape": shape_text(step), "dtype": step.dtype}
    source = step.source and step.source.text
    return TEMPLATES.get_template("step.html").render(
        fields, summary=one_line(step), source=source, rows=rows, caption=caption
    )
