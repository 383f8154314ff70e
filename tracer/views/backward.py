"""The tables of a backward pass: the loss, and the size of the gradient in each part of the model."""

from collections.abc import Sequence

from ..core.trace import Trace
from .lesson_table import LessonTable, lesson_table, words
from .output import number


def backward_table(trace: Trace, loss_kind: str, weights: int, has_update: bool) -> LessonTable:
    """Return the table of `meta["measured"]`, for a model with this many weight tensors."""
    measured = trace.meta["measured"]
    cells = {
        "loss": words(f"loss.{loss_kind}", loss=number(measured["loss"]), count=measured.get("scored_tokens")),
        "with_gradient": words("share", part=measured["with_gradient"], whole=weights),
        "gradient_norm": number(measured["gradient_norm"]),
        "saved_bytes": words("bytes", count=measured["saved_bytes"]),
    }
    if has_update:
        cells["updated"] = words("share", part=measured["updated"], whole=weights)
    rows = [(words(f"backward.{key}"), cell) for key, cell in cells.items()]
    return lesson_table(words("backward.title"), [(words("what"), words("measured")), *rows])


def parts_table(trace: Trace, update_norms: Sequence[float]) -> LessonTable:
    """Return the norm of each part's gradient and, if there was one, of its update."""
    norms = trace.meta["gradient_norms"]
    columns = [
        [words("backward.part"), *(path or trace.modules[""].type for path in norms)],
        [words("backward.gradient_size"), *map(number, norms.values())],
    ]
    if update_norms:
        columns.append([words("backward.change_size"), *map(number, update_norms)])
    return lesson_table(words("backward.by_part"), zip(*columns, strict=True))


def gradients_by_run(traces: Sequence[Trace]) -> LessonTable:
    norms = [trace.meta["gradient_norms"] for trace in traces]
    parts = dict.fromkeys(part for each in norms for part in each)
    headings = [words("backward.part"), *(trace.meta["run"] for trace in traces)]
    rows = [[part, *(number(each[part]) if part in each else "" for each in norms)] for part in parts]
    return lesson_table(words("contrast.gradients"), [headings, *rows])
