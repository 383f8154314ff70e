"""Which part of a tensor a page keeps when it cannot keep it all."""

import numpy as np

from .. import ops
from ..core.step import STATE_ROLES, Step
from ..core.trace import Trace
from ..core.values import Value
from .values import Wanted

_LARGE_TABLE = 2**16  # elements; a larger table that is only looked up keeps just the rows that were
_MAP_SHARE = 8  # attention weights are what readers come for


def _rows_read(reader: Step, table: Step) -> list[int] | None:
    """Return the rows that an embedding or a plain slice takes from a table. None for any other use."""
    if ops.kind(reader) == "embedding":
        ids = ops.arguments(reader)["input"]
        return None if ids is table or ids.value is None else np.unique(ids.value).tolist()
    if ops.has(reader, ops.Trait.INDEXES) and reader.sources == (table,) and table.shape:
        index = ops.arguments(reader)["index"]
        first = index[0] if isinstance(index, tuple) and index else index
        return list(range(table.shape[0])[first]) if isinstance(first, slice) else None
    return None


def wanted(trace: Trace, step: Step, value: Value, is_map: bool = False) -> Wanted:
    """Return what matters most about `value`, which is the step's value or its gradient."""
    rank, readers = len(step.shape), trace.consumers(step)
    batch = step.axes.index("batch") if "batch" in step.axes else None
    if is_map:
        return Wanted(value, step.dtype, batch, share=_MAP_SHARE)
    # A product runs down the columns of its right operand; everything else runs along the last axis.
    on_right = any(ops.kind(reader) == "product" and reader.sources[-1] is step for reader in readers)
    summed = rank - 2 if on_right and rank > 1 else rank - 1
    if step.role not in STATE_ROLES or step.size <= _LARGE_TABLE:
        return Wanted(value, step.dtype, batch, summed)
    read = [_rows_read(reader, step) for reader in readers if reader.role != "gradient" and reader.phase == "forward"]
    rows = tuple(sorted({row for each in read for row in each or ()}))
    return Wanted(value, step.dtype, batch, summed, rows, only_rows=bool(rows) and None not in read)
