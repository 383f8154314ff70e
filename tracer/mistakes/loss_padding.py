"""Padded positions that count in the loss."""

from collections.abc import Iterator

import numpy as np

from .. import ops
from ..core.values import Array
from ..read.loss import LEAST_EVIDENCE, Loss, Text
from .finding import Finding
from .run import Run, mistake, verdict

_CODE = "loss-padding"
_RARELY = 0.25  # of the time does a token of real text repeat the one before it


def _padding(text: Text) -> tuple[int, Array] | None:
    """Return the id that fills up samples of different lengths, and its cells. It may also start each sample."""
    ids = text.ids
    for pad in np.unique(ids[:, -1]).tolist():
        cells = np.logical_and.accumulate(ids[:, ::-1] == pad, 1)[:, ::-1]
        if ((ids == pad) != cells)[:, 1:].any() or len(set(cells.sum(1))) < 2:
            continue
        # Sorted numbers end in runs too, but then the other numbers repeat as well.
        repeats = ids[:, 1:] == ids[:, :-1]
        stands_out = cells[:, :-1].sum() >= LEAST_EVIDENCE and repeats[~cells[:, 1:]].mean() < _RARELY
        if stands_out or ops.arguments(text.lookup)["padding_idx"] == pad:
            return pad, cells
    return None


def _judged(loss: Loss) -> Finding:
    if loss.counted is None or not loss.texts:
        return verdict(_CODE, "not-checked", "no-tokens")
    for text in loss.texts:
        if (padding := _padding(text)) is None:
            continue
        pad, cells = padding
        counted = np.isin(loss.rows, text.rows[cells]) & ~np.isin(loss.rows, text.rows[~cells]) & loss.counted
        # The first cell may be an end token with the same id.
        if not (counted & np.isin(loss.rows, text.rows[:, 1:][cells[:, :-1]])).any():
            return verdict(_CODE, "passed", "padding-left-out", pad=pad)
        if len(labels := np.unique(loss.labels[counted & (loss.labels != loss.ignored)])) == 1:
            fields = {"count": counted.sum(), "total": np.sum(loss.counted), "pad": pad, "label": labels[0]}
            return mistake(_CODE, "padding-counts", loss.step, **fields)
    return verdict(_CODE, "not-checked", "no-padding")


def in_run(run: Run) -> Iterator[Finding]:
    yield from run.about_losses(_CODE, _judged)
