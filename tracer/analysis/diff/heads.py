"""One attention layer's numbers in one layout, (group, query, key), however the model arranges them."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from ... import ops
from ...core.step import Step
from ...core.values import Array
from ..attention import Attention
from ..computation import as_heads, factor_of
from .by_value import Side
from .measure import FILL, workable

_NEGLIGIBLE = -20.0  # a score this much lower gets no weight to speak of


def read(step: Step) -> Array:
    return workable(np.asarray(step.value))


def _grouped(array: Array, rows: int, columns: int) -> Array:
    return np.moveaxis(array, (rows, columns), (-2, -1)).reshape(-1, array.shape[rows], array.shape[columns])


def orders(groups: int) -> Iterator[Array]:
    """Groups are samples times heads, and either may be the outer one."""
    for outer in range(1, max(groups, 2)):
        if groups % outer == 0:
            yield np.arange(groups).reshape(outer, -1).T.reshape(-1)


class Heads:
    """`parts` has one entry, or one for each turn of a loop over heads or samples."""

    def __init__(self, side: Side, parts: list[Attention], order: Array | slice = slice(None)) -> None:
        self.side, self.parts, self.order = side, parts, order
        self.first = parts[0]

    def _joined(self, get: Callable[[Attention], Array]) -> Array:
        return np.concatenate([get(part) for part in self.parts])[self.order]

    def like_softmax(self, get: Callable[[Attention], Step]) -> Array:
        def arranged(part: Attention) -> Array:
            assert part.query_axis is not None and part.key_axis is not None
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
        return self.like_softmax(lambda part: part.weights)

    @cached_property
    def hidden(self) -> Array:
        added = np.nan_to_num(self.added, nan=-np.inf)
        low = (added < FILL) | (added - added.max(-1, keepdims=True) < _NEGLIGIBLE)
        return np.asarray(low | ~self.weights.any(-1, keepdims=True))

    def mask_step(self, cells: Array) -> Step:
        """The mask that touches most of these cells. Where there is none, the softmax that it should precede."""

        def touched(number: int) -> int:
            def before(part: Attention) -> Step:
                chain = (part.product, *part.path)
                return chain[max(chain.index(part.masks[number].step) - 1, 0)]

            after = self.like_softmax(lambda part: part.masks[number].step)
            return int((after != self.like_softmax(before))[cells].sum())

        masks = self.first.masks
        if len(masks) > 1 and all(
            step.size == self.first.scores.size for step in (self.first.product, *self.first.path)
        ):
            return masks[max(range(len(masks)), key=touched)].step
        return masks[0].step if masks else self.first.softmax

    def operand(self, name: str) -> Array | None:
        """The `queries`, `keys` or `values`, as (group, position, feature)."""
        found = [as_heads(part, name, read(getattr(part, name))) for part in self.parts]
        arrays = [array for array in found if array is not None]
        return np.concatenate(arrays) if len({array.shape for array in arrays}) == 1 else None
