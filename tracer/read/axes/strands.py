"""Strands: the things that axes count, followed through a run.

An axis is a tuple of strands, outermost first: `(batch, head)` after heads are folded into the batch. A transpose
reorders axes, a reshape deals the strands out again, and both leave every strand what it was. So what one use
of a strand tells us holds wherever else it appears.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from itertools import accumulate
from operator import mul

from ...core.step import Step


class Strand:
    # Defaults, which few strands change.
    name: str | None = None
    side: str | None = None  # "query" or "key", for a position on one side of a table of scores
    tokens: str | None = None  # a key of Trace.labels
    blank = False  # an axis of size 1 that was put in for broadcasting
    learned = False  # on a root: a layer writes along it, or reads a part of it
    picked = False  # the code takes single entries from it, as from the three parts of a fused Q, K and V
    torn = False  # a reshape made it from cells of several strands, in no order
    whole: Strand | None = None  # the strand that was split to give this one
    made_of: tuple[Strand, ...] = ()  # the strands that it was cut, joined, torn or twinned from
    span: range | None = None  # the positions that a regular cut keeps
    pairing: Step | None = None  # the product on whose result it stands in for `made_of[0]`

    def __init__(self, size: int, maker: Step, root: Strand | None = None) -> None:
        self.size, self.maker = size, maker
        self.root: Strand = root or self  # the first strand of its line, before any split, cut or join
        self.links: list[Strand] = []  # those that count the same kind of thing
        self.halves: dict[int, tuple[Strand, Strand]] = {}  # by the size of the outer one


Axis = tuple[Strand, ...]
Layout = tuple[Axis, ...]


def strands_of(layout: Iterable[Axis]) -> list[Strand]:
    return [strand for axis in layout for strand in axis]


def joint_name(strands: Sequence[Strand], names: Iterable[str | None]) -> str | None:
    """The name of an axis from those of its strands. Heads and their features together are just the features."""
    kept = [name for strand, name in zip(strands, names, strict=True) if name or strand.size != 1]
    if "head" in kept and any(strand.size == 1 and strand.name == "position" for strand in strands):
        kept = [name for name in kept if name != "position"]  # a single token may lie anywhere in a reshape
    if None in kept or not kept:
        return None
    joint = "*".join(dict.fromkeys(map(str, kept)))
    return joint.replace("head*head_dim", "feature").replace("head*feature", "feature")


class Strands:
    """Makes strands, and remembers how they bear on each other."""

    def __init__(self) -> None:
        self.all: list[Strand] = []  # each after those that it is made of
        self.equals: list[tuple[Strand, Axis]] = []  # one strand that counts what several count together

    def __del__(self) -> None:
        """Strands refer to each other in circles, which would keep the steps' values until a full collection."""
        for strand in self.all:
            vars(strand).clear()

    def new(self, size: int, maker: Step, root: Strand | None = None) -> Strand:
        self.all.append(Strand(size, maker, root))
        return self.all[-1]

    def fresh(self, size: int, maker: Step) -> Axis:
        strand = self.new(size, maker)
        strand.blank = size == 1 and maker.role == "op" and bool(maker.sources) and maker.op != "stack"
        return (strand,)

    def derived(self, size: int, maker: Step, sources: Sequence[Axis], main: Axis) -> Strand:
        """A strand of the same kind as `sources`, but with other entries."""
        strand = self.new(size, maker, main[-1].root)
        strand.made_of, strand.pairing = tuple(strands_of(sources)), main[-1].pairing
        strand.torn = any(source.torn for source in strand.made_of)
        for source in sources:
            if len(source) == 1:
                self.link(strand, source[0])
            else:
                self.equals.append((strand, source))
        return strand

    @staticmethod
    def link(a: Strand, b: Strand) -> None:
        if a is not b:
            a.links.append(b)
            b.links.append(a)

    def meet(self, a: Axis, b: Axis) -> None:
        """Two axes of one size are used as one."""
        if a == b:
            return
        if (len(a) == 1) != (len(b) == 1):
            self.equals.append((a[0], b) if len(a) == 1 else (b[0], a))
            return
        if len(a) != len(b):
            a, b = (tuple(strand for strand in axis if strand.size != 1) for axis in (a, b))
        if [strand.size for strand in a] == [strand.size for strand in b]:
            for one, other in zip(a, b, strict=True):
                if not (one.blank or other.blank):
                    self.link(one, other)

    def split(self, whole: Strand, outer: int, maker: Step) -> tuple[Strand, Strand]:
        if outer not in whole.halves:
            halves = self.new(outer, maker, whole.root), self.new(whole.size // outer, maker, whole.root)
            for half in halves:
                half.whole, half.torn = whole, whole.torn
            whole.halves[outer] = halves
            self.equals.append((whole, halves))
        return whole.halves[outer]

    def regroup(self, strands: Sequence[Strand], sizes: Sequence[int], step: Step) -> list[Axis]:
        """What a reshape does: deal the strands out over axes of these sizes."""
        if not sizes or 0 in sizes:
            return [self.fresh(size, step) for size in sizes]
        axes = self._deal([strand for strand in strands if strand.size > 1], sizes, step)
        if 1 in sizes or any(strand.size == 1 for strand in strands):
            _place_units(strands, sizes, axes)
            last = axes[-1]
            if len(axes) > 1 and not axes[-2] and len(last) == 1 and last[0].root.learned and last[0].size > 1:
                axes[-2:] = ([half] for half in self.split(last[0], 1, step))  # a single head
        return [_rejoined(axis) if axis else self.fresh(1, step) for axis in axes]

    def _deal(self, strands: list[Strand], sizes: Sequence[int], step: Step) -> list[list[Strand]]:
        """From the left, then from the right, for as long as sizes divide. What remains in between is torn."""
        waiting, room = deque(strands), list(sizes)
        left: list[list[Strand]] = [[] for _ in sizes]
        right: list[list[Strand]] = [[] for _ in sizes]
        for axis in range(len(sizes)):
            while room[axis] > 1 and _nested(waiting[0].size, room[axis]):
                if waiting[0].size > room[axis]:
                    waiting.extendleft(self.split(waiting.popleft(), room[axis], step)[::-1])
                room[axis] //= waiting[0].size
                left[axis].append(waiting.popleft())
            if room[axis] > 1:
                break
        for axis in reversed(range(len(sizes)) if waiting else ()):
            while room[axis] > 1 and _nested(waiting[-1].size, room[axis]):
                if (size := waiting[-1].size) > room[axis]:
                    waiting.extend(self.split(waiting.pop(), size // room[axis], step))
                room[axis] //= waiting[-1].size
                right[axis].insert(0, waiting.pop())
            if room[axis] > 1:
                break
        for axis, size in enumerate(room):
            if size > 1:
                torn = self.new(size, step)
                torn.torn, torn.made_of = True, tuple(waiting)
                left[axis].append(torn)
                if len(meant := [strand for strand in waiting if strand.size == size and not strand.whole]) == 1:
                    self.link(torn, meant[0])  # the code goes on to use it as if it were that one
            left[axis] += right[axis]
        return left


def _nested(a: int, b: int) -> bool:
    return a % b == 0 or b % a == 0


def _rejoined(strands: list[Strand]) -> Axis:
    """Two halves that lie side by side again are the strand that they came from."""
    joined: list[Strand] = []
    for strand in strands:
        while joined and strand.whole and strand.whole.halves.get(joined[-1].size) == (joined[-1], strand):
            joined.pop()
            strand = strand.whole
        joined.append(strand)
    return tuple(joined)


def _place_units(strands: Sequence[Strand], sizes: Sequence[int], axes: list[list[Strand]]) -> None:
    """Sizes cannot tell where a strand of size 1 goes, so it goes where it would if it were longer.

    That is to an axis of size 1 at the same depth (the product of the sizes before it), else to any other
    axis of size 1 that is still free, else in with a neighbour.
    """
    ends = list(accumulate(sizes, mul))
    units: dict[int, list[Strand]] = {}
    for strand, depth in zip(strands, accumulate((strand.size for strand in strands), mul), strict=True):
        if strand.size == 1:
            units.setdefault(depth, []).append(strand)
    spare: list[tuple[int, Strand]] = []
    for depth, here in units.items():
        slots = [axis for axis, end in enumerate(ends) if end == depth and sizes[axis] == 1]
        if len(here) != len(slots):
            here = [strand for strand in here if not strand.blank]
        if here and slots and depth == ends[-1] and (depth > 1 or min(len(here), len(slots)) > 1):
            axes[slots.pop()].append(here.pop())  # the last axis stays the last
        for slot, strand in zip(slots, here, strict=False):
            axes[slot].append(strand)
        spare += [(depth, strand) for strand in here[len(slots) :]]
    for depth, strand in spare:
        free = [axis for axis in axes if not axis]
        if free and not strand.whole:
            free[0].append(strand)
            continue
        after = next((axis for axis, end in enumerate(ends) if end > depth), len(sizes) - 1)
        start = ends[after] // sizes[after]
        # A batch or position keeps away from the features, and a single head joins them; elsewhere it is the reverse.
        backwards = (after == len(sizes) - 1) != bool(strand.whole) or sizes[after] == 1
        follows_heads = not strand.whole and any(each.root.learned for each in axes[after - 1][-1:])
        if after and start == depth and (backwards or follows_heads):
            axes[after - 1].append(strand)
        else:
            inner = accumulate((each.size for each in axes[after]), mul)
            axes[after].insert(sum(start * size <= depth for size in inner), strand)
