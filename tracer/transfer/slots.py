"""What a model uses its weights for, read from a trace: one slot for each use, in a layout that all models share."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np

from .. import ops
from ..analysis.attention import Attention
from ..analysis.computation import Computation, as_heads, kind, read_by
from ..analysis.norms import Norm
from ..core.step import Step
from ..core.trace import Trace
from ..core.values import Array
from ..ops.evaluate import Evaluator, every_index

_REACH = 16  # steps between a projection and the attention that reads it


@dataclass(eq=False)
class Slot:
    """Its arrays hold addresses: every number of the model's weights has one."""

    family: str  # slots are paired within a family: token table, position table, linear layer, norm, weight
    step: Step
    weight: Array | None  # of a linear layer, as (outputs, inputs)
    bias: Array | None = None
    role: str = ""  # queries, keys or values
    rivals: list["Slot"] = field(default_factory=list)  # that nothing but their names tells from this one


def _moved(step: Step, arrays: dict[Step, Array]) -> Array | None:
    """What a step that only moves cells makes of other numbers. Operands that are not given hold -1."""
    recipe = ops.recipe(step)
    if kind(step) != "movement" or "lines" not in recipe:
        return None

    def operand(index: int) -> Array:
        source = next(each for each in step.sources if each.index == index)
        is_index = "float" not in source.dtype
        return arrays.get(source, np.asarray(source.value) if is_index else np.broadcast_to(-1, source.shape))

    return Evaluator(operand).run(recipe | {"largest": None}, every_index(step.shape)).result.astype(np.int64)


class Slots(Computation):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        statistics = [each for step in self.units if kind(step) == "norm" for each in step.sources]
        self.tensors = [s for s in trace.nodes if s.role == "parameter" or (s.role == "buffer" and s in statistics)]
        self.starts = [0, *accumulate(step.size for step in self.tensors)]
        self._start_of = dict(zip(self.tensors, self.starts, strict=False))

    def owners(self, addresses: Array) -> list[Step]:
        return [self.tensors[place] for place in np.unique(np.searchsorted(self.starts, addresses, "right")) - 1]

    def addresses(self, step: object) -> Array | None:
        """Of a weight, or of what slicing, transposing or joining has made of weights."""
        if not isinstance(step, Step) or step in self.activations:
            return None
        if step in self._start_of:
            return np.arange(step.size).reshape(step.shape) + self._start_of[step]
        known = {each: found for each in read_by(step) if (found := self.addresses(each)) is not None}
        moved = _moved(step, known) if known else None
        return moved if moved is not None and (moved >= 0).all() else None

    def find(self) -> list[Slot]:
        linear = {step: slot for step in self.units if (slot := self._linear(step))}
        projections, used = [], set[Step]()
        for layer in self.layers:
            projections += self._projections(layer, linear, used)
        plain = self._told_apart([slot for step, slot in linear.items() if step not in used])
        norms = [self._norm(norm) for norm in dict.fromkeys(self.norms.values()) if norm.steps[-1] in self.activations]
        slots = sorted([*self._tables(), *projections, *plain, *norms], key=lambda slot: slot.step.index)
        # A loop over samples, or one norm in front of every head, uses a weight many times in one place.
        slots = list({self._identity(slot): slot for slot in slots}.values())
        arrays = [array for slot in slots for array in (slot.weight, slot.bias) if array is not None]
        taken = {owner for array in arrays for owner in self.owners(array)}
        rest = [step for step in self.tensors if step not in taken and self.trace.consumers(step)]
        return slots + [Slot("weight", step, np.squeeze(np.asarray(self.addresses(step)))) for step in rest]

    def _identity(self, slot: Slot) -> object:
        return self.place(slot.step), slot.role, None if slot.weight is None else slot.weight.flat[0]

    def _tables(self) -> Iterator[Slot]:
        for step in self.units:
            if kind(step) == "embedding" or (step.op in ("getitem", "index_select") and not self.sources(step)):
                table = self.addresses(ops.arguments(step)["weight" if kind(step) == "embedding" else "input"])
                counted = any(each.op in ("arange", "cumsum") for each in self.fixtures(step))
                if table is not None:
                    yield Slot("position table" if counted else "token table", step, table)
            elif step.op == "add":
                for weight in self.weights(step):
                    if sum(size > 1 for size in weight.shape) == 2 and not self._is_projected(step):
                        yield Slot("position table", step, np.squeeze(np.asarray(self.addresses(weight))))

    def _is_projected(self, step: Step) -> bool:
        return any(kind(each) == "product" and self.weights(each) for each in self.operands(step))

    def _next(self, step: Step, op: str) -> tuple[Step, Array | None]:
        """The step that follows with a gain or a bias, and that weight."""
        for reader in self.readers(step):
            found = [array for each in reader.sources if (array := self.addresses(each)) is not None]
            if reader.op == op and len(found) == 1:
                return reader, found[0].reshape(-1)
        return step, None

    def _linear(self, step: Step) -> Slot | None:
        uses = ops.wiring(step) if kind(step) in ("linear", "product") else {}
        addend = uses.pop(ops.ADDEND, None)
        given = [use for use in uses.values() if use.step in self.activations]
        if len(uses) != 2 or len(given) != 1:
            return None
        weight, labels = next(use for use in uses.values() if use is not given[0])
        if (addresses := self.addresses(weight)) is None:
            return None
        inner = [label for label in given[0].axes if isinstance(label, int) and label >= len(step.shape)]
        outer = sorted(label for label in labels if isinstance(label, int) and label not in inner)
        matrix = addresses.transpose([labels.index(label) for label in (*outer, *inner) if label in labels])
        matrix = matrix.reshape(math.prod(matrix.shape[: len(outer)]), -1)
        bias = (
            self.addresses(addend.step) if addend else self._next(step, "add")[1] if kind(step) == "product" else None
        )
        return Slot(
            "linear layer", step, matrix, bias.reshape(-1) if bias is not None and bias.size == len(matrix) else None
        )

    def _norm(self, norm: Norm) -> Slot:
        last, given = norm.steps[-1], ops.arguments(norm.steps[-1])
        inside = [each for step in norm.steps if step.op == "mul" for each in step.sources]
        gain = next(
            (found for each in (given.get("weight"), *inside) if (found := self.addresses(each)) is not None), None
        )
        bias = self.addresses(given.get("bias"))
        if gain is None:
            last, gain = self._next(last, "mul")
        if bias is None:
            bias = self._next(last, "add")[1]
        return Slot("norm", norm.steps[-1], *(None if array is None else array.reshape(-1) for array in (gain, bias)))

    def _projections(self, layer: list[Attention], linear: dict[Step, Slot], used: set[Step]) -> list[Slot]:
        """The rows that make the queries, the keys and the values, head by head, out of fused or separate layers."""
        slots, sources = [], set()
        for role in ("queries", "keys", "values"):
            found = [self._rows(part, role, linear) for part in layer]
            parts = list(
                {np.asarray(slot.weight)[rows[0], 0]: (slot, rows) for slot, rows in filter(None, found)}.values()
            )
            if None in found:
                continue
            weight = np.concatenate([np.asarray(slot.weight)[rows] for slot, rows in parts])
            biases = [slot.bias[rows] for slot, rows in parts if slot.bias is not None]
            slots.append(
                Slot("linear layer", layer[0].product, weight, np.concatenate(biases) if biases else None, role)
            )
            sources |= {slot.step for slot, _ in filter(None, found)}
            if role == "values" and len(parts) == 1:
                self._follow_heads(layer[0], linear, parts[0][1])
        if len({np.asarray(slot.weight).flat[0] for slot in slots}) == 1 < len(slots):
            return []  # attention without projections of its own reads whatever layer came before it
        used |= sources
        return slots

    def _follow_heads(self, part: Attention, linear: dict[Step, Slot], rows: Array) -> None:
        """Where heads take every h-th feature, the layer after the merge reads them in that order too."""
        for reader in self.readers(self.origin(part.context)):
            if (slot := linear.get(reader)) and slot.weight is not None and slot.weight.shape[1] == len(rows):
                slot.weight = slot.weight[:, np.argsort(np.argsort(rows))]

    def _rows(self, part: Attention, role: str, linear: dict[Step, Slot]) -> tuple[Slot, Array] | None:
        paths = [[getattr(part, role)]]
        for path in paths:
            if path[-1] in linear:
                break
            if len(path) < _REACH and len(paths) < _REACH**2 and kind(path[-1]) not in ("product", "softmax"):
                paths += [[*path, source] for source in self.sources(path[-1])]
        else:
            return None
        step, *onward = reversed(path)
        slot, labels = linear[step], next(use for use in ops.wiring(step).values() if use.step not in self.activations)
        shape = [size if axis in labels.axes else 1 for axis, size in enumerate(step.shape)]
        rows: Array | None = np.broadcast_to(np.arange(math.prod(shape)).reshape(shape), step.shape)
        for following in onward:
            if rows is not None and (kind(following) == "movement" or following.shape != step.shape):
                rows = _moved(following, {step: rows})
            step = following
        if rows is None:
            return None
        heads = as_heads(part, role, rows)
        if heads is None or (heads != heads[:, -1:]).any():  # a scrambling split: diff will find it
            return slot, np.unique(rows[rows >= 0])
        return slot, np.array(list(dict.fromkeys(heads[:, -1].reshape(-1).tolist())))

    def _told_apart(self, slots: list[Slot]) -> list[Slot]:
        """Layers of one shape that read one value, as a gated FFN's do, may run in any order: the gate goes first."""
        siblings: dict[object, list[Slot]] = {}
        for slot in slots:
            siblings.setdefault((*self.operands(slot.step), np.shape(slot.weight)), []).append(slot)
        for group in siblings.values():
            gated = {slot: any(len(self.operands(r)) == 1 for r in self.readers(slot.step)) for slot in group}
            steps = [slot.step for slot in group]
            for slot, step in zip(sorted(group, key=lambda slot: not gated[slot]), steps, strict=True):
                alike = [each for each in group if gated[each] == gated[slot]]
                slot.rivals = [
                    each for each in alike if not np.array_equal(np.asarray(each.weight), np.asarray(slot.weight))
                ]
                slot.step = step
        return slots
