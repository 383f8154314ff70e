"""The ways in which one tensor can hold another's values: with its axes in another order, or some of them folded."""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, permutations
from operator import mul

from ..core.values import Array

Shape = tuple[int, ...]
_MAX_RANK = 6  # past it, the orders of the axes are too many to try


@dataclass(frozen=True)
class Layout:
    """A way to give an array another shape: cut it into `axes`, put those in `order`, and fold them into `shape`."""

    axes: Shape
    order: tuple[int, ...]
    shape: Shape

    def __call__(self, array: Array) -> Array:
        return array.reshape(self.axes).transpose(self.order).reshape(self.shape)

    @property
    def reorders(self) -> bool:
        return self.order != tuple(sorted(self.order))


def _folds_into(fine: Shape, coarse: Shape) -> bool:
    """Return whether multiplying neighbouring axes gives `coarse`. Any other reshape cuts across an axis."""
    return set(accumulate(coarse, mul)) <= set(accumulate(fine, mul))


@lru_cache(maxsize=1024)
def layouts(source: Shape, target: Shape) -> tuple[Layout, ...]:
    """Return every layout that takes shape `source` to shape `target`, the plainest first."""
    if math.prod(source) != math.prod(target):
        return ()
    have, want = (tuple(size for size in shape if size != 1) for shape in (source, target))
    fine, coarse = (have, want) if len(have) >= len(want) else (want, have)
    axes = range(len(fine))
    orders = permutations(axes) if len(fine) <= _MAX_RANK else [tuple(axes)]
    found = []
    for order in orders:
        moved = tuple(fine[axis] for axis in order)
        if _folds_into(moved, coarse):
            back = tuple(order.index(axis) for axis in axes)
            found.append(Layout(have, order, target) if fine is have else Layout(moved, back, target))
    return tuple(found)
