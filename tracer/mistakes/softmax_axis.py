"""A softmax over any axis but the keys."""

from collections.abc import Iterator

import numpy as np

from ..read.sequences.cells import varies
from .case import Case
from .finding import Finding, Phrase, found, not_checked, passed

_CODE = "softmax-axis"


def alone(case: Case) -> Iterator[Finding]:
    for grid, axes in case.axes.items():
        if not axes.softmax_crosses_rows:
            yield not_checked(_CODE, "one-key") if grid.order.shape[1] == 1 else passed(_CODE, "softmax")
            continue
        softmax, over, rows = grid.attention.softmax, grid.attention.softmax_axes, axes.softmax_rows
        keys = (axis for axis, size in enumerate(softmax.shape) if size > 1 and not varies(rows, (axis,)))
        what = Phrase(
            "check.over.queries" if varies(np.append(grid.queries[1], -1)[rows], over) else "check.over.other"
        )
        finding = found(
            _CODE, "softmax", softmax, axis=", ".join(map(str, over)), over=what, right=next(keys, rows.ndim - 1)
        )
        finding.spoils = [grid.attention.product]
        yield finding
    yield from case.unread(_CODE)
