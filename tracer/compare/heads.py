"""One attention layer's numbers in one layout, (group, query, key), however the model arranges them."""

import math
from collections.abc import Callable
from functools import cached_property
from itertools import takewhile

import numpy as np

from .. import ops
from ..core.step import Step
from ..core.values import Array
from ..read.attention import Attention
from ..read.computation import as_heads, drops, factor_of
from ..read.masked import NEGLIGIBLE, is_masked
from ..read.rounding import ROW_SUM
from ..read.sequences.replay import use_of
from .by_value import Side
from .measure import read

_UNDERFLOW = 15.0  # a score this far below another may get a weight of exactly 0, in float16


def _grouped(array: Array, rows: int, columns: int) -> Array:
    return np.moveaxis(array, (rows, columns), (-2, -1)).reshape(-1, array.shape[rows], array.shape[columns])


def _reorders(step: Step) -> bool:
    labels = [label for use in ops.wiring(step).values() for label in use.axes if isinstance(label, int)]
    return ops.kind(step) == "movement" and labels != sorted(labels)


def is_comparable(part: Attention) -> bool:
    """Return whether the scores keep their cells from the product to the softmax, in an order that we can follow."""
    folded = None in (part.query_axis, part.key_axis)
    return part.product.size == part.scores.size == part.softmax.size > 0 and not (
        folded and any(map(_reorders, part.path))
    )


class Heads:
    """An attention layer. `parts` has one entry, or one for each turn of a loop over heads or samples."""

    def __init__(self, side: Side, parts: list[Attention], order: Array | slice = slice(None)) -> None:
        self.side, self.parts, self.order = side, parts, order
        self.first = parts[0]

    def _joined(self, get: Callable[[Attention], Array]) -> Array:
        return np.concatenate([get(part) for part in self.parts])[self.order]

    def like_softmax(self, get: Callable[[Attention], Step]) -> Array:
        def arranged(part: Attention) -> Array:
            if part.query_axis is None or part.key_axis is None:  # folded for the softmax, as in (batch*query, key)
                return _grouped(read(get(part)).reshape(part.product.shape), *part.product_axes)
            return _grouped(read(get(part)).reshape(part.softmax.shape), part.query_axis, part.key_axis)

        return self._joined(arranged)

    @cached_property
    def scalings(self) -> list[Step]:
        """The steps that multiply the scores by a number, before the product or after it."""
        before = [step for end in (self.first.queries, self.first.keys) for step in self.side.lead_up(end)[:-1]]
        return [step for step in (*before, *self.first.path) if factor_of(step) is not None]

    @cached_property
    def factor(self) -> float:
        alpha = ops.arguments(self.first.product).get("alpha", 1)
        return float(alpha) * math.prod(factor_of(step) or 1 for step in self.scalings)

    @cached_property
    def scaled(self) -> Array:
        """Q Kᵀ times the factor, before any mask."""

        def product(part: Attention) -> Array:
            uses = ops.wiring(part.product)
            value = read(part.product)
            if ops.ADDEND in uses:
                value = ops.arguments(part.product)["alpha"] * (read(uses["left"].step) @ read(uses["right"].step))
            return _grouped(value, *part.product_axes) * math.prod(factor_of(step) or 1 for step in part.path)

        return self._joined(product)

    @cached_property
    def added(self) -> Array:
        """What masks and biases did to the scores."""
        return np.asarray(self.like_softmax(lambda part: part.scores) - self.scaled)

    @cached_property
    def shares(self) -> Array:
        return self.like_softmax(lambda part: part.softmax)

    @cached_property
    def weights(self) -> Array:
        """The shares after whatever is done to them before dropout, such as a late mask."""

        def last(part: Attention) -> Step:
            kept = takewhile(lambda step: step.shape == part.softmax.shape and not _reorders(step), part.after)
            return [part.softmax, *takewhile(lambda step: not drops(step), kept)][-1]

        return self.like_softmax(last)

    @cached_property
    def hidden(self) -> Array:
        """The hidden scores: low ones, and those whose weight is 0 in a row that sums to 1 or in a masked softmax."""
        added, total = np.nan_to_num(self.added, nan=-np.inf), self.weights.sum(-1, keepdims=True)
        low = is_masked(added) | (added - added.max(-1, keepdims=True) < -NEGLIGIBLE)
        could_count = self.scaled - self.scaled.max(-1, keepdims=True) > -_UNDERFLOW
        in_time = (np.abs(total - 1) < ROW_SUM) | ((self.shares == 0) & (ops.kind(self.first.softmax) != "softmax"))
        zeroed = (self.weights == 0) & could_count & in_time & ~low.any(-1, keepdims=True)
        return np.asarray(low | zeroed | (total == 0))

    @cached_property
    def effects(self) -> dict[Step, Array]:
        """What each mask or bias does to the scores. One that is a part of the product stands for them all."""

        def effect(number: int) -> Array:
            def before(part: Attention) -> Step:
                chain = (part.product, *part.path)
                return chain[chain.index(part.masks[number].step) - 1]

            x, y = self.like_softmax(before), self.like_softmax(lambda part: part.masks[number].step)
            return np.where(x == y, 0, y - x)

        first = self.first
        apart = all(len(part.masks) == len(first.masks) for part in self.parts)
        return {
            mask.step: effect(number) if apart and self._is_plain(mask.step) else self.added
            for number, mask in enumerate(first.masks)
        }

    def _is_plain(self, step: Step) -> bool:
        """Return whether a step of the path, and the one before it, hold their cells in the order of the softmax."""
        path = self.first.path
        return step in path and not any(map(_reorders, path[path.index(step) :]))

    def mask_step(self, cells: Array) -> Step:
        """Return the mask that hides most of these cells or, where none hides anything, the softmax."""
        hiding = {step: is_masked(effect) | np.isnan(effect) for step, effect in self.effects.items()}
        masks = [step for step, hidden in hiding.items() if hidden.any()]
        return max(masks, key=lambda step: hiding[step][cells].sum(), default=self.first.softmax)

    def bias_step(self) -> Step:
        """Return the first step that changes scores without hiding them, or else the softmax."""
        changing = (step for step, effect in self.effects.items() if effect[~self.hidden].any())
        return next(changing, self.first.softmax)

    def operand(self, name: str) -> Array | None:
        """Return the `queries`, `keys` or `values`, as (group, position, feature)."""
        found = [as_heads(part, name, read(getattr(part, name))) for part in self.parts]
        arrays = [array for array in found if array is not None]
        return np.concatenate(arrays) if len({array.shape for array in arrays}) == 1 else None

    def for_each_head(self, name: str) -> Array | None:
        """Return `operand` with a group for each query head, also where the product broadcasts shared heads."""
        array, part = self.operand(name), self.first
        if array is None or len(array) == len(self.scaled):
            return array
        use = use_of(part.product, part.keys)
        sizes = dict(zip(use.axes, part.keys.shape, strict=True)) if use else {}
        outer = {axis: size for axis, size in enumerate(part.product.shape) if axis not in part.product_axes}
        own = [sizes.get(axis, 1) for axis in outer]
        if math.prod(own) != len(array):
            return None
        return np.asarray(array[np.broadcast_to(np.arange(len(array)).reshape(own), [*outer.values()]).reshape(-1)])
