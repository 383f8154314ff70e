"""One pass over a trace that gives every axis of every tensor its strands, by the wiring in the table of operations."""

from collections.abc import Container
from dataclasses import dataclass, field
from typing import NamedTuple

from ... import ops
from ...core.step import Step
from ...core.trace import Contents, passed_in
from ...ops import Moved, Use, Wiring
from .strands import Axis, Layout, Strand, Strands, strands_of


class Side(NamedTuple):
    """One factor of a product."""

    step: Step
    axis: int  # along which its rows or columns lie; for the values of attention, the axis that is summed over
    inner: list[Strand]  # summed over; for the values, their features
    outer: list[Strand]  # of all its other axes
    positions: list[Strand]  # the strands of `axis` that are not features


class Mixing(NamedTuple):
    """The second product of attention: weights times values."""

    context: Step
    weights: Step
    values: Side


@dataclass
class Pairing:
    """A product of two computed tensors, which may be a table of scores. Its two sides get strands of their own,
    because in self-attention both count the same positions.
    """

    product: Step
    query: Side
    key: Side
    query_twins: list[Strand] = field(default_factory=list)
    key_twins: list[Strand] = field(default_factory=list)
    normalised: bool = False  # a softmax follows
    mixings: list[Mixing] = field(default_factory=list)


class Trail(NamedTuple):
    """How a tensor descends from a pairing's product."""

    pairing: Pairing
    before: Step | None
    normalised: bool


class Flow:
    def __init__(self, contents: Contents, lost: Container[Step] = ()) -> None:
        """After a step in `lost`, no axis counts what it counted before."""
        self.lost = lost
        self.strands = Strands()
        self.layouts: dict[Step, Layout] = {}
        self.wirings: dict[Step, Wiring] = {}
        self.pairings: list[Pairing] = []
        self.trails: dict[Step, Trail] = {}
        self.reshapes: list[tuple[Step, Step]] = []  # each with its operand
        self.layers: list[tuple[Step, Use, Use]] = []  # a product with a weight: the step, its input, the weight
        self.by_kind: dict[str, list[Step]] = {}
        self.counters: dict[Step, Strand] = {}  # tensors that hold 0, 1, 2, … along one strand
        self.weights: set[Step] = set()  # parameters and their views
        # What depends on the data, and not only on the model.
        self.live = passed_in(contents.calls)
        for step in contents.nodes:
            try:
                self.layouts[step] = self._layout(step)
            except ops.FAULTS:  # arguments that contradict the shapes
                self.layouts[step] = tuple(self.strands.fresh(size, step) for size in step.shape)

    def _layout(self, step: Step) -> Layout:
        if step.role == "parameter":
            self.weights.add(step)
        if not self.live.isdisjoint(step.sources):
            self.live.add(step)
        if (original := self._original(step)) is not None:
            if step.op == "update":  # written through a view, as in scores[b].masked_fill_(…)
                self._follow(step, [Use(original, ())], self.layouts[original])
            return self.layouts[original]
        if step in self.lost:
            layout = tuple(self.strands.fresh(size, step) for size in step.shape)
            for strand in strands_of(layout):
                strand.torn = True
            return layout
        if step.role == "failed":
            self._failed(step)
        wiring = ops.wiring(step) if step.role == "op" else {}
        uses = list(wiring.values())
        if not uses or any(use.step not in self.layouts for use in uses):
            layout = tuple(self.strands.fresh(size, step) for size in step.shape)
            if step.op == "arange" and layout:
                self.counters[step] = layout[0][0]
            return layout
        kind = ops.kind_of(step).name
        self.wirings[step] = wiring
        self.by_kind.setdefault(kind, []).append(step)
        first = uses[0].step
        if len(uses) == 1:
            if first in self.counters:
                self.counters[step] = self.counters[first]
            if first in self.weights and kind == "movement":
                self.weights.add(step)
        else:
            uses.sort(key=self._precedence, reverse=True)
        if len(uses) == 1 and first.shape == step.shape and uses[0].axes == tuple(range(len(step.shape))):
            layout = self.layouts[first]
        else:
            layout = self._carry(step, uses)
        if kind in ("product", "linear", "convolution", "attention") and len(uses) > 1:
            return self._product(step, wiring, layout)
        if kind == "embedding":
            layout[-1][0].root.learned = True
            for strand in strands_of(layout) if step in self.live else ():
                strand.blank = False  # the one new token of a decoding step often comes from `keepdim`
        self._follow(step, uses, layout, kind == "softmax" or step.op == "exp")
        return layout

    def _original(self, step: Step) -> Step | None:
        """The step whose axes this one has: for a buffer that is filled in place, the assignment that filled it."""
        if not (step.is_alias or step.role == "gradient" or step.op == "update"):
            return None
        writes = [source for source in step.sources[1:] if source.op == "setitem"]
        return next((source for source in (*writes[-1:], *step.sources[:1]) if source.shape == step.shape), None)

    def _precedence(self, use: Use) -> tuple[bool, int, bool, int]:
        """Whose strands the result keeps: the data's before a table's, scores' before a mask's, then the residual's."""
        step = use.step
        return step in self.live, step.size, step in self.trails, -step.index

    def _carry(self, step: Step, uses: list[Use]) -> Layout:
        shape, strands = step.shape, self.strands
        found: dict[int, Axis] = {}
        moved: dict[int, list[tuple[Use, Moved, Axis]]] = {}
        loose: list[Strand] | None = None
        for use in uses:
            for label, size, axis in zip(use.axes, use.step.shape, self.layouts[use.step], strict=True):
                if label is None:
                    loose = [*(loose or ()), *axis]
                elif isinstance(label, Moved):
                    self._look_up(label, axis)
                    if label.axis is not None:
                        moved.setdefault(label.axis, []).append((use, label, axis))
                elif label >= len(shape) or size == shape[label]:
                    kept = found.setdefault(label, axis)
                    if kept is not axis and (label < len(shape) or size > 1 or kept[-1].size == 1):
                        strands.meet(kept, axis)
                        if (kept[0].blank or kept[0].torn) and not axis[0].blank:
                            found[label] = axis
        for label, parts in moved.items():
            if label < len(shape):
                found[label] = self._changed(step, shape[label], parts, found.get(label))
        if loose is not None:
            targets = [axis for axis in range(len(shape)) if axis not in found]
            found.update(zip(targets, strands.regroup(loose, [shape[axis] for axis in targets], step), strict=True))
            self.reshapes.append((step, uses[0].step))
        return tuple(found.get(axis) or strands.fresh(size, step) for axis, size in enumerate(shape))

    def _look_up(self, label: Moved, axis: Axis) -> None:
        """A table that is read at 0, 1, 2, … counts what those numbers count."""
        if label.how == "pick" and label.by is None:
            axis[0].picked = True
        elif label.by in self.counters and len(axis) == 1:
            self.strands.link(self.counters[label.by], axis[0])

    def _changed(self, step: Step, size: int, parts: list[tuple[Use, Moved, Axis]], kept: Axis | None) -> Axis:
        use, label, axis = parts[0]
        if kept:  # a part of the axis is overwritten
            return (self.strands.derived(size, step, [kept, axis], axis),)
        if label.how in ("tile", "stretch") and size:
            copies = self.strands.new(size // max(use.step.shape[use.axes.index(label)], 1), step)
            return (copies, *axis) if label.how == "tile" else (*axis, copies)
        written = {id(use): place for place, use in enumerate(self.wirings[step].values())}
        parts.sort(key=lambda part: written[id(part[0])])
        newest = max(parts, key=lambda part: (part[0].step in self.live, part[0].step.index))[2]
        strand = self.strands.derived(size, step, [axis for _, _, axis in parts], newest)
        strand.span = label.span
        return (strand,)

    def _follow(self, step: Step, uses: list[Use], layout: Layout, normalises: bool = False) -> None:
        for use in uses:
            trail = self.trails.get(use.step)
            if trail and any(strand.pairing is trail.pairing.product for axis in layout for strand in axis):
                self.trails[step] = Trail(trail.pairing, use.step, trail.normalised or normalises)
                trail.pairing.normalised |= normalises
                return

    # Products

    def _product(self, step: Step, wiring: Wiring, layout: Layout) -> Layout:
        factors = [use for name, use in wiring.items() if name != ops.ADDEND]
        if "query" in wiring:  # a fused kernel whose inside is not known
            self._fused(step, wiring)
            return layout
        if len(factors) != 2:
            return layout
        left, right = factors
        if "weight" in wiring or left.step in self.weights or right.step in self.weights:
            weight, data = (left, right) if "weight" in wiring or right.step not in self.weights else (right, left)
            for label in weight.axes:
                if isinstance(label, int) and label < len(layout) and label not in data.axes:
                    layout[label][0].root.learned |= layout[label][0].root.maker not in self.live
            if self.layouts[data.step] and (read := self.layouts[data.step][-1][-1]).whole:
                read.root.learned |= self._summed(step, data) == [len(data.axes) - 1]
            self.layers.append((step, data, weight))
            self._follow(step, [data], layout)
            return layout
        for weights, values in (factors, factors[::-1]):
            if self._mixes(step, weights, values):
                return tuple(tuple(_untwinned(strand, self.trails[weights.step]) for strand in axis) for axis in layout)
        return self._pair(step, left, right, layout)

    def _summed(self, step: Step, use: Use) -> list[int]:
        return [axis for axis, label in enumerate(use.axes) if isinstance(label, int) and label >= len(step.shape)]

    def _side(self, use: Use, free: list[int], inner: list[int]) -> Side:
        """Of several free axes, as in multi-query attention, the positions lie along the last that is no head."""
        layout = self.layouts[use.step]
        features = strands_of(layout[axis] for axis in inner)
        axis = next(
            (axis for axis in reversed(free) if not all(is_feature(s, features) for s in layout[axis])), free[-1]
        )
        roots = {strand.root for strand in features}  # heads that are folded in among the positions come from these
        positions = [strand for strand in layout[axis] if strand.root not in roots] or list(layout[axis])
        outer = strands_of(layout[other] for other in range(len(layout)) if other not in inner)
        return Side(use.step, axis, features, [strand for strand in outer if strand not in positions], positions)

    def _pair(self, step: Step, left: Use, right: Use, layout: Layout) -> Layout:
        sides = []
        for use, other in ((left, right), (right, left)):
            inner = self._summed(step, use)
            free = [axis for axis, label in enumerate(use.axes) if label not in other.axes and axis not in inner]
            if not free or not inner:
                return layout
            sides.append(self._side(use, free, inner))
        if all(strand.size == 1 and strand.blank for strand in sides[0].inner):  # an outer product
            return layout
        pairing, axes = Pairing(step, sides[0], sides[1]), list(layout)
        for use, side, twins in ((left, sides[0], pairing.query_twins), (right, sides[1], pairing.key_twins)):
            label, own = use.axes[side.axis], self.layouts[use.step][side.axis]
            assert isinstance(label, int)
            axes[label] = tuple(self._twin(strand, step) if strand in side.positions else strand for strand in own)
            twins += [strand for strand in axes[label] if strand.pairing is step]
        self.pairings.append(pairing)
        self.trails[step] = Trail(pairing, None, False)
        return tuple(axes)

    def _twin(self, strand: Strand, product: Step) -> Strand:
        twin = self.strands.derived(strand.size, product, [(strand,)], (strand,))
        twin.pairing, twin.span, twin.torn = product, range(strand.size), False
        return twin

    def _mixes(self, step: Step, weights: Use, values: Use) -> bool:
        """Whether this product sums normalised scores over one of their two sides. That side is the keys."""
        trail = self.trails.get(weights.step)
        if not trail or not trail.normalised:
            return False
        pairing, over = trail.pairing, self._summed(step, values)
        summed = strands_of(self.layouts[weights.step][axis] for axis in self._summed(step, weights))
        if len(over) != 1 or not any(strand.pairing is pairing.product for strand in summed):
            return False
        if not pairing.mixings and any(strand in pairing.query_twins for strand in summed):
            pairing.query, pairing.key = pairing.key, pairing.query
            pairing.query_twins, pairing.key_twins = pairing.key_twins, pairing.query_twins
        free = [axis for axis, label in enumerate(values.axes) if label not in weights.axes]
        pairing.mixings.append(Mixing(step, weights.step, self._side(values, over, free[-1:])))
        return True

    def _failed(self, step: Step) -> None:
        """A product that raised still shows what was meant: rows of features against other features."""
        self.by_kind["failed"] = [step]
        if step.op in ("matmul", "bmm") and self.weights.isdisjoint(step.args):
            sides: list[Side] = []
            for factor in step.args:
                rows, columns = len(factor.shape) - 2, len(factor.shape) - 1
                transposed = sides and not self.layouts[factor][columns][-1].root.learned
                free, inner = (columns, rows) if transposed else (rows, columns)
                sides.append(self._side(Use(factor, ()), [free], [inner]))
            if all(strand.root.learned for side in sides for strand in side.inner):
                self.pairings.append(Pairing(step, sides[0], sides[1]))

    def _fused(self, step: Step, wiring: Wiring) -> None:
        query, key, value = (self._side(use, [len(use.axes) - 2], [len(use.axes) - 1]) for use in wiring.values())
        self.pairings.append(Pairing(step, query, key, normalised=True, mixings=[Mixing(step, step, value)]))


def is_feature(strand: Strand, inner: list[Strand]) -> bool:
    """Whether it comes from a layer's outputs, or from the same axis as the features that a product sums over."""
    return strand.root.learned or any(strand.root is other.root for other in inner)


def _untwinned(strand: Strand, trail: Trail) -> Strand:
    return strand.made_of[0] if strand.maker is trail.pairing.product and strand.pairing else strand
