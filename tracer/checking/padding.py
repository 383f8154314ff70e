"""Which positions are padding: as the scenario declares, or as the model's own masks suggest."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from ..core.values import Array
from .sources import Source
from .subject import Inputs


@dataclass(frozen=True, eq=False)
class Padding:
    source: Source
    by: str | int  # the input that holds the lengths or the mask, or the pad id
    form: Literal["id", "lengths", "mask", "turned-mask", "fixed"]  # a fixed one we can read but not write
    hidden: Array  # by sample and position
    marks: tuple[float, float] | None = None  # a mask's values for a real position and for padding
    is_declared: bool = False
    is_invented: bool = False  # the scenario's own inputs have no padding
    echoes: tuple["Padding", ...] = ()  # other inputs that say the same, such as a second mask for cross-attention

    def with_echoes(self, names: Iterable[str], inputs: Inputs) -> "Padding":
        others = (read_padding(self.source, name, inputs) for name in names if name != self.by)
        return replace(self, echoes=tuple(x for x in others if x and np.array_equal(x.hidden, self.hidden)))

    def revealing(self) -> "Padding":
        """With samples that differ in length, if the inputs can be made to say so. The last keeps its own padding."""
        samples, length = self.hidden.shape
        reveals = self.hidden.any() and (samples == 1 or (self.hidden != self.hidden[0]).any())
        if reveals or length < 2 or any(each.form == "fixed" for each in (self, *self.echoes)):
            return self
        lengths = np.linspace(length, (length + 1) // 2, max(samples, 2)).astype(int)[-samples:]
        hidden, own = np.arange(length) >= lengths[:, None], self.hidden[-1]
        if not own.any() or own.all():
            return replace(self, hidden=hidden, is_invented=True)
        return replace(self, hidden=np.vstack([hidden[:-1, ::-1] if own[0] else hidden[:-1], own]))

    def cut(self, inputs: Inputs, length: int) -> Inputs:
        """Return the inputs with only the first positions of the source, and its lengths or masks cut to match."""
        source, axis = self.source, self.source.position_axis or 0
        short = dict.fromkeys(source.names, inputs[source.name].narrow(axis, 0, length).contiguous())
        for each in (self, *self.echoes):
            if isinstance(each.by, str) and each.form == "lengths":
                short[each.by] = inputs[each.by].clamp(max=length)
            elif isinstance(each.by, str):
                axes = [n for n, size in enumerate(inputs[each.by].shape) if size == source.length] or [-1]
                short[each.by] = inputs[each.by].narrow(axes[0 if each.form == "turned-mask" else -1], 0, length)
        return inputs | short

    def write(self, inputs: Inputs) -> Inputs:
        """The inputs that change, so that they say what `hidden` says."""
        source, changed = self.source, {}
        pad_id = self.by if isinstance(self.by, int) else source.pad_id
        if pad_id is not None:
            ids = inputs[source.name]
            padded = ids.masked_fill(torch.as_tensor(source.spread(self.hidden), device=ids.device), pad_id)
            changed = dict.fromkeys(source.names, padded)
        for each in (self, *self.echoes):
            if isinstance(each.by, str) and each.form != "fixed":
                table = np.where(self.hidden, each.marks[1], each.marks[0]) if each.marks else (~self.hidden).sum(1)
                old = inputs[each.by]
                changed[each.by] = old.new_tensor(table.T if each.form == "turned-mask" else table).reshape(old.shape)
        return changed


def _tokens(source: Source, ids: Tensor) -> Array:
    """The ids by sample and position."""
    table: Array = ids.cpu().numpy().reshape(source.samples, -1) if source.batch_axis != 1 else ids.cpu().numpy().T
    return table


def _real_mark(table: Array, source: Source, inputs: Inputs) -> float:
    """Which of a mask's values stands for a real position. Conventions differ, so the data must tell."""
    whole = table[(table == table[:, :1]).all(1)]
    if len(np.unique(whole)) == 1:  # the longest sample has no padding
        return float(whole[0, 0])
    leading = table == table[0, 0]
    ids = _tokens(source, inputs[source.name]) if source.vocabulary else np.empty(0)
    if ids.shape == table.shape and leading.sum() > 1 and np.ptp(ids[leading]) == 0 < np.ptp(ids[~leading]):
        return float(table[~leading][0])  # one id repeated in front: the padding is on the left
    return float(table[0, 0])


def _from_mask(source: Source, by: str, inputs: Inputs, mask: Array) -> Padding | None:
    samples, length = source.samples, source.length
    sizes, wanted = ([size for size in shape if size != 1] for shape in (mask.shape, (samples, length)))
    if sizes == wanted or (sizes == wanted[::-1] and source.batch_axis == 1):
        table = mask.reshape(samples, length) if sizes == wanted else mask.reshape(length, samples).T
        real = _real_mark(table, source, inputs)
        others = [float(mark) for mark in np.unique(table) if mark != real]
        # A float mask of zeros might be added or multiplied, so its other value is not known.
        if not others and real != 1 and (real != 0 or inputs[by].is_floating_point()):
            return Padding(source, by, "fixed", table != real)
        marks = real, others[0] if others else 1 - real
        return Padding(source, by, "mask" if sizes == wanted else "turned-mask", table != real, marks)
    if mask.ndim > 2 and (mask.shape[0], mask.shape[-1]) == (samples, length):  # a row for each query
        rows = mask.reshape(samples, -1, length)
        first = int(rows.shape[1] >= length and np.ptp(rows[0, 0]) == 0)  # the first row may be fully masked
        return Padding(source, by, "fixed", ~(rows == rows[0, first, first]).any(1))
    return None


def read_padding(source: Source, by: str | int, inputs: Inputs) -> Padding | None:
    """None if `by` is neither a pad id, nor lengths, nor a mask that fits the source."""
    samples, length = source.samples, source.length
    if isinstance(by, int):
        hidden = _tokens(source, inputs[source.name]) == by
        return Padding(source, by, "id", hidden) if source.vocabulary and hidden.shape == (samples, length) else None
    given = inputs.get(by)
    if not isinstance(given, Tensor) or given.is_complex() or not given.numel() or length < 2:
        return None
    numbers = given.detach().cpu().double().numpy()
    is_counts = given.dtype != torch.bool and bool(((numbers >= 0) & (numbers == numbers.round())).all())
    if is_counts and numbers.size == samples:
        return Padding(source, by, "lengths", np.arange(length) >= numbers.reshape(-1, 1))
    if is_counts and numbers.max() > 1 and numbers.ndim == 2 and len(numbers) == samples:  # a length for each query
        return Padding(source, by, "fixed", np.arange(length) >= numbers.max(1, keepdims=True))
    return _from_mask(source, by, inputs, numbers) if len(np.unique(numbers)) <= 2 else None
