"""What a reshape does to factors: it keeps their order, and groups them anew into axes of the wanted sizes."""

from collections.abc import Sequence
from itertools import accumulate
from operator import mul

from ...core.step import Step
from .factors import Axis, Factor, Factors, link


def regroup(store: Factors, factors: Sequence[Factor], sizes: Sequence[int], step: Step) -> list[Axis]:
    """Return the axes of these sizes that a reshape makes of the factors."""
    if not sizes or 0 in sizes:
        return [store.new_axis(size, step) for size in sizes]
    waiting, room = [factor for factor in factors if factor.size > 1], list(sizes)
    left, right = (_fill(store, waiting, room, step, end) for end in (0, -1))
    for axis, size in enumerate(room):
        if size > 1:  # the sizes in the middle do not divide each other
            mixed = store.new(size, step)
            mixed.mixed, mixed.made_of = True, tuple(waiting)
            left[axis].append(mixed)
            if len(meant := [factor for factor in waiting if factor.size == size and not factor.whole]) == 1:
                link(mixed, meant[0])  # the code goes on to use it as if it were that one
    axes = [outer + inner[::-1] for outer, inner in zip(left, right, strict=True)]
    if 1 in sizes or any(factor.size == 1 for factor in factors):
        _place_size_one(factors, sizes, axes)
        last = axes[-1]
        if len(axes) > 1 and not axes[-2] and len(last) == 1 and last[0].root.learned and last[0].size > 1:
            axes[-2:] = ([part] for part in store.split(last[0], 1, step))  # a single head
    return [_rejoined(axis) if axis else store.new_axis(1, step) for axis in axes]


def _fill(store: Factors, waiting: list[Factor], room: list[int], step: Step, end: int) -> list[list[Factor]]:
    """Move factors from one end of `waiting` (0 or -1) into the axes at that end, for as long as the sizes divide."""
    axes: list[list[Factor]] = [[] for _ in room]
    for axis in range(len(room))[:: end or 1]:
        while room[axis] > 1:
            size = waiting[end].size
            if size % room[axis] and room[axis] % size:
                return axes
            factor = waiting.pop(end)
            if size > room[axis]:
                parts = store.split(factor, size // room[axis] if end else room[axis], step)
                factor = parts[end]
                waiting.insert(len(waiting) if end else 0, parts[end + 1])
            room[axis] //= factor.size
            axes[axis].append(factor)
    return axes


def _rejoined(factors: list[Factor]) -> Axis:
    """Return the axis in which two parts that lie side by side again are the factor that they came from."""
    joined: list[Factor] = []
    for factor in factors:
        while joined and factor.whole and factor.whole.splits.get(joined[-1].size) == (joined[-1], factor):
            joined.pop()
            factor = factor.whole
        joined.append(factor)
    return tuple(joined)


def _place_size_one(factors: Sequence[Factor], sizes: Sequence[int], axes: list[list[Factor]]) -> None:
    """Put each factor of size 1 where it would go if it were longer, since the sizes cannot tell.

    That is to an axis of size 1 at the same depth (the product of the sizes before it), else to any other
    axis of size 1 that is still free, else in with a neighbour.
    """
    ends = list(accumulate(sizes, mul))
    by_depth: dict[int, list[Factor]] = {}
    for factor, depth in zip(factors, accumulate((factor.size for factor in factors), mul), strict=True):
        if factor.size == 1:
            by_depth.setdefault(depth, []).append(factor)
    spare: list[tuple[int, Factor]] = []
    for depth, here in by_depth.items():
        slots = [axis for axis, end in enumerate(ends) if end == depth and sizes[axis] == 1]
        if len(here) != len(slots):
            here = [factor for factor in here if not factor.placeholder]
        if here and slots and depth == ends[-1] and (depth > 1 or min(len(here), len(slots)) > 1):
            axes[slots.pop()].append(here.pop())  # the last axis stays the last
        for slot, factor in zip(slots, here, strict=False):
            axes[slot].append(factor)
        spare += [(depth, factor) for factor in here[len(slots) :]]
    for depth, factor in spare:
        free = [axis for axis in axes if not axis]
        if free and not factor.whole:
            free[0].append(factor)
            continue
        after = next((axis for axis, end in enumerate(ends) if end > depth), len(sizes) - 1)
        start = ends[after] // sizes[after]
        # A batch or position keeps away from the features, and a single head joins them; elsewhere it is the reverse.
        backwards = (after == len(sizes) - 1) != bool(factor.whole) or sizes[after] == 1
        follows_heads = not factor.whole and any(each.root.learned for each in axes[after - 1][-1:])
        if after and start == depth and (backwards or follows_heads):
            axes[after - 1].append(factor)
        else:
            inner = accumulate((each.size for each in axes[after]), mul)
            axes[after].insert(sum(start * size <= depth for size in inner), factor)
