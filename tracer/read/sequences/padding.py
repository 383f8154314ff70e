"""Which positions are padding: as the scenario declares, or as the model's own masks suggest."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ...core.values import Array
from .inputs import Arrays, TokenInput


@dataclass(frozen=True, eq=False)
class Padding:
    sequence: TokenInput
    by: str | int  # the input that holds the lengths or the mask, or the pad id
    form: Literal["id", "lengths", "mask", "turned-mask", "fixed"]  # a fixed one we can read but not write
    hidden: Array  # by sample and position
    marks: tuple[float, float] | None = None  # a mask's values for a real position and for padding
    is_declared: bool = False
    is_invented: bool = False  # the scenario's own inputs have no padding
    duplicates: tuple["Padding", ...] = ()  # other inputs that say the same, such as a second mask for cross-attention

    def with_duplicates(self, names: Iterable[str], inputs: Arrays) -> "Padding":
        others = (read_padding(self.sequence, name, inputs) for name in names if name != self.by)
        return replace(self, duplicates=tuple(x for x in others if x and np.array_equal(x.hidden, self.hidden)))


def _tokens(sequence: TokenInput, ids: Array) -> Array:
    """Return the ids by sample and position."""
    return ids.reshape(sequence.samples, -1) if sequence.batch_axis != 1 else ids.T


def _real_mark(table: Array, sequence: TokenInput, inputs: Arrays) -> float:
    """Return which of a mask's values stands for a real position. Conventions differ, so the data must tell."""
    whole = table[(table == table[:, :1]).all(1)]
    if len(np.unique(whole)) == 1:  # the longest sample has no padding
        return float(whole[0, 0])
    leading = table == table[0, 0]
    ids = _tokens(sequence, inputs[sequence.name]) if sequence.vocabulary else np.empty(0)
    if ids.shape == table.shape and leading.sum() > 1 and np.ptp(ids[leading]) == 0 < np.ptp(ids[~leading]):
        return float(table[~leading][0])  # one id repeated in front: the padding is on the left
    return float(table[0, 0])


def _from_mask(sequence: TokenInput, by: str, inputs: Arrays, mask: Array) -> Padding | None:
    samples, length = sequence.samples, sequence.length
    sizes, wanted = ([size for size in shape if size != 1] for shape in (mask.shape, (samples, length)))
    if sizes == wanted or (sizes == wanted[::-1] and sequence.batch_axis == 1):
        table = mask.reshape(samples, length) if sizes == wanted else mask.reshape(length, samples).T
        real = _real_mark(table, sequence, inputs)
        others = [float(mark) for mark in np.unique(table) if mark != real]
        # A float mask of zeros might be added or multiplied, so its other value is not known.
        if not others and real != 1 and (real != 0 or mask.dtype.kind == "f"):
            return Padding(sequence, by, "fixed", table != real)
        marks = real, others[0] if others else 1 - real
        return Padding(sequence, by, "mask" if sizes == wanted else "turned-mask", table != real, marks)
    if mask.ndim > 2 and (mask.shape[0], mask.shape[-1]) == (samples, length):  # a row for each query
        rows = mask.reshape(samples, -1, length)
        first = int(
            rows.shape[1] >= length and (rows[0, 0] == rows[0, 0, 0]).all()
        )  # the first row may be fully masked
        return Padding(sequence, by, "fixed", ~(rows == rows[0, first, first]).any(1))
    return None


def read_padding(sequence: TokenInput, by: str | int, inputs: Arrays) -> Padding | None:
    """Return None if `by` is neither a pad id, nor lengths, nor a mask that fits the sequence."""
    samples, length = sequence.samples, sequence.length
    if isinstance(by, int):
        hidden = _tokens(sequence, inputs[sequence.name]) == by
        return (
            Padding(sequence, by, "id", hidden) if sequence.vocabulary and hidden.shape == (samples, length) else None
        )
    numbers = inputs.get(by)
    if numbers is None or numbers.dtype.kind == "c" or not numbers.size or length < 2:
        return None
    is_counts = numbers.dtype != bool and bool(((numbers >= 0) & (numbers == numbers.round())).all())
    if is_counts and numbers.size == samples:
        return Padding(sequence, by, "lengths", np.arange(length) >= numbers.reshape(-1, 1))
    if is_counts and numbers.max() > 1 and numbers.ndim == 2 and len(numbers) == samples:  # a length for each query
        return Padding(sequence, by, "fixed", np.arange(length) >= numbers.max(1, keepdims=True))
    return _from_mask(sequence, by, inputs, numbers) if len(np.unique(numbers)) <= 2 else None
