"""What a model uses its weights for, read from a trace: one slot for each use, in a layout that all models share."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, groupby, pairwise

import numpy as np

from .. import ops
from ..core.step import Step
from ..core.trace import Trace, returned
from ..core.values import Array
from ..graph import ancestors, chain, operands, reach
from ..ops import Trait
from ..ops.evaluate import Evaluator, every_index
from ..read.attention import Attention
from ..read.computation import Computation, as_heads
from ..read.norms import Norm


@dataclass(eq=False)
class Slot:
    """One use of weights. Its arrays hold addresses: every number of the model's weights has one."""

    family: str  # slots are paired within a family: token table, position table, linear layer, norm, weight
    step: Step
    weight: Array | None  # of a linear layer, as (outputs, inputs)
    bias: Array | None = None  # a row for each of the biases that are added up
    role: str = ""  # queries, keys or values
    lookalikes: list["Slot"] = field(default_factory=list)  # those that nothing but their names tells from this one

    @property
    def matrix(self) -> Array:
        assert self.weight is not None, "only a norm may lack its weight"
        return self.weight


def name_of(weight: Step) -> str:
    """Return a weight's name in a state_dict."""
    return ".".join(filter(None, (weight.module, weight.variable)))


def _mark_lookalikes(alike: list[Slot]) -> None:
    for slot in alike:
        slot.lookalikes = [each for each in alike if each.matrix.flat[0] != slot.matrix.flat[0]]


def _moved(step: Step, arrays: dict[Step, Array]) -> Array | None:
    """Return what a step that only moves cells makes of other numbers. Operands that are not given hold -1."""
    recipe = ops.recipe(step)
    if ops.kind(step) != "movement" or "lines" not in recipe:
        return None

    def operand(index: int) -> Array:
        source = next(each for each in step.sources if each.index == index)
        is_index = "float" not in source.dtype
        return arrays.get(source, np.asarray(source.value) if is_index else np.broadcast_to(-1, source.shape))

    return Evaluator(operand).run(recipe | {"largest": None}, every_index(step.shape)).result.astype(np.int64)


class Slots(Computation):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        statistics = [each for step in self.units if ops.kind(step) == "norm" for each in step.sources]
        state = (s for s in trace.nodes if s.role == "parameter" or (s.role == "buffer" and s in statistics))
        self.tensors = [step for step in state if not step.sources]
        self._starts = [0, *accumulate(step.size for step in self.tensors)]
        self.spans = {
            name_of(step): slice(*ends) for step, ends in zip(self.tensors, pairwise(self._starts), strict=True)
        }

    def weights_at(self, addresses: Array) -> list[Step]:
        """Return the weights at these addresses. A matrix joined from several shows each in its first row or column."""
        edges = np.concatenate([addresses[0], addresses[:, 0]]) if addresses.ndim == 2 else addresses
        return [self.tensors[place - 1] for place in np.unique(np.searchsorted(self._starts, edges, "right"))]

    def names(self, addresses: Array) -> list[str]:
        return [name_of(step) for step in self.weights_at(addresses)]

    def addresses(self, step: object) -> Array | None:
        """Return the addresses of a weight, or of what slicing, transposing or joining has made of weights."""
        if not isinstance(step, Step) or step in self.activations:
            return None
        if step.role != "op" and (span := self.spans.get(name_of(step))):
            return np.arange(span.start, span.stop).reshape(step.shape)
        known = {each: found for each in operands(step) if (found := self.addresses(each)) is not None}
        moved = _moved(step, known) if known else None
        return moved if moved is not None and (moved >= 0).all() else None

    def find(self) -> list[Slot]:
        """Return the slots in order of use, without those that lead to no result, as in a line that only prints."""
        live = set(ancestors(returned(self.trace)) or self.trace.nodes)
        linear = {step: slot for step in self.units if step in live and (slot := self._linear(step))}
        projections, used = [], set[Step]()
        for layer in self.layers:
            projections += self._projections(layer, linear, used) if layer[0].context in live else []
        plain = self._told_apart(self._joined([slot for step, slot in linear.items() if step not in used]))
        norms = [self._norm(norm) for norm in dict.fromkeys(self.norms.values()) if norm.steps[-1] in self.activations]
        slots = self._in_order_of_reading(list(self._tables()))
        slots += sorted([*projections, *plain, *norms], key=lambda slot: slot.step.index)
        slots = list({self._identity(slot): slot for slot in slots if slot.step in live}.values())
        arrays = [array for slot in slots for array in (slot.weight, slot.bias) if array is not None]
        taken = {step for array in arrays for step in self.weights_at(array)}
        rest = [step for step in self.tensors if step in live and step not in taken]
        return slots + [Slot("weight", step, np.squeeze(np.asarray(self.addresses(step)))) for step in rest]

    def _identity(self, slot: Slot) -> object:
        """Return a key that repeated uses of a weight share, as in a loop over samples or heads."""
        return self.level(slot.step), slot.role, None if slot.weight is None else slot.weight.flat[0]

    def _tables(self) -> Iterator[Slot]:
        for step in self.units:
            if ops.kind(step) == "embedding" or (ops.has(step, Trait.INDEXES) and not self.sources(step)):
                table = self.addresses(ops.arguments(step)["weight" if ops.kind(step) == "embedding" else "input"])
                counted = any(ops.has(each, Trait.COUNTS) for each in self.side_inputs(step))
                if table is not None:
                    yield Slot("position table" if counted else "token table", step, table)
            elif ops.has(step, Trait.ADDS):
                for weight in self.weights(step):
                    if sum(size > 1 for size in weight.shape) == 2 and not self._is_projected(step):
                        yield Slot("position table", step, np.squeeze(np.asarray(self.addresses(weight))))

    def _in_order_of_reading(self, tables: list[Slot]) -> list[Slot]:
        """Sort tables by the first layer that their values reach, since a model may embed its target first."""
        reached: dict[Step, float] = {}
        for step in reversed(self.units):
            onward = (reached[reader] for reader in self.readers(step))
            reached[step] = step.index if self.is_layer(step) else min(onward, default=math.inf)

        def place(slot: Slot) -> tuple[float, tuple[int, ...], str]:
            return reached[slot.step], slot.matrix.shape, slot.family

        tables = sorted(tables, key=place)
        for _, group in groupby(tables, place):
            _mark_lookalikes(list(group))
        return tables

    def _is_projected(self, step: Step) -> bool:
        return any(ops.kind(each) == "product" and self.is_layer(each) for each in self.operands(step))

    def _next(self, step: Step, trait: Trait) -> tuple[Step, Array | None]:
        """Return the step that follows with a gain or a bias, and that weight."""
        for reader in self.readers(step):
            found = [array for each in reader.sources if (array := self.addresses(each)) is not None]
            if ops.has(reader, trait) and len(found) == 1:
                return reader, found[0].reshape(-1)
        return step, None

    def _linear(self, step: Step) -> Slot | None:
        uses = ops.wiring(step) if self.is_layer(step) else {}
        addend = uses.pop(ops.ADDEND, None)
        given = [use for use in uses.values() if use.step in self.activations]
        if len(uses) != 2 or len(given) != 1:
            return None
        weight, axes = next(use for use in uses.values() if use is not given[0])
        labels = [label for label in axes if isinstance(label, int)]
        if (addresses := self.addresses(weight)) is None:
            return None
        read = [label for label in given[0].axes if isinstance(label, int) and label in labels]
        # A matrix for each head's result is one layer too: a later step sums over the heads.
        inner = read if self._layer_behind(step) else [label for label in read if label >= len(step.shape)]
        outer = sorted(label for label in labels if label < len(step.shape) and label not in inner)
        order = dict.fromkeys((*outer, *inner, *labels))  # a convolution's other axes come last
        matrix = addresses.transpose([labels.index(label) for label in order])
        matrix = matrix.reshape(math.prod(matrix.shape[: len(outer)]), -1)
        bias = self.addresses(addend.step) if addend else self._next(step, Trait.ADDS)[1]
        if bias is None and max(inner, default=0) >= len(step.shape) > min(inner, default=0):
            bias = self._bias_after(step)
        return Slot(
            "linear layer", step, matrix, bias.reshape(1, -1) if bias is not None and bias.size == len(matrix) else None
        )

    def _layer_behind(self, step: Step) -> Attention | None:
        """Return the attention layer whose result, or a part of it, a step reads."""
        return self._contexts.get(self.moves_to(self.sources(step)[0])[-1])

    @cached_property
    def _contexts(self) -> dict[Step, Attention]:
        return {self.origin(part.context): layer[0] for layer in self.layers for part in layer}

    def _joined(self, slots: list[Slot]) -> list[Slot]:
        """Join output layers that each take one head, and whose results are summed, into one on the merged heads."""
        groups: dict[object, list[Slot]] = {}
        for slot in slots:
            layer = self._layer_behind(slot.step)
            per_head = layer and slot.matrix.shape[1] == layer.context.shape[-1]
            groups.setdefault(layer if per_head else slot, []).append(slot)
        for first, *rest in groups.values():
            if parts := [slot for slot in rest if not np.array_equal(slot.matrix, first.matrix)]:
                biases = [slot.bias for slot in (first, *parts) if slot.bias is not None]
                first.weight = np.concatenate([slot.matrix for slot in (first, *parts)], axis=1)
                first.bias = np.concatenate(biases) if biases else self._bias_after(parts[-1].step)
        return [group[0] for group in groups.values()]

    def _bias_after(self, step: Step) -> Array | None:
        """Return the bias that is added once the heads' results are summed."""

        def summed(step: Step) -> Step | None:
            sums = (each for each in self.readers(step) if ops.has(each, Trait.ADDS | Trait.SUMS | Trait.STACKS))
            return next(sums, None)

        biases = (self._next(each, Trait.ADDS)[1] for each in chain(step, summed))
        return next((bias.reshape(1, -1) for bias in biases if bias is not None), None)

    def _norm(self, norm: Norm) -> Slot:
        last, given = norm.steps[-1], ops.arguments(norm.steps[-1])
        inside = [each for step in norm.steps if ops.has(step, Trait.MULTIPLIES) for each in step.sources]
        gain = next(
            (found for each in (given.get("weight"), *inside) if (found := self.addresses(each)) is not None), None
        )
        bias = self.addresses(given.get("bias"))
        if gain is None:
            last, gain = self._next(last, Trait.MULTIPLIES)
        if bias is None:
            bias = self._next(last, Trait.ADDS)[1]
        gain, bias = None if gain is None else gain.reshape(-1), None if bias is None else bias.reshape(1, -1)
        return Slot("norm", norm.steps[-1], gain, bias)

    def _projections(self, layer: list[Attention], linear: dict[Step, Slot], used: set[Step]) -> list[Slot]:
        """Return the rows that make the queries, keys and values, head by head, out of fused or separate layers."""
        slots, sources = [], set[Step]()
        for role in ("queries", "keys", "values"):
            steps = self._between([getattr(part, role) for part in layer], linear)
            layers = [linear[step] for step in steps if step in linear]
            if len({slot.matrix.shape[1] for slot in layers}) != 1:
                continue
            weight = np.concatenate([slot.matrix for slot in layers])
            if (numbered := self._numbered(steps, linear)) is None:
                continue
            rows = self._in_order_of_heads(layer, role, numbered)
            rows = rows[np.sort(np.unique(weight[rows, 0], return_index=True)[1])]  # each once
            biases = [slot.bias for slot in layers if slot.bias is not None]
            bias = np.concatenate(biases, 1)[:, rows] if len(biases) == len(layers) else None
            slots.append(Slot("linear layer", layer[0].product, weight[rows], bias, role))
            sources |= {slot.step for slot in layers}
            if role == "values":
                self._follow_heads(layer[0], linear, numbered[layer[0].values], rows)
        if len({slot.matrix.flat[0] for slot in slots}) == 1 < len(slots):
            if [step.size for step in sources] != [len(slots) * layer[0].queries.size * len(layer)]:
                return []  # attention without projections of its own reads whatever layer came before it
            for number, slot in enumerate(slots):  # a fused layer that is cut up wrongly, which diff will find
                slot.weight = np.split(slot.matrix, len(slots))[number]
                slot.bias = None if slot.bias is None else np.split(slot.bias, len(slots), 1)[number]
        used |= sources
        return slots

    def _follow_heads(self, part: Attention, linear: dict[Step, Slot], values: Array, rows: Array) -> None:
        """Put the next layer's columns in the order of the heads, wherever the merge has laid their features.

        `values` holds, in each cell of the values, the number of the row that made it.
        """
        context, size = part.context, len(rows)
        labels = next((use.axes for use in ops.wiring(context).values() if use.step is part.values), ())
        if len(labels) != len(context.shape) or ops.kind(context) != "product":
            return
        queries = max(set(range(len(labels))).difference(labels), default=0)  # they take the place of the keys
        order = np.argsort(np.array([label if label in range(len(labels)) else queries for label in labels]))
        carried = np.broadcast_to(values.transpose(order).take([0], queries), context.shape)
        for reader in self.readers(self.origin(context)):
            if reader in linear and linear[reader].matrix.shape[1] == size == self.sources(reader)[0].shape[-1]:
                cells: Array | None = carried
                for before, step in pairwise(reversed(self.lead_up(self.sources(reader)[0]))):
                    cells = (
                        _moved(step, {before: cells}) if cells is not None and ops.kind(step) == "movement" else cells
                    )
                columns = np.unique(cells.reshape(-1, size), axis=0) if cells is not None else np.empty(0)
                if len(columns) == 1 and sorted(columns[0]) == sorted(rows):  # else it is scrambled: diff will find it
                    moved = np.argsort(columns[0])[np.argsort(np.argsort(rows))]
                    linear[reader].weight = linear[reader].matrix[:, moved]

    def _between(self, ends: list[Step], linear: dict[Step, Slot]) -> list[Step]:
        """Return the steps from the nearest linear layers to these, in order, or nothing if a way back finds none."""

        def sources(step: Step) -> list[Step]:
            return [] if step in linear or ops.kind(step) in ("product", "softmax") else self.sources(step)

        found = sorted(reach(ends, sources), key=lambda step: step.index)
        return found if all(step in linear or sources(step) for step in found) else []

    def _numbered(self, steps: list[Step], linear: dict[Step, Slot]) -> dict[Step, Array] | None:
        """Number the layers' outputs, and follow the numbers through `steps` to see where they arrive."""
        rows, count = dict[Step, Array](), 0
        for step in steps:
            given = {source: rows[source] for source in self.sources(step) if step not in linear}
            if step in linear:
                labels = {x for use in ops.wiring(step).values() if use.step not in self.activations for x in use.axes}
                shape = [size if axis in labels else 1 for axis, size in enumerate(step.shape)]
                rows[step] = np.broadcast_to(count + np.arange(math.prod(shape)).reshape(shape), step.shape)
                count += len(linear[step].matrix)
            elif ops.kind(step) != "movement":
                rows[step] = np.resize(next(iter(given.values())), step.shape)
            elif (moved := _moved(step, given)) is not None:
                rows[step] = moved
            else:
                return None
        return rows

    def _in_order_of_heads(self, layer: list[Attention], role: str, rows: dict[Step, Array]) -> Array:
        joins = [step for step in rows if ops.kind(step) == "elementwise" and len(self.sources(step)) > 1]
        mixed = [rows[source] for step in joins for source in self.sources(step)]
        arrived = [rows[getattr(part, role)] for part in layer]
        heads = [as_heads(part, role, array) for part, array in zip(layer, arrived, strict=True)]
        plain = [each[:, -1].ravel() for each in heads if each is not None and (each == each[:, -1:]).all()]
        if len(plain) < len(heads) or mixed:  # rotated by position, or scrambled, which diff will find
            plain = [np.unique(np.concatenate([array.ravel() for array in (*arrived, *mixed)]))]
        found = np.concatenate(plain)
        return found[found >= 0]

    def _told_apart(self, slots: list[Slot]) -> list[Slot]:
        """Put the gate first among layers of one shape that read one value, as a gated FFN's do in any order."""
        siblings: dict[object, list[Slot]] = {}
        for slot in slots:
            siblings.setdefault((*self.operands(slot.step), slot.matrix.shape), []).append(slot)
        for group in siblings.values():
            gated = {slot: any(len(self.operands(r)) == 1 for r in self.readers(slot.step)) for slot in group}
            steps = [slot.step for slot in group]
            for slot, step in zip(sorted(group, key=lambda slot: not gated[slot]), steps, strict=True):
                slot.step = step
            for is_gate in (True, False):
                _mark_lookalikes([slot for slot in group if gated[slot] == is_gate])
        return slots
